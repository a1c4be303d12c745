"""The windows of the scan for features: ranges of k, each at one strength of a ladder."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import make_interp_spline

from cobaya_pps.analysis.deconvolver import Deconvolver
from cobaya_pps.analysis.strength import dof_limits
from cobaya_pps.arrays import Array

_CELLS = 3 * 2**10
_STEPS_PER_WIDTH = 3
_LEAST_RECOVERED = 0.25


@dataclass(frozen=True)
class ScanOptions:
    """The ladder, as degrees of freedom, and the range; by default all that the data constrain."""

    dof: Sequence[float] = (4, 8, 16, 32, 64, 128)
    k_min: float = 0.0
    k_max: float = np.inf


class Windows:
    """Every window of the scan, as a linear filter of the whitened residuals.

    If the residuals are those of a likelihood with further parameters fitted, `marginalised` is its
    whitened Jacobian, and `deconvolver` holds them. Were they free in the filters too, a weak
    smoothing would leave tau unknown, and its error would lift or lower every window at once.

    Attributes
    ----------
    k_min, k_max, dof
        For each window, its range and the degrees of freedom of its strength.
    filters, images
        For each window, a unit vector along the modes, and each mode in the whitened data.
    sigma
        For each window, the dP/P that a filtered value of 1 stands for.
    """

    def __init__(
        self,
        deconvolver: Deconvolver,
        reach: tuple[float, float],
        options: ScanOptions,
        marginalised: Array | None = None,
    ) -> None:
        modes, edges = deconvolver.reference.modes, _cells(deconvolver.k, reach, options)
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
        low, high, rungs, rows = map(np.concatenate, zip(*parts, strict=True))
        sigma = np.linalg.norm(rows, axis=1)
        # Where the error exceeds P itself, a window could only add to the trials.
        kept = sigma <= max(1, sigma.min())
        self.k_min, self.k_max = np.exp(low[kept]), np.exp(high[kept])
        self.dof, self.sigma = rungs[kept], sigma[kept]
        self.filters = (rows[kept] / self.sigma[:, None]).astype(np.float32)
        self._deconvolver = deconvolver
        self._jacobian, images = modes.jacobian, modes.images
        if marginalised is not None:
            sizes = np.sqrt(modes.information)
            sizes[modes.rank :] = np.inf
            self._jacobian, images = marginalised, marginalised @ modes.vectors / sizes
        self.images = images.astype(np.float32)

    def __call__(self, residuals: Array) -> Array:
        return residuals.astype(np.float32) @ self.images @ self.filters.T

    def signals_about(self, window: int) -> Array:
        """Columns that span what P can visibly do to the whitened data, within a width of it."""
        low, high, k = self.k_min[window], self.k_max[window], self._deconvolver.k
        first, last = np.searchsorted(k, [low * low / high, high * high / low])
        near = slice(max(first - 1, 0), last + 1)
        signals = self._jacobian[:, near] * self._deconvolver.doubling[near]
        images, sizes, _ = np.linalg.svd(signals, full_matrices=False)
        return images[:, sizes * np.sqrt(signals.shape[1]) >= min(1, sizes[0])]


def _cells(k: Array, reach: tuple[float, float], options: ScanOptions) -> Array:
    """The edges, in ln k, of the equal cells of which windows are made."""
    low, high = max(k[0], reach[0], options.k_min), min(k[-1], reach[1], options.k_max)
    if low >= high:
        raise ValueError(
            f"There is nothing to scan. The data constrain k = {reach[0]:.2g} to {reach[1]:.2g}, "
            "which the spectrum's nodes, and any `scan.k_min` and `scan.k_max`, must overlap."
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
