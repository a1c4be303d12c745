# Cobaya's usual parameters and priors for Planck, without those of the power law.
theta_MC_100:
  prior: {min: 0.5, max: 10}
  drop: true
  latex: 100\theta_\mathrm{MC}
cosmomc_theta:
  value: 'lambda theta_MC_100: 1.e-2 * theta_MC_100'
  derived: false
ombh2:
  prior: {min: 0.005, max: 0.1}
  latex: \Omega_\mathrm{b} h^2
omch2:
  prior: {min: 0.001, max: 0.99}
  latex: \Omega_\mathrm{c} h^2
tau:
  prior: {min: 0.01, max: 0.8}
  latex: \tau
mnu: 0.06
H0:
  latex: H_0
omegam:
  latex: \Omega_\mathrm{m}
sigma8:
  latex: \sigma_8
