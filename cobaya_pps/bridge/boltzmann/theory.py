"""Where a model's spectra come from: what is wanted of CAMB, and the response that gives it."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from cobaya.model import Model
from platformdirs import user_cache_path

from cobaya_pps import checks
from cobaya_pps.arrays import PP, Array
from cobaya_pps.boltzmann import runs
from cobaya_pps.bridge.bases.spectrum import spectrum_theory
from cobaya_pps.bridge.boltzmann.arguments import CambInputs
from cobaya_pps.bridge.boltzmann.provided import DISTANCES, SPECTRUM_ROWS, UNLENSED
from cobaya_pps.bridge.parameters import explore, input_values, prior_box, starting_point
from cobaya_pps.response.check import check_against_camb
from cobaya_pps.response.distances import Distances
from cobaya_pps.response.emulator.training import EmulatedKernels
from cobaya_pps.response.exact import LEAST_LMAX, ExactKernels
from cobaya_pps.response.kernel import Kernel, Kernels
from cobaya_pps.response.observed import Response
from cobaya_pps.response.products import MAX_TENSOR_TILT, Products

CACHE_VARIABLE = "COBAYA_PPS_CACHE"
# `camb` by default goes far in k for the sake of lensing. Unlensed spectra need this much of that,
# without which TT to l = 400 is off by 1%.
_LEAST_ETA_K = 4500
_SMALL_SCALES = np.linspace(np.log(3), np.log(30), 500)
SPECTRA_PRODUCTS = ("Cl", "lensed_scal_Cl", UNLENSED)


@dataclass
class Requirements:
    """What has been asked for of all that depends on P(k).

    Attributes
    ----------
    last_row
        The last row of ``dl`` that is read.
    """

    lmax: int = 0
    lensed: bool = False
    unlensed: bool = False
    last_row: int = 0
    sigma8: bool = False

    def add(self, product: str, options: Mapping[str, Any] | None) -> None:
        """Take in a requirement of sigma8 or of one of `SPECTRA_PRODUCTS`."""
        self.lmax = max(self.lmax, LEAST_LMAX, *map(int, (options or {}).values()))
        self.sigma8 |= product == "sigma8"
        self.unlensed |= product == UNLENSED
        self.lensed |= product not in ("sigma8", UNLENSED)
        for name in options or {}:
            row = SPECTRUM_ROWS.get(name.lower())
            if row is None or (product == UNLENSED and row >= PP):
                raise ValueError(f"`{product}` has no spectrum `{name}`.")
            self.last_row = max(self.last_row, row)


@dataclass(frozen=True)
class CambTheory:
    """CAMB's inputs in a model, and its spectra as a function of them.

    Attributes
    ----------
    settings
        The fixed arguments of ``camb.set_params``, before any that the spectrum's detail decides.
    base
        The response, from the emulator or else from `exact`, before it is given any surrogate.
    first
        A cosmology that works, at which that surrogate is made; None if it is to have none.
    cache
        The folder for CAMB's runs.
    centre
        The sampled point about which an emulator was trained, if it covers only the posterior.
    """

    inputs: CambInputs
    settings: dict[str, Any]
    exact: ExactKernels
    base: Response
    first: Array | None
    cache: Path | None
    centre: Array | None = None

    @classmethod
    def of(
        cls,
        model: Model,
        inputs: CambInputs,
        wanted: Requirements,
        cache: Path | None,
        distances: bool = False,
        first_release: bool = False,
    ) -> Self:
        """The exact source for `model`; if `first_release`, with the defaults of release 0.1.0."""
        theory, settings = spectrum_theory(model), dict(inputs.fixed)
        if settings.pop("WantTensors", False) and not theory.tensor_inputs:
            raise ValueError("`WantTensors` needs `r` under `params`.")
        if wanted.lensed and settings.get("lens_potential_accuracy") is None:  # As in `camb`.
            settings["lens_potential_accuracy"] = 1 if wanted.last_row >= PP else None
        tensors, cross = theory.tensor_inputs, wanted.last_row > PP
        tilt = _tensor_tilt(model) if "nt" in tensors else 1
        products = Products(
            wanted.lensed, cross, distances, wanted.sigma8, bool(tensors), tilt, not first_release
        )
        lmax = max(wanted.lmax, checks.integer("extra_args.lmax", settings.get("lmax", 0), 0))
        has_range = {"max_eta_k", "lens_potential_accuracy", "k_eta_fac"} & set(settings)
        if settings.get("DoLensing", True) and not (has_range or first_release):
            settings["max_eta_k"] = max(_LEAST_ETA_K, 2.5 * (lmax + 200))
        spectrum = theory.spectrum(model)
        exact = ExactKernels(spectrum.basis, lmax, settings, inputs.names, products=products)
        check_against_camb(settings, lmax, products)
        kernels = exact if inputs.varying else exact.cached(cache)
        is_plain = not (wanted.lensed or wanted.sigma8 or tensors)
        base = Response(kernels) if is_plain else Response.observed(kernels)
        start = starting_point(model, inputs.varying, inputs.coordinates)
        return cls(inputs, settings, exact, base, input_values(model, inputs.varying, start), cache)

    @cached_property
    def response(self) -> Response:
        """`base`, with a surrogate for any non-linear correction."""
        if self.first is None or self.base.surrogate or not self.is_nonlinear:
            return self.base
        return self.base.corrected_at(self.first, self.base.kernels.at(self.first), self.cache)

    @property
    def is_nonlinear(self) -> bool:
        return self.exact.products.is_nonlinear(self.exact.args)

    @property
    def emulated(self) -> EmulatedKernels | None:
        kernels = self.base.kernels
        return kernels if isinstance(kernels, EmulatedKernels) else None

    def check_small_scales(self, model: Model, log: logging.Logger) -> None:
        """Warn if the non-linear correction would miss a feature beyond the spectrum's basis."""
        if not self.is_nonlinear:
            return
        theory = spectrum_theory(model)
        start = starting_point(model, self.inputs.varying, self.inputs.coordinates)
        spectrum, params = theory.spectrum(model), input_values(model, theory.inputs, start)
        with suppress(ValueError), np.errstate(all="ignore"):  # A function need not go so far.
            true = spectrum.at(_SMALL_SCALES)(params).mean()
            ratio = true / np.mean(
                spectrum.basis.matrix(_SMALL_SCALES) @ spectrum.coefficients(params)
            )
            if abs(np.log(ratio)) > np.log(1.5):
                log.warning(
                    "Above k = 3 the non-linear correction takes P as a power law, and this P is "
                    "%.2g times that. The lensing potential may be off by a few percent at "
                    "l = 2000. `camb` with `external_primordial_pk: true` reads all of P.",
                    ratio,
                )

    def with_kernels(self, kernels: Kernels) -> Self:
        """The same, with other `kernels`."""
        return replace(self, base=replace(self.base, kernels=kernels))

    @property
    def is_costly(self) -> bool:
        """Whether each cosmology takes a slow, lensed run of CAMB."""
        return not self.emulated and self.exact.products.lensed

    def for_fits(self) -> Self:
        """The same, keeping CAMB's slow lensed runs so that a fit can be repeated quickly."""
        is_needed = self.is_costly and self.inputs.varying
        return self.with_kernels(self.exact.cached(self.cache)) if is_needed else self

    def distances(self, kernel: Kernel, cosmology: Array) -> Distances | None:
        """Those that `kernel` holds, if it does."""
        table = self.exact.products.split(kernel.extras, kernel.size).distances
        if not table.size:
            return None
        return Distances(table, lambda: runs.background(self.inputs.args(cosmology))[0])

    def background(
        self, cosmology: Array, wanted: Sequence[str]
    ) -> tuple[Any, Mapping[str, float]]:
        """Distances and derived parameters; from the emulator if it has all that is `wanted`."""
        if self.emulated and (kernel := self.emulated.emulated(cosmology)):
            distances = self.distances(kernel, cosmology)
            if set(wanted) <= {*kernel.derived, *(DISTANCES if distances else ())}:
                return distances, kernel.derived
        return runs.background(self.inputs.args(cosmology))


def _tensor_tilt(model: Model) -> int:
    steepest = float(np.abs(explore(model, ["nt"], prior_box(model))).max())
    if steepest > MAX_TENSOR_TILT:
        raise ValueError(
            f"The size of `nt` reaches {steepest:g}, and the limit is {MAX_TENSOR_TILT}. Narrow "
            "its prior, or use `camb` with `external_primordial_pk: true`."
        )
    return max(math.ceil(steepest), 1)


def cache_folder(option: Any = None) -> Path | None:
    """The folder that the option ``cache`` of `FastCl` stands for."""
    if option is False:
        return None
    folder = option or os.environ.get(CACHE_VARIABLE) or user_cache_path("cobaya_pps")
    return Path(str(folder)).expanduser()
