"""A likelihood of which only the value can be had, and its Gaussian approximation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cobaya_pps.arrays import Array, spectrum_levels
from cobaya_pps.differences import quadratic
from cobaya_pps.likelihoods.bands import NO_SPECTRUM, Bands
from cobaya_pps.likelihoods.base import CmbLikelihood, Joint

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
    slots, scales
        For each nuisance parameter, its place in the last row of ``dl``, and a modest change in it.
    noise
        The change in `function` that may be numerical.
    slope
        The derivatives of `function` by its two arguments, if they are known.
    """

    name: str
    function: Callable[[Array, Array], float]
    reads: Mapping[int, int]
    slots: Sequence[int] = ()
    scales: Sequence[float] = ()
    noise: float = 3e-3
    slope: Callable[[Array, Array], tuple[Array, Array]] | None = None

    def chi2(self, dl: Array) -> float:
        return self.function(dl, dl[-1, list(self.slots)])

    def with_slope(self, dl: Array) -> tuple[float, Array]:
        """`chi2` and its gradient, from `slope`."""
        assert self.slope
        gradient, by_nuisance = self.slope(dl, dl[-1, list(self.slots)])
        gradient[-1, list(self.slots)] += by_nuisance
        return self.chi2(dl), gradient

    def gaussian(self, dl: Array, changes: Array) -> Bands | None:
        """The quadratic that matches it about `dl`, within the span of the batch `changes`.

        Those are ranked by their size against cosmic variance, which no likelihood can beat, and
        it is differenced along the leading `MAX_DIRECTIONS` and along each nuisance parameter.
        """
        (steps, duals), centre = self._directions(dl, changes), self.chi2(dl)

        def at(amounts: Array) -> float:
            used = np.flatnonzero(amounts)
            return self.chi2(dl + np.tensordot(amounts[used], steps[used], 1))

        slope, hessian = quadratic(at, len(steps))
        sizes, axes = np.linalg.eigh(hessian / 2)
        pulls = slope @ axes / 2
        # A slope with no curvature to speak of must not pass for a far outlier.
        sizes = np.maximum(np.abs(sizes), np.minimum(_FAINT, (pulls / 3) ** 2))
        if not (kept := sizes > 1e-6).any():
            return None
        roots = np.sqrt(sizes[kept])
        weights = np.tensordot((axes[:, kept] * roots).T, duals, 1)
        windows = {row: weights[:, row, : last + 1] for row, last in self.reads.items()}
        if self.slots:
            windows[-1] = weights[:, -1, : max(self.slots) + 1]
        data = np.tensordot(weights, dl, 2) - pulls[kept] / roots
        nowhere = np.full(len(data), NO_SPECTRUM)
        # The quadratic may promise a fall that the likelihood does not have, which is no misfit.
        moves = (axes[:, kept] * -pulls[kept] / sizes[kept]).T
        falls = np.array([max(centre - at(move * part) for part in _TRIED) for move in moves])
        surplus = np.maximum(pulls[kept] ** 2 / sizes[kept] - np.maximum(falls, 0), 0).sum()
        return Bands(windows, data, np.ones(len(data)), nowhere, nowhere, surplus=surplus)

    def differenced(self, dl: Array, changes: Array) -> Callable[[Array], tuple[float, Array]]:
        """A function that gives `chi2`, and its gradient along the directions of `gaussian`."""
        read = np.s_[..., : max([*self.reads.values(), *self.slots]) + 1]
        steps, duals = (part[read] for part in self._directions(dl, changes))
        steps, duals = steps * _SHORT, duals / _SHORT

        def both(other: Array) -> tuple[float, Array]:
            value, gradient = self.chi2(other[read]), np.zeros(other.shape)
            rises = np.array([self.chi2(moved) for moved in other[read] + steps]) - value
            gradient[read] = np.tensordot(np.where(np.isfinite(rises), rises, 0), duals, 1)
            return value, gradient

        return both

    def _directions(self, dl: Array, changes: Array) -> tuple[Array, Array]:
        """Changes to `dl`, and the weights that tell how much of each another change holds."""
        read, sigma = np.zeros(dl.shape, dtype=bool), spectrum_levels(dl, self.reads)
        for row, last in self.reads.items():
            read[row, 2 : last + 1] = sigma[row, 2 : last + 1] > 0
        sigma = (sigma / np.sqrt(np.arange(dl.shape[1]) + 0.5))[read]
        white = changes[:, read] / sigma
        squares, turn = (part[..., ::-1] for part in np.linalg.eigh(white @ white.T))
        count = min(np.sum(squares > max(_LEAST_SIGNAL**2, 1e-13 * squares[0])), MAX_DIRECTIONS)
        units = (turn[:, :count] / np.sqrt(squares[:count])).T @ white
        moving = [pair for pair in zip(self.slots, self.scales, strict=True) if pair[1]]
        steps, duals = np.zeros((2, count + len(moving), *dl.shape))
        steps[:count, read], duals[:count, read] = units * sigma, units / sigma
        for i, (slot, scale) in enumerate(moving, start=count):
            steps[i, -1, slot], duals[i, -1, slot] = scale, 1 / scale
        centre = self.chi2(dl)
        for step, dual in zip(steps, duals, strict=True):
            factor = self._stretch(dl, step, centre)
            step *= factor
            dual /= factor
        return steps, duals

    def _stretch(self, dl: Array, step: Array, centre: float) -> float:
        """The multiple of `step` that is long against the noise, and short enough to be valid."""
        levels = spectrum_levels(dl, self.reads)
        relative = np.abs(step[levels > 0] / levels[levels > 0]).max(initial=0)
        longest = _LARGEST_CHANGE / relative if relative else 1.0
        factor = min(0.5, longest)
        for _ in range(8):
            bend = abs(self.chi2(dl + factor * step) + self.chi2(dl - factor * step) - 2 * centre)
            if not np.isfinite(bend):
                factor = longest = factor / 3
            elif _BEND / 4 < bend < 4 * _BEND or (bend < _BEND and factor == longest):
                break
            else:
                factor = min(factor * np.sqrt(_BEND / max(bend, _BEND / 100)), longest)
        return factor


def with_gaussians(
    known: CmbLikelihood | None, opaque: Sequence[BlackBox], dl: Array, changes: Array
) -> CmbLikelihood | None:
    """`known`, and the `BlackBox.gaussian` of each of `opaque`."""
    # A subclass of Joint draws its parts' mocks together, so it stays whole.
    parts: list[CmbLikelihood | None] = [*known.parts] if type(known) is Joint else [known]
    parts += [other.gaussian(dl, changes) for other in opaque]
    found = [part for part in parts if part is not None]
    return Joint(found) if found else None
