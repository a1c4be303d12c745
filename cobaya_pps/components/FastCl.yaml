# Takes the place of `camb`, with the same cosmological parameters.

# Interpolate over the sampled cosmological parameters, in place of a CAMB run for each cosmology
emulate: false
# Settings for camb.set_params, as in the `camb` block. lens_potential_accuracy defaults as it
# does there, or to 0 without lensing; lSampleBoost to what the spectrum needs
extra_args:
# The emulator's largest root-mean-square error in chi-squared, over its whole domain
tolerance: 0.14
# Ranges of sampled parameters to emulate, such as {tau: [0.03, 0.1]}; by default their priors,
# or for lensed data 7 sigma about the best fit. CAMB itself runs outside them
domain:
# Folder for CAMB's runs, or false for none.
# By default $COBAYA_PPS_CACHE, or else the user's cache folder
cache:
# As in the `camb` block: a folder with your own CAMB, or `global` for the one on Python's path.
# By default the one in Cobaya's packages folder, if there is one
path:
ignore_obsolete: false
speed: 30000
