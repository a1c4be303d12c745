theory:
  cobaya_pps.TemplatePPS:
    table:
      file: ratio.txt
      factor: true
  cobaya_pps.FastCl:
    emulate: true
    extra_args:
      mnu: 0
      DoLensing: false
      max_eta_k: 4500
likelihood:
  cobaya_pps.Simulated:
    cosmology:
      mnu: 0
    experiment:
      preset: wmap
      lmax: 400
params:
  ombh2:
    prior:
      min: 0.018
      max: 0.027
  omch2: 0.12
  H0: 67.4
  tau: 0.06
sampler:
  cobaya_pps.HMC:
    min_ess: 60
    seed: 1
output: chain
