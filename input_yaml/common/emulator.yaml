# FastCl for the WMAP examples: interpolated over the cosmology, and checked against CAMB.
emulate: true
extra_args: !defaults camb
