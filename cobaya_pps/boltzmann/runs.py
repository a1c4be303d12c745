"""Calls to CAMB, set up as Cobaya's own ``camb`` component sets them up."""

import ctypes
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.boltzmann import library
from cobaya_pps.boltzmann.library import CosmologyError
from cobaya_pps.boltzmann.sampling import ALL_ANGLES, EVERY_L, grid_weights, needs_all_angles
from cobaya_pps.spectrum.base import Spectrum
from cobaya_pps.spectrum.basis import TYPICAL_TILT, Elements
from cobaya_pps.spectrum.table import PowerTable

FIRAS_MICROKELVIN = 2.7255e6
"""Spectra are in Cobaya's default units, ``FIRASmuK2``, whatever the model's own temperature."""

REFERENCE_R = 0.1
_AMPLITUDE = 2.1e-9
_NONLINEAR_LENSING = ("NonLinear_lens", "NonLinear_both")
# Several times quicker than the defaults, and a ratio of two potentials moves by about 1e-3.
_FOR_RATIOS = {
    "lSampleBoost": 0.7,
    "LensingBoost": 0.2,
    "AccurateReionization": False,
}
_MARGINS = ("lens_margin", "lens_output_margin")  # In CAMB 1 and in CAMB 2.
_sources: dict[str, Any] = {}
_PROPERTIES = ("h", "omegab", "omegac", "omegam", "omeganu", "N_eff")


@cache
def derived_names() -> tuple[str, ...]:
    """The derived parameters that do not depend on the primordial spectrum."""
    camb = library.module()
    numbers = [
        name
        for name, kind, *_ in camb.CAMBparams._fields_
        if kind is ctypes.c_double and not name.startswith(("_", "max_eta_k", "Alens"))
    ]
    return (*camb.model.derived_names, *numbers, *_PROPERTIES, "omega_de", "zrei", "Y_p", "DH")


@contextmanager
def _running() -> Iterator[Any]:
    """Yield CAMB, for this thread alone, and turn its errors into ours."""
    errors = library.module().baseconfig
    try:
        with library.LOCK:
            yield library.module()
    except errors.CAMBUnknownArgumentError as error:
        raise ValueError(f"CAMB does not know an argument. {error}") from error
    except (errors.CAMBError, errors.CAMBValueError) as error:
        raise CosmologyError(f"CAMB: {error}") from error


def as_installed(args: Mapping[str, Any]) -> dict[str, Any]:
    """`args` under the names of the installed CAMB, whichever release they were written for."""
    margin = _MARGINS[hasattr(library.module().CAMBparams, _MARGINS[1])]
    return {margin if name in _MARGINS else name: value for name, value in args.items()}


def make_params(args: Mapping[str, Any]) -> Any:
    """``CAMBparams`` for the keyword arguments of ``camb.set_params``."""
    try:
        with _running() as camb:
            params = camb.set_params(**as_installed(args))
    except (AttributeError, TypeError) as error:
        raise ValueError(f"CAMB cannot take the arguments {dict(args)}: {error}") from error
    params.Want_cl_2D_array = False
    return params


def background(args: Mapping[str, Any]) -> tuple[Any, dict[str, float]]:
    """CAMB's results for the background alone, in milliseconds, and the derived parameters."""
    params = make_params({"lmax": 2500, **args})  # Unused, but other settings need it given.
    with _running() as camb:
        results = camb.get_background(params)
        return results, _derived(params, results)


def reference_power(k: Array) -> Array:
    """The spectrum whose non-linear correction a kernel holds."""
    return _AMPLITUDE * (k / 0.05) ** (TYPICAL_TILT - 1)


def is_nonlinear(args: Mapping[str, Any]) -> bool:
    """Whether the lensing potential has its non-linear correction, as in Cobaya's ``camb``.

    That overrides CAMB's argument ``nonlinear``, and is overridden by its attribute ``NonLinear``.
    """
    if "NonLinear" in args:
        return make_params({"NonLinear": args["NonLinear"]}).NonLinear in _NONLINEAR_LENSING
    return (accuracy := args.get("lens_potential_accuracy")) is None or accuracy >= 1


def transfers(
    args: Mapping[str, Any], *, nonlinear: bool = False, sigma8: bool = False, tensors: bool = False
) -> tuple[Any, dict[str, float]]:
    """CAMB's results with the transfer functions, and the derived parameters."""
    # As in Cobaya's `camb`, asking for sigma8 also raises the accuracy of the CMB.
    params = make_params({**args, "redshifts": [0.0]} if sigma8 else args)
    params.InitPower.set_params(As=_AMPLITUDE, ns=TYPICAL_TILT, r=REFERENCE_R * tensors, nt=0)
    params.NonLinear, params.WantTensors = (
        "NonLinear_lens" if nonlinear else "NonLinear_none",
        tensors,
    )
    with _running() as camb:
        results = camb.get_transfer_functions(params)
        return results, _derived(params, results)


