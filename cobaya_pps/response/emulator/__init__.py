"""The kernel interpolated over the cosmology: its runs of CAMB, its fit and its check."""
