"""Making sure that Cobaya's own ``camb`` component sees the spectrum, and sees all of it."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from cobaya.model import Model
from cobaya.theories.camb.camb import CAMB, CambTransfers
from cobaya.theories.classy import classy

from cobaya_pps.boltzmann import library, sampling
from cobaya_pps.boltzmann.sampling import ALL_ANGLES, K_BOOST
from cobaya_pps.bridge.bases.component import find_all
from cobaya_pps.bridge.boltzmann.rejections import Rejections
from cobaya_pps.bridge.run import record
from cobaya_pps.io import provenance
from cobaya_pps.spectrum.base import Spectrum

NO_CLASSY = (
    "`classy` is not supported: Cobaya cannot hand it a primordial spectrum. "
    "Use `cobaya_pps.FastCl`, or `camb` with `external_primordial_pk: true`."
)
MAX_MATTER_DENSITY = 1000
"""The most values of k in each e-fold at which CAMB may be asked for the matter spectrum."""

_DEFAULT_KMAX = 1.2  # Of ``set_matter_power``.
_FIRST_MATTER_K = 1e-4
_SIGMA8_RANGE = (0.01, 0.5)  # Of k: the rest gives under 1% of its square.


def prepare(model: Model, spectrum: Spectrum, tensors: bool, log: logging.Logger) -> float:
    """Refuse a ``camb`` that ignores `spectrum` or its `tensors`, or samples it too coarsely.

    Return the k up to which it gives the matter spectrum, or 0.
    """
    if find_all(model, classy):
        raise ValueError(NO_CLASSY)
    for camb in find_all(model, CAMB):
        if not camb.external_primordial_pk:
            raise ValueError(
                "`camb` would ignore this spectrum and use its own power law. "
                "Add `external_primordial_pk: true` to the `camb` block."
            )
        record.compare_camb(camb.version, camb.get_version())
        provenance.note_camb(camb.get_version())
        if camb.extra_attrs["WantCls"]:
            _resolve_cmb(camb, spectrum, tensors, log)
        return _resolve_matter(camb, spectrum, log)
    return 0.0


def _resolve_cmb(camb: CAMB, spectrum: Spectrum, tensors: bool, log: logging.Logger) -> None:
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
    # Unlike more multipoles these cost little, so they need no decision from the user.
    if (needed := sampling.k_boost(resolution, args["lmax"])) > 1 and K_BOOST not in args:
        args[K_BOOST] = needed
        log.info("Setting CAMB's %s to %d, so that it sees every feature.", K_BOOST, needed)
    is_lensed = bool({"Cl", "lensed_scal_Cl"} & set(camb.requested()))
    if is_lensed and ALL_ANGLES not in args and sampling.needs_all_angles(resolution, args["lmax"]):
        camb.extra_attrs[ALL_ANGLES] = True
        log.info("Setting CAMB's %s, so that it lenses every ripple.", ALL_ANGLES)


def _resolve_matter(camb: CAMB, spectrum: Spectrum, log: logging.Logger) -> float:
    args = camb.extra_args
    wanted = {name[0] if isinstance(name, tuple) else name for name in camb.requested()}
    if wanted & {"Pk_grid", "sigma_R"} or ("CAMBdata" in wanted and "redshifts" in args):
        k_min, k_max = _FIRST_MATTER_K, args.get("kmax", _DEFAULT_KMAX)
    # An integral is aliased by 3e-3 at most, which is not worth HMcode's failing on more detail.
    elif wanted & {"sigma8", "sigma8_z", "fsigma8"} and not camb.non_linear_sources:
        k_min, k_max = _SIGMA8_RANGE
    else:
        return 0.0
    resolution = spectrum.resolution_to(np.log(k_max))
    needed = sampling.matter_density(resolution, spectrum.has_corners, k_min, k_max)
    if (k_min, k_max) == _SIGMA8_RANGE:
        needed = min(needed, MAX_MATTER_DENSITY)
    if needed > MAX_MATTER_DENSITY:
        raise ValueError(
            f"To resolve this spectrum up to k = {k_max:g}, CAMB's matter spectrum would need "
            f"{needed} values in each e-fold of k, and the limit is {MAX_MATTER_DENSITY}. Make the "
            "spectrum smoother, or ask for a lower `k_max`."
        )
    if needed > (args.get("k_per_logint") or 0):
        args["k_per_logint"] = needed
        log.info("Setting CAMB's k_per_logint to %d, so that it sees every feature.", needed)
    return float(k_max)


def count_rejections(model: Model, rejections: Rejections) -> None:
    """Have ``camb`` tell `rejections` of each point. By itself it says so only when debugging."""
    for component in (*find_all(model, CAMB), *find_all(model, CambTransfers)):
        component.calculate = _counted(component, rejections)


def _counted(component: Any, rejections: Rejections) -> Callable[..., Any]:
    of_power = isinstance(component, CAMB)
    reason = (
        "the non-linear model cannot take this P(k), or the lensing failed"
        if of_power
        else "the cosmology is invalid"
    )

    def calculate(state: dict[Any, Any], *args: Any, **kwargs: Any) -> Any:
        result = False
        try:
            with library.LOCK:
                result = type(component).calculate(component, state, *args, **kwargs)
            grids = (state[key][-1] for key in state if isinstance(key, tuple))
            if result is not False and not all(np.isfinite(grid).all() for grid in grids):
                result = False
        finally:
            rejections.tried += of_power or result is False
            if result is False:
                rejections.add(f"{reason}.", at_once=of_power)
        return result

    return calculate
