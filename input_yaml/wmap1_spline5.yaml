# WMAP first year with a five-knot smoothing spline: figures 5 and 10 of Sealfon et al. (2005).
theory:
  cobaya_pps.SplinePPS:
    n_knots: 5
    k_min: 1.0e-5
    k_max: 0.2
    quantity: P  # in units of 1e-10
    bounds: [10, 1000]
  cobaya_pps.FastCl: !defaults common/emulator
likelihood:
  cobaya_pps.WMAP1: {tt_off_diagonal: false}
  cobaya_pps.Smoothness: {strength: 0.1}  # the paper's lambda
params: !defaults common/cosmology
sampler:
  cobaya_pps.MCMC: {min_ess: 1000}
cv:  # For `cobaya-pps cv`
  method: even_odd
  strengths: [0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 100]
output: chains/wmap1_spline5
