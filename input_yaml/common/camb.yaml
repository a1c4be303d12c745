# CAMB's settings for the WMAP examples, with FastCl and with stock camb alike.
mnu: 0
num_massive_neutrinos: 0
YHe: 0.24
# Wide enough to cut no corner off the priors; CAMB's default stops at H0 = 100
theta_H0_range: [10, 200]
# The spectra are unlensed, so skip the work that only lensing needs
DoLensing: false
lens_potential_accuracy: 0
lens_output_margin: 0
max_eta_k: 3000
