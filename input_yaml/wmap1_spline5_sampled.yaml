# WMAP first year with five knots, marginalised over the smoothing.
theory:
  cobaya_pps.SplinePPS: !defaults common/five_knots
  cobaya_pps.FastCl: !defaults common/emulator
likelihood:
  cobaya_pps.WMAP1: {tt_off_diagonal: false}
  cobaya_pps.Smoothness: {strength: sampled}
params: !defaults [common/cosmology, common/wiggle_of_knots]
sampler:
  cobaya_pps.HMC: {min_ess: 500}
output: chains/wmap1_spline5_sampled
