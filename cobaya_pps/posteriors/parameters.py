"""The free parameters of a posterior, and the inputs that follow from them."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from cobaya_pps.arrays import Array, Matrix


class Inputs(NamedTuple):
    """What each part of a model takes. The wiggle is empty unless the strength is sampled."""

    spectrum: Any
    cosmology: Any
    tensors: Any
    nuisance: Any
    wiggle: Any


@dataclass
class Parameters:
    """The free parameters x, on the last axis of an array. Here they are the `Inputs` in turn.

    Attributes
    ----------
    lower, upper
        Bounds, which may be infinite.
    spread
        For each parameter, a change large enough to matter but small enough to linearise.
    sizes
        The length of each of the `Inputs`.
    scanned
        The indices of bounded parameters, such as a feature's position, with many peaks.
    nuisance
        The names of those inputs.
    densities
        SciPy's distribution for each index whose prior is not flat.
    """

    names: Sequence[str]
    start: Array
    lower: Array
    upper: Array
    spread: Array
    sizes: Inputs
    scanned: Sequence[int] = ()
    nuisance: Sequence[str] = ()
    densities: Mapping[int, Any] = field(default_factory=dict)

    @property
    def widths(self) -> Array:
        """Of each flat prior, and 1 for the others."""
        widths = self.upper - self.lower
        widths[list(self.densities)] = 1
        return widths

    def starting_at(self, x: Array) -> Self:
        other = copy.copy(self)
        other.start = x
        return other

    def hold(self, x: Array) -> Array:
        """Whether each point is within the bounds."""
        return np.asarray(((self.lower <= x) & (x <= self.upper)).all(axis=-1))

    def at_bound(self, x: Array) -> Array:
        """Whether each of `x` rests on one of its bounds."""
        return np.minimum(x - self.lower, self.upper - x) / self.spread < 1e-6

    def split(self, x: Array) -> Inputs:
        """The inputs at each point."""
        values = self._values(x)
        return Inputs(*(values[..., part] for part in self._parts()))

    def named(self, nuisance: Array) -> dict[str, Array]:
        """An array with a last axis for the nuisance parameters, by their names."""
        return {name: nuisance[..., i] for i, name in enumerate(self.nuisance)}

    def jacobian(self, x: Array) -> Inputs:
        """At one point, the sparse derivatives of `split`, with a column for each of x."""
        whole = self._jacobian(x)
        return Inputs(*(whole[part] for part in self._parts()))

    def vjp(self, x: Array, slopes: Inputs) -> Array:
        """Derivatives by the results of `split`, as one by x."""
        return np.concatenate(slopes, axis=-1)

    def moving(self, x: Array, *kinds: str) -> Array:
        """The indices of those that change any input of these `kinds`.

        By default they are the outer parameters: of the cosmology, the tensors and the likelihoods.
        """
        parts = self.jacobian(x)._asdict()
        rows = sparse.vstack([parts[k] for k in kinds or ("cosmology", "tensors", "nuisance")])
        return np.unique(rows.nonzero()[1])

    def _values(self, x: Array) -> Array:
        return x

    def _jacobian(self, x: Array) -> Matrix:
        return sparse.eye_array(len(x), format="csr")

    def _parts(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(self.sizes, initial=0))]
