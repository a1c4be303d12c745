# A simulated sky with a bump in P(k), and a deconvolution that finds it. It needs no download.
# Run it with `cobaya-pps deconvolve`.
theory:
  cobaya_pps.BinnedPPS: {n_bins: 200, k_min: 1.0e-4, k_max: 0.1}
  cobaya_pps.FastCl:
    extra_args: !defaults common/camb
likelihood:
  cobaya_pps.Simulated:
    experiment: wmap
    cosmology: {ombh2: 0.023, omch2: 0.12, H0: 70, tau: 0.1, mnu: 0, YHe: 0.24}
    spectrum:
      amplitude: 23  # in units of 1e-10
      n_s: 0.97
      bump: {amplitude: 0.4, k: 0.01, width: 0.15}
    seed: 1
  cobaya_pps.Smoothness:  # With no strength, the band allows for features.
params: {ombh2: 0.023, omch2: 0.12, H0: 70, tau: 0.1}

deconvolve:
  mocks: 1000  # of the power law that fits best
  inject:  # Would these have been found?
    - {name: a bump half as high, bump: {amplitude: 0.2, k: 0.01, width: 0.15}}
    - {name: an oscillation, log_oscillation: {amplitude: 0.05, frequency: 10}}
output: chains/quickstart_deconvolution
