"""The penalised fit of many skies at once, at a fixed cosmology.

Skies drawn from one model share nearly one curvature, so their Newton steps are a few matrix
products for the whole batch. Where it differs from sky to sky, as at the lowest multipoles, each
sky corrects it from its own gradients (BFGS) and shortens any step that does not gain. A sky that
these steps do not settle, or that reaches a bound, goes on to `minimise`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
from scipy import sparse

from cobaya_pps.arrays import Array, apply
from cobaya_pps.inference.modes import Modes
from cobaya_pps.inference.newton import minimise
from cobaya_pps.likelihoods.base import CmbLikelihood
from cobaya_pps.posteriors.posterior import Posterior
from cobaya_pps.spectrum.penalty import Penalty

_MOST_STEPS = 300
_MOST_CUTS = 25
_MEMORY = 30
# Bounds act here as a soft wall, which brings a sky close enough for `minimise` to end quickly.
_WALL = 0.3


@dataclass(frozen=True)
class Fits:
    """For each sky, the parameters, the chi-squared of its data, and whether the fit converged."""

    y: Array
    chi2: Array
    converged: Array

    def put(self, rows: Array | list[int], other: "Fits") -> None:
        """Overwrite the skies numbered `rows` with `other`."""
        self.y[rows], self.chi2[rows], self.converged[rows] = other.y, other.chi2, other.converged


@dataclass
class _Skies:
    """The skies still being fitted. Each array has a row for each.

    Steps and gradients are in units of `scale`, in which the shared curvature is 1.
    """

    index: Array
    likelihood: CmbLikelihood
    weight: Array
    scale: Array
    z: Array
    nodes: Array
    dl: Array
    chi2: Array
    excess: Array

    def select(self, kept: Array) -> "_Skies":
        arrays = {k: v[kept] for k, v in vars(self).items() if k != "likelihood"}
        return _Skies(likelihood=self.likelihood.select(kept), **arrays)

    def objective(self) -> Array:
        wall = _WALL * np.vecdot(self.excess, self.excess)
        return self.chi2 + np.vecdot(self.weight * self.z, self.z) + wall


@dataclass(frozen=True)
class _Stack:
    """As much of a batch as a fit needs, made of separate likelihoods."""

    parts: Sequence[CmbLikelihood]

    def chi2(self, dl: Array) -> Array:
        return np.array([part.chi2(one) for part, one in zip(self.parts, dl, strict=True)])

    def gradient(self, dl: Array) -> Array:
        return np.array([part.gradient(one) for part, one in zip(self.parts, dl, strict=True)])

    def select(self, index: Array | int) -> "_Stack | CmbLikelihood":
        if isinstance(index, int):
            return self.parts[index]
        return _Stack([self.parts[i] for i in np.arange(len(self.parts))[index]])


class BatchFit:
    """Fits of `posterior` to other skies, with its curvature and its response at the point `y`."""

    def __init__(self, posterior: Posterior, y: Array) -> None:
        self.posterior, self.y, spectrum = posterior, y, posterior.spectrum
        penalty = posterior.penalty or Penalty(np.diag(1 / spectrum.spread))
        self.modes = Modes(posterior.whitened_jacobian(y)[1], penalty)
        self._kernel, self._nodes = posterior.response.at(np.empty(0)), spectrum.coefficients(y)

    def __call__(
        self,
        skies: CmbLikelihood,
        strengths: Array,
        start: Array | None = None,
        tolerance: float = 1e-6,
    ) -> Fits:
        """Fit each of `skies` at its own strength, from its row of `start` or else from `y`.

        As in `minimise`, a fit ends once a step would lower its objective by under `tolerance`.
        """
        with np.errstate(all="ignore"):  # A step too far gives a NaN, and is cut back.
            fits = self._descend(skies, strengths, start, tolerance)
        parameters = self.posterior.parameters
        inside = ((parameters.lower <= fits.y) & (fits.y <= parameters.upper)).all(axis=1)
        inside &= (apply(self.posterior.spectrum.positivity(), fits.y) > 0).all(axis=1)
        for i in np.flatnonzero(~(fits.converged & inside)).tolist():
            fits.put([i], self.finish(skies.select(i), strengths[i], fits.y[i], tolerance))
        return fits

    def each(self, likelihoods: Sequence[CmbLikelihood], strength: float, start: Array) -> Fits:
        """Fit likelihoods that differ in more than their data, such as the folds of one."""
        stack = cast(CmbLikelihood, _Stack(likelihoods))
        return self(stack, np.full(len(likelihoods), strength), start)

    def finish(self, sky: CmbLikelihood, strength: float, y: Array, tolerance: float) -> Fits:
        """Fit one sky with its own curvature and within the bounds, from `y` if that is valid."""
        posterior = replace(self.posterior, likelihood=sky, strength=strength)
        start = np.clip(y, posterior.parameters.lower, posterior.parameters.upper)
        near = bool(np.isfinite(posterior.objective(start)))
        best = minimise(posterior, max(tolerance, 1e-8), start=start if near else self.y, near=near)
        chi2 = sky.chi2(self.spectra(best.x))
        return Fits(best.x[None], np.array([chi2]), np.array([best.converged]))

    def spectra(self, y: Array) -> Array:
        """``dl`` for a batch of parameters."""
        return self._kernel.spectra(self.posterior.spectrum.coefficients(y))

    @cached_property
    def _vectors(self) -> Array:
        """T. A linear model never leaves the modes that the data see."""
        if self.posterior.spectrum.linear:
            return self.modes.vectors
        return np.hstack([self.modes.vectors, self.modes.hidden])

    @cached_property
    def _response(self) -> Array:
        """The change in the flattened ``dl`` for each node, or if linear for each mode."""
        spectrum = self.posterior.spectrum
        each_node = sparse.eye_array(len(self._nodes), format="csr")
        changes = spectrum.coefficients(self._vectors.T) if spectrum.linear else each_node
        return self._kernel.linearised(self._nodes).jvp(changes).reshape(changes.shape[0], -1)

    @cached_property
    def _single(self) -> Array:
        """It multiplies only steps and residuals, where 7 digits do, in half the time."""
        return self._response.astype(np.float32)

    def _descend(
        self, skies: CmbLikelihood, strengths: Array, start: Array | None, tolerance: float
    ) -> Fits:
        response = self._single if tolerance >= 1e-7 else self._response
        now = self._begin(skies, strengths, self.y[None] if start is None else start)
        z, chi2, converged = now.z.copy(), now.chi2.copy(), np.zeros(len(strengths), dtype=bool)
        pairs: list[tuple[Array, Array, Array]] = []
        gradient = self._gradient(now, response)
        moving = np.isfinite(now.chi2)
        for _ in range(_MOST_STEPS):
            step = -_solve(gradient, pairs)
            promise = -np.vecdot(gradient, step)
            settled = np.maximum(promise, np.vecdot(gradient, gradient)) < tolerance
            z[now.index], chi2[now.index], converged[now.index] = now.z, now.chi2, settled
            if not (moving := moving & ~settled).any():
                break
            if not moving.all():
                now, gradient = now.select(moving), gradient[moving]
                step, promise = step[moving], promise[moving]
                pairs = [(s[moving], change[moving], rho[moving]) for s, change, rho in pairs]
            now, moving = self._advance(now, step, promise, response)
            previous, gradient = gradient, self._gradient(now, response)
            bend = np.vecdot(step, change := gradient - previous)
            convex = bend > 1e-3 * np.vecdot(step, step)
            pairs = [*pairs[1 - _MEMORY :], (step, change, np.where(convex, 1 / bend, 0)[:, None])]
        return Fits(z @ self._vectors.T, chi2, converged & np.isfinite(chi2))

    def _begin(self, skies: CmbLikelihood, strengths: Array, start: Array) -> _Skies:
        modes, count = self.modes, len(strengths)
        z = modes.coordinates(start, complete=not self.posterior.spectrum.linear)
        dl = self.spectra(start)
        z, dl, nodes, excess = (np.repeat(x, count // len(x), 0) for x in (z, dl, *self._at(z)))
        extra = (0, z.shape[1] - len(modes.information))
        weight = 2 * strengths[:, None] * np.pad(modes.penalised, extra, constant_values=1)
        scale = (np.pad(modes.information, extra) + weight) ** -0.5
        return _Skies(np.arange(count), skies, weight, scale, z, nodes, dl, skies.chi2(dl), excess)

    def _at(self, z: Array) -> tuple[Array, Array]:
        """What `_response` multiplies, and how far each parameter lies beyond its bounds."""
        spectrum, parameters = self.posterior.spectrum, self.posterior.parameters
        if spectrum.linear:
            return z, np.empty((len(z), 0))
        y = z @ self._vectors.T
        return spectrum.coefficients(y), y - np.clip(y, parameters.lower, parameters.upper)

    def _gradient(self, now: _Skies, response: Array) -> Array:
        """Half the gradient of the objective."""
        spectrum = self.posterior.spectrum
        slope = now.likelihood.gradient(now.dl).reshape(len(now.dl), -1)
        slope = slope.astype(response.dtype, copy=False) @ response.T
        if not spectrum.linear:
            by_y = spectrum.vjp(now.z @ self._vectors.T, slope, now.nodes) + 2 * _WALL * now.excess
            slope = by_y @ self._vectors
        return ((slope / 2 + now.weight * now.z) * now.scale).astype(response.dtype, copy=False)

    def _advance(
        self, now: _Skies, step: Array, promise: Array, response: Array
    ) -> tuple[_Skies, Array]:
        """Take `step`, cut back in place until it gains. Also say which skies did gain."""

        def moved(skies: _Skies, by: Array) -> _Skies:
            z = skies.z + by * skies.scale
            nodes, excess = self._at(z)
            change = (nodes - skies.nodes).astype(response.dtype, copy=False) @ response
            dl = skies.dl + change.reshape(skies.dl.shape)
            chi2 = skies.likelihood.chi2(dl)
            return replace(skies, z=z, nodes=nodes, dl=dl, chi2=chi2, excess=excess)

        after, before = moved(now, step), now.objective()
        gained = after.objective() < before - 0.1 * promise
        for cut in range(1, _MOST_CUTS + 1):
            if not (rows := np.flatnonzero(~gained)).size:
                break
            step[rows] *= 0.4 if cut < _MOST_CUTS else 0
            again = moved(now.select(rows), step[rows])
            for name in ("z", "nodes", "dl", "chi2", "excess"):
                getattr(after, name)[rows] = getattr(again, name)
            gained[rows] = again.objective() < before[rows] - 0.1 * 0.4**cut * promise[rows]
        return after, gained


def _solve(gradient: Array, pairs: list[tuple[Array, Array, Array]]) -> Array:
    """Each sky's inverse curvature times its gradient, by the two loops of limited-memory BFGS."""
    result, shares = gradient.copy(), []
    for step, change, rho in reversed(pairs):
        shares.append(rho * np.vecdot(step, result)[:, None])
        result -= shares[-1] * change
    for step, change, rho in pairs:
        result += (shares.pop() - rho * np.vecdot(change, result)[:, None]) * step
    return result
