# 500 bins of ln P on Planck 2018, with the cosmology fitted and marginalised.
# Run it with `cobaya-pps deconvolve`.
theory:
  cobaya_pps.BinnedPPS: {n_bins: 500, k_min: 1.0e-3, k_max: 0.25, extrapolate: power_law}
  cobaya_pps.FastCl:
likelihood:
  planck_2018_highl_plik.TTTEEE_lite_native:
  planck_2018_lowl.EE:
  planck_2018_lensing.native:
  cobaya_pps.Smoothness:  # With no strength, the band allows for features.
params: !defaults common/planck_cosmology

deconvolve:
  mocks: 1000
output: chains/planck_deconvolution
