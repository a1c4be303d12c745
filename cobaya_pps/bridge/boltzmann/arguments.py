"""The arguments that CAMB gets from a model: which are fixed, and which follow the sampler."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cobaya.model import Model
from cobaya.theories.camb import CAMB

from cobaya_pps.arrays import Array
from cobaya_pps.boltzmann.runs import FIRAS_MICROKELVIN
from cobaya_pps.bridge.parameters import drivers, input_values, prior_box
from cobaya_pps.response.emulator.domain import Coordinates

RENAMES: Mapping[str, str] = CAMB.get_defaults()["renames"]
"""Other names for CAMB's parameters, such as Planck's."""


@dataclass(frozen=True)
class CambInputs:
    """CAMB's inputs in one model.

    Attributes
    ----------
    fixed
        Keyword arguments of ``camb.set_params``: settings, and parameters that do not vary.
    varying
        The model's names of the other parameters.
    parameters
        CAMB's names of all the parameters, as against the settings.
    renames
        CAMB's name for each parameter that the model calls otherwise.
    """

    fixed: dict[str, Any]
    varying: list[str]
    parameters: list[str]
    renames: Mapping[str, str]

    @classmethod
    def of(cls, model: Model, names: Sequence[str], settings: Mapping[str, Any]) -> "CambInputs":
        """Sort the input parameters `names` of `model`, and add `settings`."""
        renames = renames_of(model)
        own = {name: renames.get(name, name) for name in names}
        varying = sorted((name for name in names if drivers(model, [name])), key=own.__getitem__)
        constant = [name for name in names if name not in varying]
        values = input_values(model, constant, prior_box(model).mean(axis=1)).tolist()
        fixed = {**settings, **{own[name]: x for name, x in zip(constant, values, strict=True)}}
        return cls(fixed, varying, list(own.values()), renames)

    def camb_name(self, name: str) -> str:
        """What CAMB calls this parameter."""
        return self.renames.get(name, name)

    @property
    def names(self) -> list[str]:
        """CAMB's names of the parameters that vary."""
        return [self.camb_name(name) for name in self.varying]

    @property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.names, self.fixed)

    def args(self, cosmology: Array) -> dict[str, Any]:
        """All the arguments at one cosmology."""
        return {**self.fixed, **dict(zip(self.names, cosmology.tolist(), strict=True))}

    def temperature(self, params: Mapping[str, float]) -> float:
        """The CMB's, in kelvin, where `params` hold the values of any inputs that vary."""
        return float(params.get("TCMB", self.fixed.get("TCMB", 1e-6 * FIRAS_MICROKELVIN)))

    def limitation(self) -> str | None:
        """What in these inputs the kernel cannot describe, if anything."""
        if "omk" in self.names or self.fixed.get("omk"):
            return "a curved universe (`omk`)"
        return None


def renames_of(model: Model) -> dict[str, str]:
    """The option ``renames`` of the model's ``camb`` or `FastCl`."""
    theories = (one for one in model.theory.values() if hasattr(one, "get_auto_covmat"))
    return {alias: name for theory in theories for alias, name in theory.renames.items()}
