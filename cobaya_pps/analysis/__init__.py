"""Deconvolution, significance, goodness of fit and the choice of smoothing."""
