"""A posterior expanded about a point, so that its value and gradient are two matrix products.

The change d in ``dl`` is linear in the coefficients of exp(-2 tau) P(k), with lensing linearised.
It is a polynomial in the cosmology, and in any modes of P(k) that change the lensing potential too
much to be linear. Chi-squared changes by g'd + |W d|^2, in which the directions that the data do
not measure are dropped. Likelihoods that are not Gaussian keep their own form on the few multipoles
that need it. What it gives must be corrected with the full posterior.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import sparse

from cobaya_pps.arrays import BB, EE, PP, TT, Array
from cobaya_pps.likelihoods.bands import Bands
from cobaya_pps.likelihoods.base import CmbLikelihood, Joint, added, leaves
from cobaya_pps.likelihoods.black_box import BlackBox
from cobaya_pps.posteriors.monomials import Monomials
from cobaya_pps.posteriors.parameters import Inputs
from cobaya_pps.posteriors.posterior import Posterior
from cobaya_pps.posteriors.terms import Term

# The multipoles above which a likelihood may be Gaussian over the posterior, and is taken to be.
_FIRST_GAUSSIAN, _LAST_SKEWED = 30, 100
_UNMEASURED = 3e-3  # The chi-squared of a typical change along a direction that is dropped.
_NIL = 1e-12  # Smaller entries give subnormal products, which are many times slower.
_QUADRATIC_ENOUGH = 0.1  # The scatter in chi-squared about a quadratic that stands in for a term.
_TRIALS = 24  # The points at which that is measured.
_FEW, _WIDER = 100, 1.3  # So few points miss the tails, and the cosmology's range is widened.
# Further degrees for those modes, and for tau, which moves the bump of low-l polarisation.
_FURTHER = 3
_LENSING_MODES, _LINEAR_LENSING = 2, 0.03  # The most, and the relative change that needs one.
_MOST_MONOMIALS, _MOST_ENTRIES = 400, 3e7  # Beyond these it would cost more than it saves.


def is_affordable(posterior: Posterior, degree: int) -> bool:
    """Whether an `Expansion` of this degree is."""
    parameters = posterior.parameters
    count = len(parameters.moving(parameters.start, "cosmology", "tensors"))
    count = math.comb(count + _LENSING_MODES * _is_lensed(posterior) + degree, degree)
    size = posterior.likelihood.size if posterior.likelihood else 0
    entries = count * posterior.spectrum.basis.size * (size + 3 * _LAST_SKEWED)
    return count <= _MOST_MONOMIALS and entries <= _MOST_ENTRIES


class Expansion:
    """`posterior` over the region that its valid `points` fill, to `degree` in the cosmology.

    Its response must need no run of CAMB.
    """

    def __init__(self, posterior: Posterior, points: Array, degree: int) -> None:
        parameters, trials = posterior.parameters, points[:: max(len(points) // _TRIALS, 1)]
        centre = points.mean(axis=0)
        self._centre = centre = centre if np.isfinite(posterior.objective(centre)) else points[0]
        self._inputs = parameters.split(centre)
        self._coefficients = posterior.spectrum.coefficients(self._inputs.spectrum)
        self._is_tau = np.isin(posterior.response.kernels.names, ["tau"])
        inputs = parameters.split(points)
        changes = posterior.spectrum.coefficients(inputs.spectrum) * self._damping(inputs)
        changes -= self._coefficients
        self._scales = np.maximum(changes.std(axis=0), 1e-6 * np.abs(self._coefficients).mean())
        changes /= self._scales
        self._to_modes = _lensing_modes(posterior, centre, changes, self._scales)
        self._amounts = changes @ self._to_modes
        self._modes = np.linalg.lstsq(self._amounts, changes)[0]
        self._nuisance_scales = inputs.nuisance.std(axis=0) + 1e-12
        self._outer, is_tau_first = _outer(posterior, centre)
        count = len(self._outer) + len(self._modes)
        steep = [0] * is_tau_first, range(len(self._outer), count)
        self._monomials = Monomials(count, degree, [(own, degree + _FURTHER) for own in steep])
        shifts = (points - centre)[:, self._outer]
        ridge = np.diag((1e-6 * parameters.spread[self._outer]) ** 2)
        self._root = np.linalg.cholesky(shifts.T @ shifts / len(shifts) + ridge)
        self._whitener = np.linalg.inv(self._root)

        self._quadratic = _Quadratic([*posterior.priors, *posterior.terms], centre, trials)
        self._posterior = replace(posterior, priors=(), terms=self._quadratic.rest)
        self._data = data = _Data(posterior, centre, trials)
        linear, white, exact = np.split(self._interpolated(points), [1, 1 + data.size], axis=1)
        white = _measured(white)
        self._rank = white.shape[1]
        self._matrix = np.hstack([linear, white, exact]).astype(np.float32)
        self._matrix[np.abs(self._matrix) < _NIL] = 0
        self._transposed = np.ascontiguousarray(self._matrix.T)

    def with_gradient(self, x: Array) -> tuple[Array, Array]:
        """As `Posterior.with_gradient`, up to a constant, for the rows of `x`."""
        return self._posterior.with_gradient(x, self._of_data)

    def variables(self, x: Array) -> Array:
        """Those of the polynomial, for each row."""
        inputs = self._posterior.parameters.split(x)
        coefficients = self._posterior.spectrum.coefficients(inputs.spectrum)
        return self._standardised(x, coefficients * self._damping(inputs))[0]

    def _damping(self, inputs: Inputs) -> Array:
        """exp(-2 tau) over that at the centre. The data fix it times P, far better than either."""
        return np.exp(-2 * (inputs.cosmology - self._inputs.cosmology) @ self._is_tau)[..., None]

    def _standardised(self, x: Array, coefficients: Array) -> tuple[Array, Array]:
        """The polynomial's variables; and 1 followed by the change in each coefficient."""
        changes = np.ones((len(x), 1 + len(self._scales)), dtype=np.float32)
        changes[:, 1:] = (coefficients - self._coefficients) / self._scales
        outer = (x - self._centre)[:, self._outer] @ self._whitener.T
        return np.hstack([outer, changes[:, 1:] @ self._to_modes]), changes

    def _of_data(
        self, x: Array, inputs: Inputs, coefficients: Array
    ) -> tuple[Array, Array, Inputs, Array]:
        variables, changes = self._standardised(
            x, coefficients * (damping := self._damping(inputs))
        )
        terms = self._monomials(variables)
        single = terms.astype(np.float32)
        products = (single[:, :, None] * changes[:, None]).reshape(len(x), -1)
        nuisance = (inputs.nuisance - self._inputs.nuisance) / self._nuisance_scales
        outputs = np.hstack([products, nuisance.astype(np.float32)]) @ self._matrix

        white, exact = outputs[:, 1 : 1 + self._rank], outputs[:, 1 + self._rank :]
        total, by_exact, by_nuisance = self._data.exact(exact, inputs.nuisance)
        of_terms, by_x = self._quadratic.with_gradient(x)
        total = total + of_terms + outputs[:, 0] + np.vecdot(white, white)
        outputs[:, 0], white[:], exact[:] = 1, 2 * white, by_exact
        slope = outputs @ self._transposed

        by_products = slope[:, : products.shape[1]].reshape(*single.shape, -1)
        by_variables = self._monomials.vjp(terms, np.matvec(by_products, changes))
        by_x[:, self._outer] += by_variables[:, : len(self._outer)] @ self._whitener
        by_changes = np.vecmat(single, by_products)[:, 1:]
        by_changes += by_variables[:, len(self._outer) :] @ self._to_modes.T
        slopes = Inputs(*map(np.zeros_like, inputs))
        slopes.nuisance[:] = by_nuisance + slope[:, products.shape[1] :] / self._nuisance_scales
        by_coefficients = by_changes * (damping / self._scales)
        slopes.cosmology[:, self._is_tau] = -2 * np.vecdot(by_coefficients, coefficients)[:, None]
        return total, by_coefficients, slopes, by_x

    def _interpolated(self, points: Array) -> Array:
        """`_Data.project` for each product of a monomial and a change; then for the nuisance."""
        parameters, outer, data = self._posterior.parameters, self._outer, self._data
        # The points themselves may be too few, or too alike, to fix a polynomial.
        rng, count = np.random.default_rng(0), 5 * self._monomials.size
        normals = rng.standard_normal((count, len(outer))) * (_WIDER if len(points) < _FEW else 1)
        wide = np.clip(
            self._centre[outer] + normals @ self._root.T,
            parameters.lower[outer],
            parameters.upper[outer],
        )
        wide = np.vstack([points[:, outer], wide])
        amounts = np.vstack([self._amounts, rng.choice(self._amounts, count)])
        candidates = np.hstack([(wide - self._centre[outer]) @ self._whitener.T, amounts])
        # The polynomial holds all of a change along the modes.
        changes = sparse.csr_array(
            (np.eye(len(self._scales)) - self._to_modes @ self._modes) * self._scales
        )
        chosen, rows = self._monomials.nodes(candidates), []
        for values, amount in zip(wide[chosen], amounts[chosen], strict=True):
            x, coefficients = (
                self._centre.copy(),
                self._coefficients + amount @ self._modes * self._scales,
            )
            x[outer] = values
            inputs = parameters.split(x)
            kernel = self._posterior.response.at(inputs.cosmology, inputs.tensors)
            coefficients = coefficients / (damping := self._damping(inputs))
            kernel = kernel.linearised(coefficients)
            offset = kernel.spectra(coefficients) - data.dl
            rows.append(
                np.vstack([data.project(offset[None]), data.project(kernel.jvp(changes)) / damping])
            )
        fitted = np.tensordot(np.linalg.pinv(self._monomials(candidates[chosen])), rows, 1)
        rates = np.diag(self._nuisance_scales)
        of_nuisance = [data.project(0 * data.dl[None], rate[None]) for rate in rates]
        return np.vstack([fitted.reshape(-1, fitted.shape[-1]), *of_nuisance])


