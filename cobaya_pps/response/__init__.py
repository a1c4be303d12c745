"""P(k) to D_l: the kernel from CAMB, its interpolation over cosmology, its cache, and lensing."""
