theory:
  cobaya_pps.TemplatePPS:
    amplitude: null
    n_s: null
    running: 0
    k_pivot: 0.05
    bump: null
    step: null
    cutoff: null
    linear_oscillation: null
    log_oscillation: null
    table:
      file: ratio.txt
      factor: true
    function: null
    quantity: lnP
    unit: 1.0e-10
    scale_by_tau: false
    speed: 20000
    stop_at_error: false
    version:
      cobaya_pps: 0.1.0
      options: '{"amplitude": null, "n_s": null, "running": 0, "k_pivot": 0.05, "bump":
        null, "step": null, "cutoff": null, "linear_oscillation": null, "log_oscillation":
        null, "table": {"file": "ratio.txt", "factor": true}, "function": null, "quantity":
        "lnP", "unit": 1e-10, "scale_by_tau": false}'
    params:
      pps_amplitude:
        prior:
          min: -2.3025850929940455
          max: 6.907755278982137
        ref:
          dist: norm
          loc: 3.1354942159291497
          scale: 0.015
        proposal: 0.03
        latex: \ln A_s
      pps_n_s:
        prior:
          min: 0.5
          max: 1.5
        ref:
          dist: norm
          loc: 0.97
          scale: 0.005
        proposal: 0.01
        latex: n_s
      pps_running:
        value: 0.0
        latex: \alpha_s
    input_params:
    - pps_amplitude
    - pps_n_s
    - pps_running
    output_params: []
  cobaya_pps.FastCl:
    emulate: true
    extra_args:
      mnu: 0
      DoLensing: false
      max_eta_k: 4500
    tolerance: 0.14
    domain: null
    cache: null
    speed: 30000
    stop_at_error: false
    version:
      cobaya_pps: 0.1.0
      options: '{"emulate": true, "extra_args": {"mnu": 0, "DoLensing": false, "max_eta_k":
        4500}, "tolerance": 0.14, "domain": null}'
    input_params:
    - ombh2
    - omch2
    - H0
    - tau
    output_params: []
likelihood:
  cobaya_pps.Simulated:
    experiment:
      preset: wmap
      lmax: 400
    spectra:
    - tt
    - te
    - ee
    cosmology:
      mnu: 0
    spectrum: null
    lensed: false
    scatter: true
    seed: 0
    hold_out: null
    type: CMB
    speed: 15000
    nuisance: []
    stop_at_error: false
    version:
      cobaya_pps: 0.1.0
      options: '{"experiment": {"preset": "wmap", "lmax": 400}, "spectra": ["tt",
        "te", "ee"], "cosmology": {"mnu": 0}, "spectrum": null, "lensed": false, "scatter":
        true, "seed": 0, "hold_out": null, "nuisance": []}'
    input_params: []
    output_params: []
params:
  ombh2:
    prior:
      min: 0.018
      max: 0.027
  omch2:
    value: 0.12
  H0:
    value: 67.4
  tau:
    value: 0.06
  pps_amplitude:
    prior:
      min: -2.3025850929940455
      max: 6.907755278982137
    ref:
      dist: norm
      loc: 3.1354942159291497
      scale: 0.015
    proposal: 0.03
    latex: \ln A_s
  pps_n_s:
    prior:
      min: 0.5
      max: 1.5
    ref:
      dist: norm
      loc: 0.97
      scale: 0.005
    proposal: 0.01
    latex: n_s
  pps_running:
    value: 0.0
    latex: \alpha_s
  chi2__CMB:
    latex: \chi^2_\mathrm{CMB}
    derived: true
sampler:
  cobaya_pps.HMC:
    min_ess: 60
    max_rhat: 1.05
    max_samples: .inf
    max_warm_up: 1000
    output_every: 10
    seed: 1
    sampler_type: mcmc
    version: 0.1.0
    supports_periodic_params: false
output: chain
version: 3.6.2
