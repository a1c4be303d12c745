"""Making sure that Cobaya's own ``camb`` component sees the spectrum, and sees all of it."""

import logging

from cobaya.model import Model
from cobaya.theories.camb import CAMB

from cobaya_pps.components.base import find_all
from cobaya_pps.response import sampling
from cobaya_pps.response.sampling import K_BOOST
from cobaya_pps.spectrum.base import Spectrum


def prepare(model: Model, spectrum: Spectrum, log: logging.Logger) -> None:
    """Refuse a ``camb`` that ignores `spectrum` or samples it too coarsely in l."""
    for camb in find_all(model, CAMB):
        if not camb.external_primordial_pk:
            raise ValueError(
                "`camb` would ignore this spectrum and use its own power law. "
                "Add `external_primordial_pk: true` to the `camb` block."
            )
        if not camb.extra_attrs["WantCls"]:
            continue
        args, resolution = camb.extra_args, spectrum.basis.resolution
        boost = sampling.given_l_boost(args)
        if not sampling.resolves(boost, resolution, args["lmax"]):
            raise ValueError(
                f"At `lSampleBoost: {boost:g}` CAMB computes too few multipoles for this spectrum, "
                "and its interpolation would corrupt narrow features. In the `camb` block set "
                f"`extra_args: {{lSampleBoost: {sampling.l_boost(resolution, args['lmax'])}}}`, "
                "or use `cobaya_pps.FastCl`."
            )
        # Unlike more multipoles this costs little, so it needs no decision from the user.
        if (needed := sampling.k_boost(resolution, args["lmax"])) > 1 and K_BOOST not in args:
            args[K_BOOST] = needed
            log.info("Setting CAMB's %s to %d, so that it sees every feature.", K_BOOST, needed)
