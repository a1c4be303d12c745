"""How a parameter stands for a value of P."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cobaya_pps import checks
from cobaya_pps.arrays import Array


@dataclass(frozen=True)
class Scale:
    """y = P/unit if `quantity` is ``P``, and y = ln(P/unit) if it is ``lnP``."""

    quantity: str = "lnP"
    unit: float = 1e-10

    def __post_init__(self) -> None:
        checks.choice("quantity", self.quantity, ("lnP", "P"))
        checks.number("unit", self.unit, above=0)

    @cached_property
    def logarithmic(self) -> bool:
        return self.quantity == "lnP"

    def power(self, y: Array) -> Array:
        """P for parameter values `y`."""
        return (np.exp(y) if self.logarithmic else y) * self.unit

    def parameter(self, ratio: float) -> float:
        """y for a value of P/unit."""
        return float(np.log(ratio) if self.logarithmic else ratio)

    def step(self, power: float, fraction: float) -> float:
        """The change in y that alters `power` by about `fraction`."""
        return fraction if self.logarithmic else fraction * power / self.unit
