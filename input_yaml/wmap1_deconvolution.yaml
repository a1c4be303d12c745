# Tocchini-Valentini, Hoffman and Silk (2006). Run it with `cobaya-pps deconvolve`.
theory:
  cobaya_pps.BinnedPPS:
    n_bins: 500
    k_min: 1.0e-5
    k_max: 0.1
    spacing: linear  # The paper does not say. These reproduce it best.
    quantity: P
    unit: 2.95e-9
  cobaya_pps.FastCl:
    extra_args: !defaults common/camb
likelihood:
  cobaya_pps.WMAP1: {spectra: [tt], tt_off_diagonal: false}
  # The paper's epsilon is 2 strength / dk.
  cobaya_pps.Smoothness: {order: 1, variable: k, strength: discrepancy}
params:
  ombh2: 0.0231
  omegamh2: {value: 0.149, drop: true}
  omch2: 'lambda omegamh2, ombh2: omegamh2 - ombh2'
  H0: 68.5
  tau: 0.166

deconvolve:
  mocks: 1000
  mock_strength: hold
  nulls:  # Figures 1, 2 and 4. Each amplitude is fitted to the data.
    - {n_s: 0.97}
    - {n_s: 1}
  ranges:
    - [1.0e-4, 1.0e-3]  # the cut-off
    - [1.0e-3, 3.0e-3]  # the dip
    - [3.0e-3, 4.0e-3]  # the bump
  variants:
    # Figure 6
    l = 2 replaced: {replace_by_model: {lmin: 2, lmax: 2}}
    l = 2, 3 replaced: {replace_by_model: {lmin: 2, lmax: 3}}
    l = 15 to 26 replaced: {replace_by_model: {lmin: 15, lmax: 26}}
    l = 26 to 56 replaced: {replace_by_model: {lmin: 26, lmax: 56}}
    # Figure 7, with the values of Tegmark et al. (2003)
    higher quadrupole and octopole: {replace_tt: {2: 202, 3: 870}}
    # Figure 8, with the parameters of Spergel et al. (2003)
    tau = 0.1 cosmology: {cosmology: {ombh2: 0.023, omegamh2: 0.13, H0: 68, tau: 0.1}}
output: chains/wmap1_deconvolution
