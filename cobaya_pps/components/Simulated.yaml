# A mock sky. These are not real data.

# wmap, planck, or a block of beam_fwhm (arcmin), noise_t and noise_e (uK arcmin), sky_fraction,
# lmin and lmax, which may start from a `preset`. A multipole has (2l + 1) sky_fraction^2 modes
experiment: wmap
# [tt] or [tt, te, ee]
spectra: [tt, te, ee]
# The true cosmology, as arguments of camb.set_params.
# They add to {ombh2: 0.0224, omch2: 0.12, H0: 67.4, tau: 0.06}
cosmology:
# The true spectrum, as fixed options of TemplatePPS. They add to {amplitude: 21, n_s: 0.965},
# with the amplitude in units of 1e-10
spectrum:
# Whether the sky is lensed, and so compared with lensed spectra
lensed: false
# Whether to draw cosmic variance and noise; if not, the data are the true spectra
scatter: true
seed: 0
# even or odd: fit the other multipoles, and store the chi-squared of these as held_out_chi2
hold_out:
type: CMB
speed: 15000
