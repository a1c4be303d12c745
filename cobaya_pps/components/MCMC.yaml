# Takes every option of Cobaya's `mcmc` too: see `cobaya-doc mcmc`.

# Stop once every sampled and derived parameter has this many effective samples
min_ess: 1000
# fit starts at the best fit, with its covariance; ref starts as `mcmc` does
start: fit
# Cobaya's own tests must pass as well. These looser limits leave the decision to min_ess
Rminus1_stop: 0.2
Rminus1_cl_stop: 1.0
# The chain starts at the peak, so a short burn-in that is not stored is enough
burn_in: 20d
# Start to learn the proposal at once: bounds make the fit's covariance rough
learn_proposal_Rminus1_max: 30.0
output_every: 20s
