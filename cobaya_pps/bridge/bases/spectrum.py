"""What the three spectrum components share: their parameters, their products and their checks."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from cobaya.log import LoggedError
from cobaya.model import Model

from cobaya_pps import checks
from cobaya_pps.arrays import Array
from cobaya_pps.bridge.bases.component import Component, find_all, logged
from cobaya_pps.bridge.boltzmann import stock_camb
from cobaya_pps.bridge.boltzmann.rejections import Rejections
from cobaya_pps.bridge.run import record
from cobaya_pps.bridge.run.hooks import start_run
from cobaya_pps.io import provenance
from cobaya_pps.spectrum import tensors
from cobaya_pps.spectrum.base import Spectrum, TauScaled
from cobaya_pps.spectrum.scale import Scale
from cobaya_pps.spectrum.table import PowerTable

_SCALAR_PARAMETERS = ("As", "ns")
_SLOPE_STEP = 1e-3
_TENSOR_K = np.geomspace(1e-6, 1, 200)


class SpectrumTheory(Component):
    """A primordial spectrum that creates its own parameters."""

    quantity: str
    unit: float
    scale_by_tau: bool

    @classmethod
    def generate_params(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        """The Cobaya parameters for these options, in the order that the spectrum takes them."""
        raise NotImplementedError

    def build(self, model: Model) -> Spectrum:
        """The spectrum, before any scaling by tau."""
        raise NotImplementedError

    @classmethod
    def with_defaults(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        """A user's `options`, and the defaults of the rest."""
        return {**cls.get_defaults(), **cls.implied(options), **options}

    @classmethod
    def implied(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        """The defaults that follow from a user's `options`."""
        return {}

    @classmethod
    def get_modified_defaults(
        cls, defaults: dict[str, Any], input_options: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        given = input_options or {}
        defaults = {**defaults, **cls.implied(given)}
        with provenance.tracking(record.inputs_of(given.get("version"))):
            params = cls.generate_params(checks.with_numbers({**defaults, **given}))
        return {**defaults, "params": params}

    def set_up(self) -> None:
        generated = self.generate_params(vars(self))
        if _priors(self.params or {}) != _priors(generated):
            raise ValueError(
                "The `params` inside this block are not those that its options give. Delete them: "
                "to change a prior, use the options or the top-level `params` block."
            )
        self.own_inputs = list(generated)
        scaled = checks.flag("scale_by_tau", self.scale_by_tau)
        self.inputs = self.own_inputs + ["tau"] * scaled
        self._spectrum: Spectrum | None = None
        self._table: PowerTable | None = None
        self._is_read = self._is_tabulated = False
        self._rejections = Rejections(self.log)

    def get_can_support_params(self) -> tuple[str, ...]:
        return tensors.PARAMETERS

    def get_can_provide_params(self) -> tuple[str, ...]:
        """P and its index at k = 0.05, which the derived parameters of a standard input read."""
        return _SCALAR_PARAMETERS

    def initialize_with_params(self) -> None:
        self.tensor_inputs = [name for name in tensors.PARAMETERS if name in self.input_params]
        if self.tensor_inputs == ["nt"]:
            raise LoggedError(self.log, "`nt` needs `r` under `params`.")

    def get_requirements(self) -> dict[str, None]:
        return {"tau": None} if self.scale_by_tau else {}

    def must_provide(self, **requirements: Any) -> None:
        super().must_provide(**requirements)
        if "primordial_tensor_pk" in requirements and not self.tensor_inputs:
            raise LoggedError(self.log, "`WantTensors` needs `r` under `params`.")
        self._is_tabulated |= "primordial_scalar_pk" in requirements
        self._is_read |= self._is_tabulated or any((requirements.get("pps_nodes") or {}).values())

    def initialize_with_provider(self, provider: Any) -> None:
        super().initialize_with_provider(provider)
        model = provider.model
        with logged(self):
            spectrum = self.spectrum(model)
            start_run(model)
            k_matter = stock_camb.prepare(model, spectrum, bool(self.tensor_inputs), self.log)
            self._table = PowerTable(spectrum, k_matter) if self._is_tabulated else None
            self._at_pivot = spectrum.at(tensors.LN_PIVOT + _SLOPE_STEP * np.array([-1, 0, 1]))
            stock_camb.count_rejections(model, self._rejections)
            # With the likelihood `one`, as in `post`, products may be asked for later or never.
            if not self._is_read and "one" not in model.likelihood:
                raise ValueError(
                    "Nothing reads this spectrum, so the data could not constrain it. Add a CMB "
                    "likelihood, and either `cobaya_pps.FastCl` or `camb` with "
                    "`external_primordial_pk: true`."
                )

    def spectrum(self, model: Model) -> Spectrum:
        """The spectrum. It takes the values of `inputs` as its parameters."""
        if self._spectrum is None:
            if missing := [name for name in self.inputs if name not in model.input_params]:
                raise ValueError(f"`{missing[0]}` must be sampled or given a value, not dropped.")
            built = self.build(model)
            self._spectrum = TauScaled(built) if self.scale_by_tau else built
        return self._spectrum

    def calculate(self, state: dict[str, Any], want_derived: bool = True, **params: float) -> bool:
        assert self._spectrum is not None
        state["values"] = values = np.array([params[name] for name in self.inputs])
        state["coefficients"] = self._spectrum.physical_coefficients(values)
        if math.isnan(state["coefficients"][0]):
            return False
        if self.output_params:
            state["derived"] = {name: self._scalar(name, values) for name in self.output_params}
        if self._table:
            with np.errstate(all="ignore"):
                state["table"] = self._table(values)
            if not np.isfinite(state["table"]).all():
                self._rejections.tried += 1
                self._rejections.add(f"P is not finite up to k = {self._table.k_max:.0f}.", True)
                return False
        return True

    def get_param(self, p: str) -> float:
        is_scalar = p in _SCALAR_PARAMETERS
        return self._scalar(p, self.get_pps_values()) if is_scalar else super().get_param(p)

    def _scalar(self, name: str, values: Array) -> float:
        below, power, above = self._at_pivot(values)
        return float(power if name == "As" else 1 + np.log(above / below) / (2 * _SLOPE_STEP))

    def close(self, *args: Any) -> None:
        self._rejections.report()

    def tensor_values(self) -> Array:
        """The current values of `tensor_inputs`."""
        return np.array([self.current_state["params"][name] for name in self.tensor_inputs])

    def get_pps_values(self) -> Array:
        """The current values of `inputs`."""
        return self.current_state["values"]

    def get_pps_nodes(self) -> Array:
        """The current coefficients of the spectrum's basis."""
        return self.current_state["coefficients"]

    def get_primordial_scalar_pk(self) -> dict[str, Any]:
        """The table that ``camb`` reads with ``external_primordial_pk: true``."""
        table = self._table
        assert table is not None
        return {"kmin": table.k_min, "kmax": table.k_max, "Pk": self.current_state["table"]}

    def get_primordial_tensor_pk(self) -> dict[str, Any]:
        """The table that ``camb`` reads with ``WantTensors: true``."""
        scalar = self.get_param("As")
        shape = tensors.tensor_shape(np.log(_TENSOR_K), self.tensor_values())
        return {"kmin": _TENSOR_K[0], "kmax": _TENSOR_K[-1], "Pk": scalar * shape}


def spectrum_theory(model: Model) -> SpectrumTheory:
    """The one spectrum component of `model`."""
    found = find_all(model, SpectrumTheory)
    if len(found) != 1:
        raise ValueError(
            f"The `theory` block has {len(found)} spectra. It needs one: `cobaya_pps.SplinePPS`, "
            "`cobaya_pps.BinnedPPS` or `cobaya_pps.TemplatePPS`."
        )
    return found[0]


def flat_prior(low: float, high: float, start: float, step: float, latex: str) -> dict[str, Any]:
    """A Cobaya parameter that is flat between its bounds and starts near `start` if it may."""
    step = min(step, (high - low) / 20)
    return {
        "prior": {"min": low, "max": high},
        "ref": {"dist": "norm", "loc": min(max(start, low + step), high - step), "scale": step / 2},
        "proposal": step,
        "latex": latex,
    }


def check_plausible(name: str, low: float, high: float, scale: Scale) -> None:
    """Refuse a range of P/unit that is nowhere near the CMB's, the sign of a slip in units."""
    if high * scale.unit < 1e-11 or low * scale.unit > 1e-7:
        raise ValueError(
            f"`{name}` is in units of `unit` ({scale.unit:g}), so it puts P at "
            f"{low * scale.unit:g} to {high * scale.unit:g}. The CMB has P near 2e-9."
        )


def _priors(params: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: (info.get("prior"), info.get("value")) if isinstance(info, Mapping) else info
        for name, info in params.items()
    }
