# The parameters of Sealfon et al. (2005), each with a flat prior, in a flat universe.
ombh2:
  prior: {min: 0.012, max: 0.036}
  latex: \Omega_\mathrm{b} h^2
omegamh2:
  prior: {min: 0.08, max: 0.24}
  drop: true
  latex: \Omega_\mathrm{m} h^2
theta:  # the acoustic angle
  prior: {min: 1.01, max: 1.08}
  drop: true
  latex: 100\theta_*
Z:  # exp(-2 tau), for tau from 0.3 to 0.02
  prior: {min: 0.5488116361, max: 0.9607894392}
  drop: true
  latex: e^{-2\tau}

# What CAMB takes, and what it gives back.
omch2:
  value: 'lambda omegamh2, ombh2: omegamh2 - ombh2'
  latex: \Omega_\mathrm{c} h^2
thetastar:
  value: 'lambda theta: theta / 100'
  derived: false
tau:
  value: 'lambda Z: -np.log(Z) / 2'
  min: 0.02
  max: 0.3
  latex: \tau
H0:
  latex: H_0
