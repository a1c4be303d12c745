# The full posterior of ln P in 500 bins, under the prior and at the cosmology of
# Tocchini-Valentini et al. (2006). `cobaya-pps deconvolve` gives its Gaussian approximation.
theory:
  cobaya_pps.BinnedPPS: {n_bins: 500, k_min: 1.0e-4, k_max: 0.1}
  cobaya_pps.FastCl:
    extra_args: !defaults common/camb
likelihood:
  cobaya_pps.WMAP1: {spectra: [tt], tt_off_diagonal: false}
  cobaya_pps.Smoothness: {order: 1}  # With no strength, the band allows for features.
params:
  ombh2: 0.0231
  omch2: 0.1259
  H0: 68.5
  tau: 0.166
sampler:
  cobaya_pps.HMC: {min_ess: 1000}
output: chains/wmap1_binned
