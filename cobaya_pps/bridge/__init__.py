"""A Cobaya model as a `Posterior`: its parameters, priors and likelihoods."""
