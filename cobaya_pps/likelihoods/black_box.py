"""A likelihood of which only the value can be had, and its Gaussian approximation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from cobaya_pps.arrays import Array, spectrum_levels
from cobaya_pps.differences import quadratic
from cobaya_pps.likelihoods.bands import NO_SPECTRUM, Bands
from cobaya_pps.likelihoods.base import CmbLikelihood, Joint, Nuisance

MAX_DIRECTIONS = 200

_LEAST_SIGNAL = 0.003  # In units of cosmic variance.
_BEND = 0.4  # The second difference of chi-squared that a step aims for.
_FAINT = 1e-4  # Curvature that is added acts as a prior, so it stays far below that of the data.
_LARGEST_CHANGE = 0.3
_SHORT = 0.05  # The part of a step that a one-sided difference takes.
_TRIED = (1, 0.3, 0.1, 0.03)  # Parts of the way to the quadratic's minimum.


@dataclass(frozen=True)
class BlackBox:
    """`function` gives chi-squared for ``dl`` and the values of its nuisance parameters.

    Attributes
    ----------
    reads
        The last multipole that it reads of each row.
    scales, values
        For each nuisance parameter, in the order that `function` takes them: a modest change in
        it, and its value.
    noise
        The change in `function` that may be numerical.
    slope
        The derivatives of `function` by its two arguments, if they are known.
    takes_batches
        Whether those two do, or else one spectrum at a time.
    """

    name: str
    function: Callable[[Array, Array], Any]
    reads: Mapping[int, int]
    scales: Mapping[str, float] = field(default_factory=dict)
    values: Nuisance = field(default_factory=dict)
    noise: float = 3e-3
    slope: Callable[[Array, Array], tuple[Array, Array]] | None = None
    takes_batches: bool = False

    def given(self, values: Nuisance) -> Self:
        """As `CmbLikelihood.given`."""
        return replace(self, values=values) if self.scales else self

    def chi2(self, dl: Array) -> Array:
        """As `CmbLikelihood.chi2`."""
        values = self._arguments(dl)
        if self.takes_batches or dl.ndim == 2:
            return np.asarray(self.function(dl, values))[()]
        return np.array([self.function(*row) for row in zip(dl, values, strict=True)])

    def gradients(self, dl: Array) -> tuple[Array, Nuisance]:
        """From `slope`, the derivatives of `chi2` by `dl` and by each nuisance parameter."""
        assert self.slope
        values = self._arguments(dl)
        if self.takes_batches or dl.ndim == 2:
            by_dl, by_values = self.slope(dl, values)
        else:
            by_dl, by_values = map(np.array, zip(*map(self.slope, dl, values), strict=True))
        return by_dl, dict(zip(self.scales, by_values.T, strict=True))

    def gaussian(self, dl: Array, changes: Array) -> Bands | None:
        """The quadratic that matches it about `dl`, within the span of the batch `changes`.

        Those are ranked by their size against cosmic variance, which no likelihood can beat, and
        it is differenced along the leading `MAX_DIRECTIONS` and along each nuisance parameter.
        """
        dl, changes = dl[self._read], changes[self._read]
        (steps, duals), point = self._directions(dl, changes), self._point(dl)
        centre = self._at(point, dl.shape)

        def at(amounts: Array) -> float:
            used = np.flatnonzero(amounts)
            return self._at(point + amounts[used] @ steps[used], dl.shape)

        slope, hessian = quadratic(at, len(steps))
        sizes, axes = np.linalg.eigh(hessian / 2)
        pulls = slope @ axes / 2
        # A slope with no curvature to speak of must not pass for a far outlier.
        sizes = np.maximum(np.abs(sizes), np.minimum(_FAINT, (pulls / 3) ** 2))
        if not (kept := sizes > 1e-6).any():
            return None
        roots = np.sqrt(sizes[kept])
        weights = (axes[:, kept] * roots).T @ duals
        of_dl = weights[:, : dl.size].reshape(-1, *dl.shape)
        windows = {row: of_dl[:, row, : last + 1] for row, last in self.reads.items()}
        templates = dict(zip(self.scales, weights[:, dl.size :].T, strict=True))
        data = weights @ point - pulls[kept] / roots
        nowhere = np.full(len(data), NO_SPECTRUM)
        # The quadratic may promise a fall that the likelihood does not have, which is no misfit.
        moves = (axes[:, kept] * -pulls[kept] / sizes[kept]).T
        falls = np.array([max(centre - at(move * part) for part in _TRIED) for move in moves])
        surplus = np.maximum(pulls[kept] ** 2 / sizes[kept] - np.maximum(falls, 0), 0).sum()
        bands = Bands(windows, data, np.ones(len(data)), nowhere, nowhere, None, templates, surplus)
        return bands.given(self.values)

    def differenced(self, dl: Array, changes: Array) -> Self:
        """With a `slope`, if it has none, from differences along the directions of `gaussian`."""
        if self.slope:
            return self
        read = self._read
        steps, duals = self._directions(dl[read], changes[read])

        def slope(other: Array, values: Array) -> tuple[Array, Array]:
            point, shape = np.append(other[: len(dl)][read], values), dl[read].shape
            rises = np.array([self._at(moved, shape) for moved in point + _SHORT * steps])
            rises = np.nan_to_num(rises - self._at(point, shape), posinf=0, neginf=0) / _SHORT
            by_dl, (flat, by_values) = (
                np.zeros(other.shape),
                np.split(rises @ duals, [dl[read].size]),
            )
            by_dl[: len(dl)][read] = flat.reshape(shape)
            return by_dl, by_values

        return replace(self, slope=slope)

    @property
    def _read(self) -> Any:
        return np.s_[..., : max(self.reads.values()) + 1]

    def _arguments(self, dl: Array) -> Array:
        values = np.empty((*dl.shape[:-2], len(self.scales)))
        for i, name in enumerate(self.scales):
            values[..., i] = self.values[name]
        return values

    def _point(self, dl: Array) -> Array:
        """Both arguments of `function` as one vector."""
        return np.append(dl, self._arguments(dl))

    def _at(self, point: Array, shape: tuple[int, ...]) -> float:
        size = shape[0] * shape[1]
        return float(self.function(point[:size].reshape(shape), point[size:]))

    def _directions(self, dl: Array, changes: Array) -> tuple[Array, Array]:
        """Changes to `_point`, and the weights that tell how much of each another change holds."""
        read, sigma = np.zeros(dl.shape, dtype=bool), spectrum_levels(dl, self.reads)
        for row, last in self.reads.items():
            read[row, 2 : last + 1] = sigma[row, 2 : last + 1] > 0
        sigma = (sigma / np.sqrt(np.arange(dl.shape[1]) + 0.5))[read]
        white = changes[:, read] / sigma
        squares, turn = (part[..., ::-1] for part in np.linalg.eigh(white @ white.T))
        count = min(np.sum(squares > max(_LEAST_SIGNAL**2, 1e-13 * squares[0])), MAX_DIRECTIONS)
        units = (turn[:, :count] / np.sqrt(squares[:count])).T @ white
        scales, places = np.array(list(self.scales.values())), np.flatnonzero(read)
        moving = np.flatnonzero(scales)
        steps, duals = np.zeros((2, count + len(moving), dl.size + len(scales)))
        steps[:count, places], duals[:count, places] = units * sigma, units / sigma
        own = count + np.arange(len(moving)), dl.size + moving
        steps[own], duals[own] = scales[moving], 1 / scales[moving]
        factors = np.array([self._stretch(dl, step) for step in steps])[:, None]
        return steps * factors, duals / factors

    def _stretch(self, dl: Array, step: Array) -> float:
        """The multiple of `step` that is long against the noise, and short enough to be valid."""
        levels, point = spectrum_levels(dl, self.reads).ravel(), self._point(dl)
        relative = np.abs(step[: dl.size][levels > 0] / levels[levels > 0]).max(initial=0)
        longest, centre = _LARGEST_CHANGE / relative if relative else 1.0, self._at(point, dl.shape)
        factor = min(0.5, longest)
        for _ in range(8):
            up, down = (self._at(point + size * step, dl.shape) for size in (factor, -factor))
            bend = abs(up + down - 2 * centre)
            if not np.isfinite(bend):
                factor = longest = factor / 3
            elif _BEND / 4 < bend < 4 * _BEND or (bend < _BEND and factor == longest):
                break
            else:
                factor = min(factor * np.sqrt(_BEND / max(bend, _BEND / 100)), longest)
        return factor


def with_gaussians(
    known: CmbLikelihood | None, black_boxes: Sequence[BlackBox], dl: Array, changes: Array
) -> CmbLikelihood | None:
    """`known`, and the `BlackBox.gaussian` of each of `black_boxes`."""
    # A subclass of Joint draws its parts' mocks together, so it stays whole.
    parts: list[CmbLikelihood | None] = [*known.parts] if type(known) is Joint else [known]
    parts += [other.gaussian(dl, changes) for other in black_boxes]
    found = [part for part in parts if part is not None]
    return Joint(found) if found else None
