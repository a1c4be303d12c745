# wmap1_spline5.yaml on Cobaya's stock camb and mcmc. It takes hours.
# `cobaya-pps fit` on this file writes a proposal to give as `covmat`.
theory:
  cobaya_pps.SplinePPS:
    n_knots: 5
    k_min: 1.0e-5
    k_max: 0.2
    quantity: P  # in units of 1e-10
    bounds: [10, 1000]
  camb:
    external_primordial_pk: true
    extra_args: !defaults common/camb
likelihood:
  cobaya_pps.WMAP1: {tt_off_diagonal: false}
  cobaya_pps.Smoothness: {strength: 0.1}
params: !defaults [common/cosmology, common/start]
sampler:
  mcmc: {Rminus1_stop: 0.02}
output: chains/wmap1_spline5_camb
