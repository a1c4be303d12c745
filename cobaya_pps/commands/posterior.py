"""The posterior of an input, for a sampler of the user's own."""

from cobaya_pps.bridge.bases.component import find_all
from cobaya_pps.bridge.best_fit import posterior_of
from cobaya_pps.bridge.boltzmann.helper import CosmologyHelper
from cobaya_pps.bridge.run.guest import public
from cobaya_pps.models import inputs
from cobaya_pps.posteriors.posterior import Posterior


@public
def posterior(source: inputs.Input, packages_path: str | None = None) -> Posterior:
    """The model of `source` as functions of a batch of points, whose last axis holds `names`.

    It has `log_prior`, `log_likelihood`, `prior_transform` and `with_gradient`.

    Parameters
    ----------
    source
        A Cobaya input: a dictionary, a YAML file or YAML text. Its sampler is ignored.
    packages_path
        Cobaya's packages folder, if not the input's or the default.
    """
    model = inputs.build_model(inputs.load(source), packages_path)
    if not model.prior.d():
        raise ValueError("The model has no sampled parameter.")
    for helper in find_all(model, CosmologyHelper):
        helper.check_where_sampled(model)
    return posterior_of(model)