class _Data:
    """The CMB data about `centre`: a Gaussian part of this `size`, and an exact part."""

    def __init__(self, posterior: Posterior, centre: Array, trials: Array) -> None:
        self._parameters, values = posterior.parameters, posterior.nuisance(centre)
        dl = posterior.spectra(centre)
        assert dl is not None
        self.dl, self._slope, read = dl, np.zeros(dl.shape), np.zeros(dl.shape, dtype=bool)
        skies = cache(lambda: np.array([posterior.spectra(x) for x in trials]))
        self._gaussian, boxes = _sorted_boxes(posterior, centre, trials, skies)
        skewed = []
        for part in self._gaussian:
            self._slope += part.gradient(dl)
        for part in leaves(posterior.likelihood and posterior.likelihood.given(values)):
            is_low = part.ell <= _last_skewed(part, dl, skies)
            self._slope += part.gradient(dl)
            if is_low.any():
                skewed.append(low := part.marginal(part.ell[~is_low]))
                self._slope -= low.gradient(dl)
                read[: low.n_spectra, : low.lmax + 1] = True
            if not (is_low.any() and is_low.all()):
                self._gaussian.append(part.marginal(part.ell[is_low]))
        for box in boxes:
            for row, last in box.reads.items():
                read[row, : last + 1] = True
        self._pulls = added(part.nuisance_gradient(dl) for part in self._gaussian)
        self.size = sum(part.size for part in self._gaussian)
        rows, ell = np.nonzero(read)
        self._read, self._head = (..., rows, ell), dl[:, : ell.max(initial=0) + 1]
        # Where a power is tiny, a polynomial's error must not make it negative and so invalid.
        self._least = np.where(np.isin(rows, (TT, EE, BB, PP)), -0.999 * dl[self._read], -np.inf)
        self._exact = replace(
            posterior, likelihood=Joint(skewed) if skewed else None, black_boxes=boxes
        )

    def project(self, changes: Array, rates: Array | None = None) -> Array:
        """For each change in ``dl`` and the nuisance: g'd, W d, and what the exact part reads."""
        named = {} if rates is None else self._parameters.named(rates)
        linear = np.tensordot(changes, self._slope, 2)
        linear += sum(named.get(name, 0) * pull for name, pull in self._pulls.items())
        white = [part.whiten_with(self.dl, changes, named) for part in self._gaussian]
        return np.column_stack([linear, *white, changes[self._read]])

    def exact(self, changes: Array, nuisance: Array) -> tuple[Array | float, ...]:
        """The exact part's chi-squared, and its derivatives by both arguments."""
        if not changes.size:
            return 0.0, 0.0, 0.0
        dl = np.repeat(self._head[None], len(changes), axis=0)
        dl[self._read] += np.maximum(changes, self._least)
        chi2, by_dl, by_nuisance = self._exact.chi2_with_gradient(dl, nuisance)
        return chi2, by_dl[self._read] * (changes >= self._least), by_nuisance


