"""What is wanted of CAMB beyond the unlensed spectra, and the settings that follow from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.boltzmann import runs
from cobaya_pps.response.distances import N_POINTS
from cobaya_pps.spectrum.basis import Elements

MAX_TENSOR_TILT = 12
_TENSOR_RANGE = np.log([5e-6, 0.3])


class Extras(NamedTuple):
    """What a kernel holds beside its matrix. A part that is not wanted is empty.

    Attributes
    ----------
    levels
        ln of the reference spectrum's lensing potential, at two multipoles.
    distances
        A result of `distances.tabulate`.
    variance
        sigma8 squared, for each coefficient of the spectrum.
    tensors
        The coefficients of the tensors' TT, TE, EE and BB, for each of `Products.tensor_basis`.
    """

    levels: Array
    distances: Array
    variance: Array
    tensors: Array


@dataclass(frozen=True)
class Products:
    """The optional parts of a kernel.

    Attributes
    ----------
    lensed, cross
        The lensing potential; its correlation with T and E.
    tensor_tilt
        The largest size of nt, rounded up.
    ripples
        Whether lensing takes in all angles where the spectrum needs them.
    """

    lensed: bool = False
    cross: bool = False
    distances: bool = False
    sigma8: bool = False
    tensors: bool = False
    tensor_tilt: int = 1
    ripples: bool = True

    @cached_property
    def tensor_basis(self) -> Elements:
        """The basis in which a kernel takes the tensor spectrum, which it follows to 3e-4."""
        return Elements(
            np.linspace(_TENSOR_RANGE[0], _TENSOR_RANGE[1], 8 * self.tensor_tilt + 1), degree=4
        )

    def is_nonlinear(self, args: Mapping[str, Any]) -> bool:
        """Whether the potential has its non-linear correction."""
        return self.lensed and runs.is_nonlinear(args)

    def n_extras(self, size: int, n_ell: int) -> int:
        """The length of `Kernel.extras`."""
        return sum(self._lengths(size)) + self.tensors * 4 * n_ell * self.tensor_basis.size

    def split(self, extras: Array, size: int) -> Extras:
        """The parts of `Kernel.extras`."""
        first, second, third = accumulate(self._lengths(size))
        ends = (0, first), (first, second), (second, third), (third, None)
        levels, distances, variance, tensors = (extras[..., low:high] for low, high in ends)
        return Extras(
            levels,
            distances,
            variance,
            tensors.reshape(*extras.shape[:-1], -1, self.tensor_basis.size),
        )

    def _lengths(self, size: int) -> tuple[int, int, int]:
        return 2 * self.lensed, 2 * N_POINTS * self.distances, size * self.sigma8
