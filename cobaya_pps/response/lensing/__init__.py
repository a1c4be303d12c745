"""The lensing of the CMB spectra, for any spectra and any potential."""