class _Quadratic:
    """The sum of those `terms` that are quadratic over `trials`; and the `rest` of them."""

    def __init__(self, terms: Sequence[Term], centre: Array, trials: Array) -> None:
        self.rest: list[Term] = []
        slope, curvature = np.zeros(len(centre)), np.zeros((len(centre), len(centre)))
        for term in terms:
            own, (gradient, half) = list(term.indices), term.derivatives(centre)
            shifts = (trials - centre)[:, own]
            if _agree(term.chi2(trials), np.vecdot(shifts @ half + gradient, shifts)):
                slope[own] += gradient
                curvature[np.ix_(own, own)] += half
            else:
                self.rest.append(term)
        self._used = used = np.flatnonzero(slope.astype(bool) | curvature.any(axis=0))
        self._centre, self._slope = centre[used], slope[used]
        self._curvature = curvature[np.ix_(used, used)]

    def with_gradient(self, x: Array) -> tuple[Array, Array]:
        shifts, gradient = x[:, self._used] - self._centre, np.zeros(x.shape)
        bend = shifts @ self._curvature
        gradient[:, self._used] = self._slope + 2 * bend
        return np.vecdot(shifts, self._slope + bend), gradient


def _is_lensed(posterior: Posterior) -> bool:
    return bool(posterior.response.effects and posterior.response.effects.lensing)


