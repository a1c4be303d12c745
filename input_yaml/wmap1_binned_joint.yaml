# The full posterior of ln P in 60 bins, marginalised over the cosmology and over the smoothing.
theory:
  cobaya_pps.BinnedPPS: {n_bins: 60, k_min: 1.0e-4, k_max: 0.1}
  cobaya_pps.FastCl: !defaults common/emulator
likelihood:
  cobaya_pps.WMAP1: {tt_off_diagonal: false}
  cobaya_pps.Smoothness: {strength: sampled}
params: !defaults [common/cosmology, common/wiggle_of_bins]
sampler:
  cobaya_pps.HMC: {min_ess: 400}
output: chains/wmap1_binned_joint
