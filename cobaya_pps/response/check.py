"""The check of our spectra against those of the CAMB that is loaded.

The kernel and the lensing follow rules copied from CAMB, which a release, a user's edit or a
setting may change. So one run of CAMB gives the spectra of a power law both ways.
"""

import logging
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from cobaya_pps.arrays import ALL_SPECTRA, BB, PP, Array, spectrum_levels
from cobaya_pps.boltzmann import library, runs
from cobaya_pps.response.exact import ExactKernels
from cobaya_pps.response.observed import ObservedKernel, Response
from cobaya_pps.response.products import Products
from cobaya_pps.spectrum.basis import CMB_RANGE, Basis, Elements
from cobaya_pps.spectrum.resolution import Resolution

# The largest fractional differences to allow. Sums over k agree to rounding at the multipoles that
# CAMB computes. Its lensing also holds the error of its interpolation between those.
_OF_SUMS = 1e-5
_ELL, _OF_LENSED = (2500, 4000, 6000, 7500, 9000), (4e-4, 8e-4, 4e-3, 8e-3, 3e-2)
_OF_POTENTIAL = (1e-3, 1e-3, 3e-3, 5e-3, 1e-2)
_OF_BB, _OF_TENSORS, _OF_SIGMA8 = 0.02, 2e-3, 1e-3
_FOLLOWED = (2, 1)  # Earlier releases are known to differ, in the quantities named so:
_CHANGED = ("lensed", "sampling")
# The rules are the same at any cosmology, so one check serves them all.
_STANDARD = {"ombh2": 0.0224, "omch2": 0.12, "tau": 0.06, "thetastar": 0.01041}
_REPLACED = ("H0", "cosmomc_theta", "zrei", "lSampleBoost", "Accuracy.lSampleBoost")

_POWER_LAW = Basis(
    Elements(CMB_RANGE, degree=0),
    Resolution.featureless(),
    lambda ln_k: runs.reference_power(np.exp(ln_k)),
)
_passed: set[str] = set()
_log = logging.getLogger("cobaya_pps")


def check_against_camb(settings: Mapping[str, Any], lmax: int, products: Products) -> None:
    """Raise ValueError unless the spectra are CAMB's, for these arguments of ``set_params``."""
    args = {name: value for name, value in settings.items() if name not in _REPLACED}
    args |= {**_STANDARD, "theta_H0_range": (5, 500)}
    if (key := repr([sorted(args.items()), lmax, products])) in _passed:
        return
    try:
        with np.errstate(all="ignore"):
            found = list(_differences(args, lmax, products))
    except (ValueError, IndexError) as error:
        raise ValueError(
            f"CAMB gives no spectra with the settings {dict(settings)}. Check `extra_args`. {error}"
        ) from error
    known = []
    for name, ell, errors, allowed in found:
        if (excess := errors / allowed).max() <= 1:
            continue
        worst, version = np.argmax(np.nan_to_num(excess, nan=np.inf)), library.module().__version__
        where = f" at l = {ell[worst]}" if ell[worst] else ""
        known.append(
            f"Our {name} differs from that of CAMB {version} by {errors[worst]:.1e}{where}."
        )
        if library.release() >= _FOLLOWED or not name.startswith(_CHANGED):
            raise ValueError(
                f"{known[-1]} Either an entry of `extra_args`, or the CAMB in {library.folder()} "
                "itself, changes how the spectra are summed. Remove the entry, or use `camb` with "
                "`external_primordial_pk: true` and Cobaya's own samplers."
            )
    if known:
        _log.warning("%s We follow CAMB 2.1, which is more accurate.", known[0])
    _passed.add(key)


def _differences(
    args: Mapping[str, Any], lmax: int, products: Products
) -> Iterator[tuple[str, Array, Array, Array | float]]:
    """For each quantity: its name, some multipoles, its fractional error there, and the limit."""
    exact = ExactKernels(_POWER_LAW, lmax, args, products=products)
    transfers, ones = exact.transfers(exact.args), np.ones(1)
    run, further = transfers.with_own_spectra(lmax), np.array([runs.REFERENCE_R, 0])
    linear, tensors = transfers.kernel(_POWER_LAW), further[: 2 * products.tensors]
    kernel = ObservedKernel(Response.observed(exact), linear, np.empty(0), tensors)
    ell = np.intersect1d(run.ell, exact.grid.ell[exact.grid.ell <= lmax])
    compare = partial(_compare, ell=ell)

    steps = (np.diff(one[one <= exact.grid.lmax]).max() for one in (run.ell, exact.grid.ell))
    yield "sampling in l", ell[:1] * 0, np.array([next(steps) / next(steps) - 1]), 1.0
    scalars = kernel.linear.spectra(ones)
    yield from compare("unlensed", scalars, run.own["unlensed_scalar"], _OF_SUMS)
    dl = kernel.spectra(ones)
    if products.lensed:
        potential = np.abs(dl[PP, ell] / run.own["lens_potential"][0, ell] - 1)
        yield "lensing potential", ell, potential, np.interp(ell, _ELL, _OF_POTENTIAL)
        allowed = np.exp(np.interp(ell, _ELL, np.log(_OF_LENSED)))
        yield from compare("lensed", dl, run.own["total"], allowed)
        yield "lensed BB", ell, np.abs(dl[BB, ell] / run.own["total"][BB, ell] - 1), _OF_BB
    if products.tensors:
        low = ell[ell <= 37]  # CAMB interpolates the tensors at other multipoles.
        ratio = kernel.unlensed(ones)[BB, low] / run.own["unlensed_total"][BB, low]
        yield "tensor BB", low, np.abs(ratio - 1), _OF_TENSORS
    if products.sigma8:
        error = np.abs([kernel.sigma8(ones) / run.own["sigma8"] - 1])
        yield "sigma8", ell[:1] * 0, error, _OF_SIGMA8


def _compare(
    kind: str, ours: Array, theirs: Array, allowed: Array | float, ell: Array
) -> Iterator[tuple[str, Array, Array, Array | float]]:
    errors = np.abs(ours[:3, ell] - theirs[:3, ell]) / spectrum_levels(ours[:3, ell], range(3))
    for name, error in zip(ALL_SPECTRA, errors, strict=False):
        yield f"{kind} {name.upper()}", ell, error, allowed
