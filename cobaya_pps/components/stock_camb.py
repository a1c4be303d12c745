"""Making sure that Cobaya's own ``camb`` component sees the spectrum, and sees all of it."""

import logging
from collections.abc import Callable
from typing import Any

from cobaya.model import Model
from cobaya.theories.camb.camb import CAMB, CambTransfers
from cobaya.theories.classy import classy

from cobaya_pps.components.base import find_all
from cobaya_pps.components.rejections import Rejections
from cobaya_pps.response import sampling
from cobaya_pps.response.sampling import K_BOOST
from cobaya_pps.spectrum.base import Spectrum

NO_CLASSY = (
    "`classy` is not supported: Cobaya cannot hand it a primordial spectrum. "
    "Use `cobaya_pps.FastCl`, or `camb` with `external_primordial_pk: true`."
)


def prepare(model: Model, spectrum: Spectrum, tensors: bool, log: logging.Logger) -> None:
    """Refuse a ``camb`` that ignores `spectrum` or its `tensors`, or samples it too coarsely."""
    if find_all(model, classy):
        raise ValueError(NO_CLASSY)
    for camb in find_all(model, CAMB):
        if not camb.external_primordial_pk:
            raise ValueError(
                "`camb` would ignore this spectrum and use its own power law. "
                "Add `external_primordial_pk: true` to the `camb` block."
            )
        if not camb.extra_attrs["WantCls"]:
            continue
        args, resolution = camb.extra_args, spectrum.basis.resolution
        if tensors and not args.get("WantTensors"):
            raise ValueError(
                "`camb` would ignore `r`. In its block set `extra_args: {WantTensors: true}`."
            )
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


def count_rejections(model: Model, rejections: Rejections) -> None:
    """Have ``camb`` tell `rejections` of each point. By itself it says so only when debugging."""
    for component in (*find_all(model, CAMB), *find_all(model, CambTransfers)):
        component.calculate = _counted(component, rejections)


def _counted(component: Any, rejections: Rejections) -> Callable[..., Any]:
    of_power = isinstance(component, CAMB)
    reason = (
        "its non-linear model or its lensing failed" if of_power else "the cosmology is invalid"
    )

    def calculate(*args: Any, **kwargs: Any) -> Any:
        result = False
        try:
            result = type(component).calculate(component, *args, **kwargs)
        finally:
            rejections.tried += of_power or result is False
            if result is False:
                rejections.add(f"{reason}.")
        return result

    return calculate
