"""The example input files, installed as ``cobaya_pps.input_yaml``."""