def own_spectra(results: Any, lmax: int, lensed: bool) -> dict[str, Array]:
    """What CAMB itself makes of the results of `transfers`, read as Cobaya's ``camb`` reads it.

    The spectra are those of `reference_power`, with any tensors at `REFERENCE_R`, in rows of TT,
    TE, EE and BB, or of the potential's three.
    """
    names = ["unlensed_scalar", *["total", "lens_potential"] * lensed, "unlensed_total"]
    with _running():
        results.power_spectra_from_transfer(silent=True)
        found = results.get_cmb_power_spectra(lmax=lmax, spectra=names, raw_cl=False)
    spectra = {
        name: found[name].T[[0, 3, 1, 2]] * FIRAS_MICROKELVIN**2
        for name in set(names) - {"lens_potential"}
    }
    return spectra | ({"lens_potential": found["lens_potential"].T} if lensed else {})


def potential_weights(args: Mapping[str, Any], k: Array, power: Array) -> tuple[Array, Array]:
    """A few multipoles, and for each the weight of P at `k` in the non-linear lensing potential.

    That is for the table `power`, on the logarithmic grid `k`, and without ``Alens``. Only ratios
    of potentials are accurate. Repeated calls with the same `args` reuse CAMB's sources, which
    rely on settings that any other run in the process overwrites: so call this by `run_apart`.
    """
    if (key := repr(sorted(args.items()))) not in _sources:
        _sources.clear()
        params = make_params(args)
        for name, value in _FOR_RATIOS.items():
            setattr(params.Accuracy, name, value)
        # Beyond the k of the highest multipole CAMB's steps are long, and the potential lies there.
        params.Accuracy.IntkAccuracyBoost = np.clip(3000 / params.max_l, 0.5, 2)
        params.min_l_logl_sampling, params.WantTensors = 300, False
        params.NonLinear = "NonLinear_lens"
        with _running() as camb:
            table = camb.initialpower.SplinedInitialPower(effective_ns_for_nonlinear=TYPICAL_TILT)
            params.set_initial_power(table)
            _sources[key] = camb.get_transfer_functions(params, only_time_sources=True)
    results = _sources[key]
    results.Params.InitPower.set_scalar_log_regular(k[0], k[-1], power)
    with _running():
        results.power_spectra_from_transfer()
    data = results.get_cmb_transfer_data()
    rows = (data.delta_p_l_k[2] * (data.L * (data.L + 1.0))[:, None]) ** 2
    rows *= 2 * grid_weights(data.q) / data.q
    return np.array(data.L), rows @ Elements(np.log(k), 1).matrix(np.log(data.q))


def _derived(params: Any, results: Any) -> dict[str, float]:
    """Each of `derived_names`. The abundances are NaN unless CAMB itself chose ``YHe``."""
    predicted = getattr(params, "bbn_predictor", None) is not None
    values = {
        **results.get_derived_params(),
        "omega_de": results.omega_de,
        "zrei": results.Params.Reion.redshift,
        "Y_p": params.get_Y_p() if predicted else np.nan,
        "DH": params.get_DH() if predicted else np.nan,
    }
    return {
        name: float(values[name] if name in values else getattr(params, name))
        for name in derived_names()
    }


def stock_spectra(
    args: Mapping[str, Any], spectrum: Spectrum, values: Array, lmax: int, lensed: bool
) -> Array:
    """``dl`` from CAMB alone, at every multipole, for the spectrum with parameters `values`."""
    defaults: dict[str, Any] = {"lens_potential_accuracy": int(lensed)}
    if not lensed:
        defaults |= {"DoLensing": False, "max_eta_k": max(4500, 3 * lmax)}
    elif needs_all_angles(spectrum.basis.resolution, lmax):
        defaults[ALL_ANGLES] = True
    params = make_params({"lmax": lmax, "lSampleBoost": EVERY_L, **defaults, **args})
    table = PowerTable(spectrum)
    power = library.module().initialpower.SplinedInitialPower(effective_ns_for_nonlinear=0.97)
    power.set_scalar_log_regular(table.k_min, table.k_max, table(values))
    params.set_initial_power(power)
    with _running() as camb:
        results = camb.get_results(params)
    getter = results.get_lensed_scalar_cls if lensed else results.get_unlensed_scalar_cls
    return np.ascontiguousarray(getter(lmax)[:, [0, 3, 1]].T) * FIRAS_MICROKELVIN**2
