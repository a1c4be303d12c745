"""What every CMB likelihood offers. See `cobaya_pps.arrays` for the layout of ``dl``."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from scipy import sparse

from cobaya_pps.arrays import Array, Matrix, dense

Nuisance: TypeAlias = Mapping[str, Any]
"""A number or an array for each nuisance parameter, by its name."""


@dataclass(frozen=True)
class Measurement:
    """One measured spectrum, by multipole or by band, with its variance under a model."""

    spectrum: int
    ell: Array
    data: Array
    variance: Array


class CmbLikelihood(ABC):
    """A likelihood of the CMB spectra. ``dl`` may run beyond `lmax`.

    It may hold a batch of mock skies in place of the data. ``dl`` then has one model for each.

    Attributes
    ----------
    ell, size
        The multipoles that have data, and the number of data points.
    n_spectra
        How many rows of ``dl`` it reads. The rest may be left out.
    """

    ell: Array
    lmax: int
    size: int
    n_spectra: int

    @abstractmethod
    def chi2(self, dl: Array) -> Array:
        """-2 ln L up to a constant, for each model in the batch; infinite where it is invalid."""

    @abstractmethod
    def gradient(self, dl: Array) -> Array:
        """The derivative of `chi2`, shaped like `dl`."""

    @abstractmethod
    def whiten(self, dl: Array, changes: Array) -> Array:
        """A root of the Fisher matrix at the model `dl`, applied to a batch of `changes` to it.

        The result has `size` values for each change. Near a good fit their squares add to `chi2`.
        """

    def given(self, values: Nuisance) -> Self:
        """At these values of its nuisance parameters; each may have one for each of a batch."""
        return self

    def nuisance_gradient(self, dl: Array) -> Nuisance:
        """The derivative of `chi2` by each of its nuisance parameters."""
        return {}

    def whiten_with(self, dl: Array, changes: Array, rates: Nuisance) -> Array:
        """`whiten`, where the nuisance parameters change too, by `rates` for each of `changes`."""
        return self.whiten(dl, changes)

    @abstractmethod
    def residuals(self, dl: Array) -> Array:
        """Data less model, with its skewness taken out, and whitened at that model."""

    @abstractmethod
    def measurements(self, dl: Array) -> list[Measurement]:
        """The data, with diagonal errors under the one model `dl`."""

    @abstractmethod
    def marginal(self, without: Array) -> Self:
        """The likelihood of the other multipoles alone, as if these had never been measured.

        Its `chi2` falls short of the whole by that of these multipoles, given the others.
        """

    @property
    def parities(self) -> Array:
        """For each of `ell`, 0 or 1 for its half of the data."""
        return self.ell % 2

    def is_within(self, ell: Array) -> bool:
        """Whether leaving out the multipoles `ell` would leave nothing."""
        return bool(np.isin(self.ell, ell).all())

    @abstractmethod
    def directions(self, dl: Array) -> tuple[Array, Matrix, Array]:
        """For each datum that can be held out, at the one model `dl`: three arrays.

        They hold its multipole; as a row, the whitened effect of a unit change in its model; and
        half the derivative of `chi2` by that change.
        """

    def conditionals(self, dl: Array) -> Array:
        """Indexed by l, the chi-squared of each multipole given all the others."""
        result = np.zeros(dl.shape[-1])
        for ell, _, pulls in self.by_multipole(dl):
            result[ell] = np.vecdot(pulls, pulls)
        return result

    def by_multipole(self, dl: Array) -> Iterator[tuple[Array, Matrix, Array]]:
        """`directions`, made orthonormal within each multipole, for a few multipoles at a time.

        Each of those has as many rows, and the pulls have one axis for them and one for the rows.
        """
        labels, signals, pulls = self.directions(dl)
        order = np.argsort(labels, kind="stable")
        ell, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
        for count in np.unique(counts):
            alike = np.flatnonzero(counts == count)
            for part in np.array_split(alike, -(-len(alike) // 128)):
                members = order[starts[part, None] + np.arange(count)]
                used = np.flatnonzero(abs(rows := signals[members.ravel()]).sum(axis=0))
                rows = dense(rows[:, used]).reshape(len(part), count, -1)
                inverse = np.linalg.inv(np.linalg.cholesky(rows @ rows.mT))
                units = sparse.csr_array((inverse @ rows).reshape(members.size, -1))
                layout = units.data, used[units.indices], units.indptr
                units = sparse.csr_array(layout, (members.size, signals.shape[1]))
                yield ell[part], units, np.vecdot(inverse, pulls[members][:, None])

    @abstractmethod
    def mocks(self, dl: Array, rng: np.random.Generator, count: int) -> Self:
        """The likelihood of `count` skies drawn from the one model `dl`."""

    @abstractmethod
    def select(self, index: Array | int) -> Self:
        """The likelihood of some of the skies in a batch. A single sky stands for them all."""

    @abstractmethod
    def replaced(self, values: Array) -> Self:
        """The likelihood with `values`, laid out like ``dl``, as its data; NaN keeps a datum."""


class PerMultipole(CmbLikelihood):
    """A likelihood with `data` at each of the multipoles `ell`, for the `rows` of ``dl``."""

    def __init__(self, ell: Array, data: Array, rows: int | slice) -> None:
        self.ell, self.lmax, self._index = ell, int(ell[-1]), as_index(ell)
        self._measured = (..., rows, self._index)
        self._axes = 2 if isinstance(rows, slice) else 1
        self.size = int(np.prod(data.shape[-self._axes :]))
        self._take(data)

    def residuals(self, dl: Array) -> Array:
        departure = self._departure(dl)
        changes = np.zeros((*departure.shape[: -self._axes], *dl.shape[-2:]))
        changes[self._measured] = departure
        return self.whiten(dl, changes)

    def marginal(self, without: Array) -> Self:
        kept = ~np.isin(self.ell, without)
        return self if kept.all() else self._only(kept)

    def conditionals(self, dl: Array) -> Array:
        return np.bincount(self.ell, self._terms(dl), dl.shape[-1])

    def directions(self, dl: Array) -> tuple[Array, Matrix, Array]:
        places = np.arange(dl.size).reshape(dl.shape)[self._measured].ravel()
        pulls = self.gradient(dl).ravel()[places] / 2
        return places % dl.shape[1], self._signals(dl, places), pulls

    def _signals(self, dl: Array, places: Array) -> Matrix:
        """The whitened effect of a unit change at each of `places` in the flattened `dl`."""
        blocks = []
        for part in np.array_split(places, -(-len(places) // 256)):
            impulses = np.zeros((len(part), dl.size))
            impulses[np.arange(len(part)), part] = 1
            blocks.append(sparse.csr_array(self.whiten(dl, impulses.reshape(-1, *dl.shape))))
        return sparse.vstack(blocks, format="csr")

    def select(self, index: Array | int) -> Self:
        return self if self.data.ndim == self._axes else self.with_data(self.data[index])

    def replaced(self, values: Array) -> Self:
        given = values[self._measured]
        return self.with_data(np.where(np.isnan(given), self.data, given))

    def with_data(self, data: Array) -> Self:
        """The same likelihood of other data, which may be a batch."""
        other = copy.copy(self)
        other._take(data)
        return other

    @abstractmethod
    def _only(self, kept: Array) -> Self:
        """`marginal`, for the multipoles marked `kept`."""

    @abstractmethod
    def _terms(self, dl: Array) -> Array:
        """`conditionals`, for each of `ell`."""

    def _take(self, data: Array) -> None:
        self.data = data

    def _departure(self, dl: Array) -> Array:
        """Data less model to first order, and close to normal beyond it."""
        return self.data - dl[self._measured]


class Joint(CmbLikelihood):
    """The product of independent likelihoods."""

    def __init__(self, parts: Sequence[CmbLikelihood]) -> None:
        self.parts = list(parts)
        self.ell = np.unique(np.concatenate([part.ell for part in parts]))
        self.lmax = max(part.lmax for part in parts)
        self.size = sum(part.size for part in parts)
        self.n_spectra = max(part.n_spectra for part in parts)

    def chi2(self, dl: Array) -> Array:
        total: Any = 0.0
        for part in self.parts:
            total = total + part.chi2(dl)
        return total

    def gradient(self, dl: Array) -> Array:
        total = self.parts[0].gradient(dl)
        for part in self.parts[1:]:
            total += part.gradient(dl)
        return total

    def whiten(self, dl: Array, changes: Array) -> Array:
        return np.concatenate([part.whiten(dl, changes) for part in self.parts], axis=-1)

    def given(self, values: Nuisance) -> Self:
        if not values:
            return self
        other = copy.copy(self)
        other.parts = [part.given(values) for part in self.parts]
        return other

    def nuisance_gradient(self, dl: Array) -> Nuisance:
        return added(part.nuisance_gradient(dl) for part in self.parts)

    def whiten_with(self, dl: Array, changes: Array, rates: Nuisance) -> Array:
        parts = [part.whiten_with(dl, changes, rates) for part in self.parts]
        return np.concatenate(parts, axis=-1)

    def residuals(self, dl: Array) -> Array:
        return np.concatenate([part.residuals(dl) for part in self.parts], axis=-1)

    def measurements(self, dl: Array) -> list[Measurement]:
        return [found for part in self.parts for found in part.measurements(dl)]

    def marginal(self, without: Array) -> Self:
        left = [part for part in self.parts if not part.is_within(without)]
        return type(self)([part.marginal(without) for part in left])

    @property
    def parities(self) -> Array:
        result = np.zeros(self.lmax + 1, dtype=int)
        for part in reversed(self.parts):
            result[part.ell] = part.parities
        return result[self.ell]

    def is_within(self, ell: Array) -> bool:
        return all(part.is_within(ell) for part in self.parts)

    def directions(self, dl: Array) -> tuple[Array, Matrix, Array]:
        labels, signals, pulls = zip(*(part.directions(dl) for part in self.parts), strict=True)
        # One spectrum's variance may depend on another, as TE's does on TT: that pulls on it too.
        # The whole gradient will not do, for two experiments may measure one multipole.
        stray = np.zeros(dl.shape)
        simple = {i: part for i, part in enumerate(self.parts) if isinstance(part, PerMultipole)}
        for part in simple.values():
            slope = part.gradient(dl) / 2
            slope[part._measured] = 0
            stray += slope
        for i, part in simple.items():
            pulls[i][:] += stray[part._measured].ravel()
            stray[part._measured] = 0
        joined = sparse.csr_array(sparse.block_diag(signals))
        return np.concatenate(labels), joined, np.concatenate(pulls)

    def conditionals(self, dl: Array) -> Array:
        return np.sum([part.conditionals(dl) for part in self.parts], axis=0)

    def mocks(self, dl: Array, rng: np.random.Generator, count: int) -> Self:
        return type(self)([part.mocks(dl, rng, count) for part in self.parts])

    def select(self, index: Array | int) -> Self:
        return type(self)([part.select(index) for part in self.parts])

    def replaced(self, values: Array) -> Self:
        return type(self)([part.replaced(values) for part in self.parts])


def added(terms: Iterable[Nuisance]) -> Nuisance:
    """The sum for each name."""
    total: dict[str, Any] = {}
    for term in terms:
        total |= {name: total.get(name, 0) + value for name, value in term.items()}
    return total


def leaves(likelihood: CmbLikelihood | None) -> list[CmbLikelihood]:
    """The parts of `likelihood` that are not themselves `Joint`."""
    if isinstance(likelihood, Joint):
        return [leaf for part in likelihood.parts for leaf in leaves(part)]
    return [likelihood] if likelihood else []


def as_index(ell: Array) -> slice | Array:
    """An index for the ascending multipoles `ell`: if possible a slice, which copies nothing."""
    return slice(int(ell[0]), int(ell[-1]) + 1) if ell[-1] - ell[0] == len(ell) - 1 else ell


def with_invalid(likelihood: CmbLikelihood, dl: Array, valid: Array) -> Array:
    """`chi2` of a batch in which only the models marked `valid` can be evaluated."""
    result = np.full(valid.shape, np.inf)
    if valid.any():
        result[valid] = likelihood.select(valid).chi2(dl[valid])
    return result[()]


def marginal_precision(precision: Array, kept: Array) -> Array:
    """The inverse covariance of the variables marked `kept`, whatever the others may be."""
    across = precision[np.ix_(~kept, kept)]
    own, others = (precision[np.ix_(mask, mask)] for mask in (kept, ~kept))
    return own - across.T @ np.linalg.solve(others, across)


def normal_excess(ratio: Array) -> Array:
    """`ratio` - 1 to first order, but nearly normal where `ratio` is a reduced chi-squared.

    It is the signed root of the deviance, as in Hamimeche and Lewis (2008).
    """
    excess = ratio - 1
    return np.copysign(np.sqrt(np.abs(2 * (excess - np.log(ratio)))), excess)
