"""The posterior near its peak, taken as Gaussian: degrees of freedom, leverages and evidence."""

from functools import cached_property

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular

from cobaya_pps.arrays import Array
from cobaya_pps.posteriors.curvature import Curvature
from cobaya_pps.posteriors.posterior import Posterior


class Laplace:
    """`posterior` about its optimum `x`, with the Fisher matrix there as the data's curvature."""

    def __init__(self, posterior: Posterior, x: Array) -> None:
        self.posterior, self.x = posterior, x
        self.held = posterior.parameters.at_bound(x)

    @cached_property
    def dof(self) -> float:
        """How many parameters the data fit, less what the penalty, priors and bounds take over."""
        return float(np.sum(self._influence**2))

    def free_parameters(self) -> float:
        """How many parameters there are, less what the penalty takes over."""
        inverse = self._inverse_root
        return len(self.x) - float(np.sum(inverse * (inverse @ self._curvature.penalty)))

    def leave_one_out(self) -> tuple[Array, Array]:
        """Indexed by l: how a multipole's chi-squared grows in a fit without it; its leverage.

        Leaving a multipole out is giving its data free parameters of their own, so this holds for
        correlated data too. It is one Newton step from the fit, exact for a linear Gaussian model.
        """
        likelihood, dl = self.posterior.likelihood, self.posterior.spectra(self.x)
        assert likelihood is not None
        assert dl is not None
        growths, largest = np.zeros((2, dl.shape[-1]))
        for ell, units, pulls in likelihood.given(self.posterior.nuisance(self.x)).by_multipole(dl):
            moved = (units @ self._influence).reshape(*pulls.shape, -1)
            leverages, turn = np.linalg.eigh(moved @ moved.mT)
            growth = np.maximum(1 - leverages, 1e-6) ** -2 - 1
            growths[ell] = np.vecdot((pulls[:, None] @ turn)[:, 0] ** 2, growth)
            largest[ell] = leverages[:, -1]
        return growths, largest

    def ln_evidence(self, widths: Array) -> float:
        """ln of the likelihood's integral over the prior, given the `widths` of the flat priors.

        A parameter with a normalised prior of its own has the width 1. A penalty acts on the first
        of the spectrum's parameters, which must be among `x` themselves.
        """
        posterior, flat, ln_prior = self.posterior, np.ones(len(self.x), dtype=bool), 0.0
        if posterior.penalty is not None and posterior.strength > 0:
            rows = posterior.parameters.jacobian(self.x).spectrum
            nodes = rows[: posterior.penalty.size].nonzero()[1]
            flat[nodes] = False
            ln_prior = posterior.penalty.ln_normalisation(posterior.strength, widths[nodes])
        volume = len(self.x) / 2 * np.log(2 * np.pi) - np.log(np.diag(self._root(0))).sum()
        return float(
            ln_prior - np.log(widths[flat]).sum() + volume - posterior.objective(self.x) / 2
        )

    def beyond_bounds(self) -> Array:
        """For each parameter, the part of the Gaussian that lies outside its bounds."""
        parameters, sigma = self.posterior.parameters, np.linalg.norm(self._inverse_root, axis=0)
        ends = np.array([parameters.lower - self.x, self.x - parameters.upper])
        return special.ndtr(ends / sigma).sum(axis=0)

    @cached_property
    def _curvature(self) -> Curvature:
        return self.posterior.derivatives(self.x)[1]

    @cached_property
    def _influence(self) -> Array:
        """A matrix whose product with its transpose maps the whitened data to their fit."""
        root = self._root(1e12 * self.held)
        return np.ascontiguousarray(solve_triangular(root, self._curvature.data.T, lower=True).T)

    @cached_property
    def _inverse_root(self) -> Array:
        return solve_triangular(self._root(0), np.eye(len(self.x)), lower=True)

    def _root(self, stiffness: Array | float) -> Array:
        matrix, spread = self._curvature.matrix, self.posterior.parameters.spread
        ridge = (stiffness + 1e-12) / spread**2 + 1e-15 * np.diag(matrix)
        return np.linalg.cholesky(matrix + np.diag(ridge))
