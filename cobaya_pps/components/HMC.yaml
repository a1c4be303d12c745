# Stop once every parameter has this many effective samples, both plain and rank-normalised
min_ess: 1000
# and a rank-normalised split R-hat below this
max_rhat: 1.05
# Or stop at this many rows in the file of each process
max_samples: .inf
# The most trajectories of each chain to spend on tuning. None of them is stored
max_warm_up: 1000
# Seconds between writes of the chain
output_every: 10
# For the random numbers; by default they differ from run to run
seed:
sampler_type: mcmc
