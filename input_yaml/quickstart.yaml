# A simulated sky with a bump in P(k), and a spline that finds it. It needs no download.
theory:
  cobaya_pps.SplinePPS: {n_knots: 11, k_min: 3.0e-4, k_max: 0.1}
  cobaya_pps.FastCl:
    emulate: true
    tolerance: 0.18  # A little looser than the default, for a shorter first run.
    extra_args: !defaults common/camb
likelihood:
  cobaya_pps.Simulated:
    experiment: wmap
    cosmology: {ombh2: 0.023, omch2: 0.12, H0: 70, tau: 0.1, mnu: 0, YHe: 0.24}
    spectrum:
      amplitude: 23  # in units of 1e-10
      n_s: 0.97
      bump: {amplitude: 0.8, k: 0.004, width: 0.45}
    seed: 1
  cobaya_pps.Smoothness:  # With no strength, the band allows for features.
params: !defaults common/cosmology
sampler:
  cobaya_pps.HMC: {min_ess: 200}
output: chains/quickstart
