"""The search for features over all positions, widths and strengths.

For each sky the null's amplitude and tilt are fitted again. What is left is made nearly normal,
multipole by multipole, and deconvolved at each strength of a fixed ladder, as one Newton step from
the null. A window's statistic is the mean of that estimate of dP/P over a range of ln k, in
standard deviations of the null's mocks. The scan's statistic is the largest of them in size.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import make_interp_spline

from cobaya_pps.arrays import Array
from cobaya_pps.inference.deconvolver import Deconvolver
from cobaya_pps.inference.mocks import Mocks
from cobaya_pps.inference.null import Null
from cobaya_pps.inference.strength import dof_limits
from cobaya_pps.likelihoods.base import CmbLikelihood

_CELLS = 3 * 2**10
_STEPS_PER_WIDTH = 3
_LEAST_RECOVERED = 0.25
_MOST_CANDIDATES, _LEAST_SIGMA = 10, 2.0


@dataclass(frozen=True)
class ScanOptions:
    """The ladder, as degrees of freedom, and the range; by default all that the data constrain."""

    dof: Sequence[float] = (4, 8, 16, 32, 64, 128)
    k_min: float = 0.0
    k_max: float = np.inf


class Windows:
    """Every window of the scan, as a linear filter of the whitened residuals.

    Attributes
    ----------
    k_min, k_max, dof
        For each window, its range and the degrees of freedom of its strength.
    filters, images
        For each window, a unit vector along the modes, and each mode in the whitened data.
    sigma
        For each window, the dP/P that a filtered value of 1 stands for.
    """

    def __init__(self, deconvolver: Deconvolver, options: ScanOptions) -> None:
        modes, edges = (
            deconvolver.reference.modes,
            _cells(deconvolver.k, ~deconvolver.unseen, options),
        )
        first, last = _spans()
        means, signals = _window_modes(deconvolver, edges, first, last)
        least, most = dof_limits(modes, deconvolver.likelihood.size)
        parts = []
        for dof in np.unique(np.clip(options.dof, min(least + 0.5, most), most)):
            rows = means * modes.gain(modes.strength_for(dof))
            # The other windows are finer than the resolution, or only extrapolate, and would
            # report under their own name what happens elsewhere.
            recovered = np.vecdot(rows, signals)
            kept = recovered >= min(_LEAST_RECOVERED, recovered.max())
            parts.append(
                (edges[first[kept]], edges[last[kept]], np.full(kept.sum(), dof), rows[kept])
            )
        low, high, self.dof, rows = map(np.concatenate, zip(*parts, strict=True))
        self.k_min, self.k_max = np.exp(low), np.exp(high)
        self.sigma = np.linalg.norm(rows, axis=1)
        self.filters = (rows / self.sigma[:, None]).astype(np.float32)
        self.images = modes.images.astype(np.float32)

    def __call__(self, residuals: Array) -> Array:
        return residuals.astype(np.float32) @ self.images @ self.filters.T


class Scan:
    """`windows` about `null`, standardised by mocks that serve no other purpose.

    The data and every further mock are then treated alike, so that their ranks are exact p-values.

    Attributes
    ----------
    scatter
        For each window, the standard deviation of dP/P among the mocks.
    """

    def __init__(self, windows: Windows, null: Null, mocks: Mocks) -> None:
        self.windows, self._null = windows, null
        # Enough that their noise stays below that of counting exceedances among the others.
        calibration = replace(mocks, count=int(np.clip(4 * mocks.count, 500, 20_000)))
        sums, self._count = np.zeros((2, len(windows.dof))), 0
        for values, valid in calibration.run(self._raw, null.likelihood, null.dl, "Standardising"):
            sums += values[valid].sum(axis=0), np.square(values[valid]).sum(axis=0)
            self._count += int(valid.sum())
        self._mean, square = sums / self._count
        self._sd = np.sqrt(square - self._mean**2)
        self.scatter = self._sd * windows.sigma

    def __call__(self, skies: CmbLikelihood, count: int) -> tuple[Array, Array]:
        """Each window's statistic for each sky, and whether the null's fit to it converged."""
        values, converged = self._raw(skies, count)
        values -= self._mean
        values /= self._sd
        return values, converged

    def error(self, sigma: float) -> float:
        """The Monte Carlo error of a statistic, from that of its mean and standard deviation."""
        return float(np.sqrt((1 + sigma**2 / 2) / self._count))

    def candidates(self, sigmas: Array) -> dict[int, float]:
        """The windows that stand out among the `sigmas` of one sky, the strongest first.

        They do not overlap. A strong feature drags the null and rings in its neighbours, so each
        comes with the lesser of its own statistic and what is left of it once the earlier ones
        are accounted for.
        """
        windows, absorbed = self.windows, self._null.absorbed
        directions = windows.filters @ windows.images.T
        directions = directions - directions @ absorbed @ absorbed.T
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        rest, standing = sigmas.astype(float), np.abs(sigmas)
        found: dict[int, float] = {}
        while not found or (standing.max() > _LEAST_SIGMA and len(found) < _MOST_CANDIDATES):
            best = int(np.argmax(standing))
            found[best] = float(np.copysign(standing[best], sigmas[best]))
            overlap = directions @ directions[best] / (directions[best] @ directions[best])
            rest -= overlap * rest[best]
            directions -= np.outer(overlap, directions[best])
            left = np.sign(sigmas) * rest / np.maximum(np.linalg.norm(directions, axis=1), 0.1)
            apart = (windows.k_max <= windows.k_min[best]) | (windows.k_min >= windows.k_max[best])
            standing = np.minimum(standing, left) * apart
        return found

    def _raw(self, skies: CmbLikelihood, count: int) -> tuple[Array, Array]:
        params, converged = self._null.refit(skies, count, released=True)
        residuals = skies.residuals(self._null.spectra(params), self._null.dl)
        return self.windows(residuals), converged


def _cells(k: Array, seen: Array, options: ScanOptions) -> Array:
    """The edges, in ln k, of the equal cells of which windows are made."""
    covered = k[seen] if seen.sum() > 1 else k
    low, high = max(covered[0], options.k_min), min(covered[-1], options.k_max)
    if low >= high:
        raise ValueError(
            f"`scan.k_min` and `scan.k_max` leave nothing of the range that the data constrain, "
            f"{covered[0]:.3g} to {covered[-1]:.3g}."
        )
    return np.linspace(np.log(low), np.log(high), _CELLS + 1)


def _spans() -> tuple[Array, Array]:
    """The first and last edge of each window, from half the range down in octaves."""
    lengths = _CELLS >> np.arange(1, 11)
    starts = [np.arange(0, _CELLS - length + 1, length // _STEPS_PER_WIDTH) for length in lengths]
    first = np.concatenate(starts)
    return first, first + np.repeat(lengths, list(map(len, starts)))


def _window_modes(
    deconvolver: Deconvolver, edges: Array, first: Array, last: Array
) -> tuple[Array, Array]:
    """For each window, the mean dP/P of each mode, and the signal in each mode of dP/P = 1 there.

    A window finer than the nodes is given less signal, as the basis cannot hold it.
    """
    modes, ln_k = deconvolver.reference.modes, np.log(deconvolver.k)
    curve = deconvolver.spectrum.curve.matrix((edges[1:] + edges[:-1]) / 2)
    sums = _running(curve @ modes.vectors / (curve @ deconvolver.doubling)[:, None])
    means = (sums[last] - sums[first]) / (last - first)[:, None]
    borders = np.concatenate([ln_k[:1], (ln_k[1:] + ln_k[:-1]) / 2, ln_k[-1:]])
    sums = make_interp_spline(borders, _running((modes.duals * deconvolver.doubling).T), k=1)(edges)
    counts = np.interp(edges, ln_k, np.arange(len(ln_k)))
    return means, (sums[last] - sums[first]) * np.minimum(counts[last] - counts[first], 1)[:, None]


def _running(rows: Array) -> Array:
    return np.cumsum(np.pad(rows, ((1, 0), (0, 0))), axis=0)
