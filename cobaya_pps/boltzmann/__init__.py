"""The only layer that uses CAMB: loading it, running it, and the rules copied from it."""