def _outer(posterior: Posterior, centre: Array) -> tuple[Array, bool]:
    """The parameters of the cosmology and the tensors, and whether the first is that of tau."""
    outer = posterior.parameters.moving(centre, "cosmology", "tensors")
    rows = np.flatnonzero(np.isin(posterior.response.kernels.names, ("tau", "zrei")))
    is_tau = np.isin(outer, posterior.parameters.jacobian(centre).cosmology[rows].indices)
    return outer[np.argsort(~is_tau, kind="stable")], bool(is_tau.any())


def _lensing_modes(posterior: Posterior, centre: Array, changes: Array, scales: Array) -> Array:
    """Columns that take `changes` to the large principal components of the potential's change."""
    if not _is_lensed(posterior):
        return np.empty((len(scales), 0))
    inputs = posterior.parameters.split(centre)
    coefficients = posterior.spectrum.coefficients(inputs.spectrum)
    kernel = posterior.response.at(inputs.cosmology, inputs.tensors).linearised(coefficients)
    some = np.s_[..., PP, 2::20]
    relative = (
        kernel.jvp(sparse.diags_array(scales, format="csr"))[some]
        / kernel.spectra(coefficients)[some]
    )
    _, sizes, axes = np.linalg.svd(changes @ relative / np.sqrt(len(changes)), full_matrices=False)
    count = min(np.sum(sizes > _LINEAR_LENSING * np.sqrt(relative.shape[1])), _LENSING_MODES)
    return relative @ axes[:count].T / sizes[:count]


def _last_skewed(part: CmbLikelihood, dl: Array, skies: Callable[[], Array]) -> int:
    """The multipole up to which `part` keeps its own form, for spectra like `skies`."""
    if isinstance(part, Bands):
        return -1
    if part.is_within(
        outside := part.ell[(part.ell <= _FIRST_GAUSSIAN) | (part.ell > _LAST_SKEWED)]
    ):
        return _FIRST_GAUSSIAN
    between, changes = part.marginal(outside), skies() - dl
    white = between.whiten(dl, changes)
    quadratic = np.tensordot(changes, between.gradient(dl), 2) + np.vecdot(white, white)
    return _FIRST_GAUSSIAN if _agree(between.chi2(skies()), quadratic) else _LAST_SKEWED


def _sorted_boxes(
    posterior: Posterior, centre: Array, trials: Array, skies: Callable[[], Array]
) -> tuple[list[CmbLikelihood], list[BlackBox]]:
    """A Gaussian for each black box that has no slope and is one; and the rest, with slopes."""
    gaussians: list[CmbLikelihood] = []
    boxes = [box for box in posterior.black_boxes if box.slope]
    if unknown := [
        box.given(posterior.nuisance(centre)) for box in posterior.black_boxes if not box.slope
    ]:
        dl, changes, _ = posterior.linearised(centre)
        changes = changes * posterior.parameters.spread[:, None, None]
        values = posterior.nuisance(trials)
        for box in unknown:
            bands = box.gaussian(dl, changes)
            if bands and _agree(box.given(values).chi2(skies()), bands.given(values).chi2(skies())):
                gaussians.append(bands)
            else:
                boxes.append(box.differenced(dl, changes))
    return gaussians, boxes


def _agree(true: Array, approximate: Array) -> bool:
    errors = true - approximate
    return bool(np.isfinite(errors).all() and errors.std() < _QUADRATIC_ENOUGH)


def _measured(white: Array) -> Array:
    """A matrix with fewer columns, whose products with a row vector have nearly the same length."""
    is_wide = white.shape[1] > len(white)
    squares, axes = np.linalg.eigh(white @ white.T if is_wide else white.T @ white)
    kept = squares > _UNMEASURED
    return axes[:, kept] * np.sqrt(squares[kept]) if is_wide else white @ axes[:, kept]
