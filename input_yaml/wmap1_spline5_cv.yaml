# Cross-validation as Sealfon et al. (2005) do it, with a chain on each half of the multipoles.
# Run it with `cobaya-pps cv`.
theory:
  cobaya_pps.SplinePPS: !defaults common/five_knots
  cobaya_pps.FastCl: !defaults common/emulator
likelihood:
  cobaya_pps.WMAP1: {tt_off_diagonal: false}
  cobaya_pps.Smoothness: {strength: 0.015}  # where the chains run
params: !defaults common/cosmology
sampler:
  cobaya_pps.MCMC: {min_ess: 5000}
cv:
  method: chains
  strengths: [0.01, 0.03, 0.1, 0.3, 1]
  cosmology: {ombh2: 0.0238, omegamh2: 0.1488, theta: 1.0492, tau: 0.182}  # a flat P's best fit
output: chains/wmap1_spline5_cv
