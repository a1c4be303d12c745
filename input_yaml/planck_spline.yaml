# A twelve-knot spline on Planck 2018, with the cosmology free under Cobaya's usual priors.
# Add planck_2018_lowl.TT to constrain k below 0.002.
theory:
  cobaya_pps.SplinePPS: {n_knots: 12, k_min: 5.0e-4, k_max: 0.3, scale_by_tau: true}
  cobaya_pps.FastCl: {emulate: true}
likelihood:
  cobaya_pps.BandPowers: {dataset: plik_lite}  # Cobaya's TTTEEE_lite_native, several times faster
  planck_2018_lowl.EE:
  planck_2018_lensing.native:
  cobaya_pps.Smoothness:  # With no strength, the band allows for features.
params: !defaults common/planck_cosmology
sampler:
  cobaya_pps.HMC: {min_ess: 500}
output: chains/planck_spline
