"""The sampled parameters of a Cobaya model, and the inputs that users' lambdas make of them."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from cobaya.model import Model
from scipy import sparse
from scipy.optimize import least_squares
from scipy.stats import qmc

from cobaya_pps.arrays import Array, Matrix, apply
from cobaya_pps.bridge import internals
from cobaya_pps.posteriors.parameters import Inputs, Parameters
from cobaya_pps.response.emulator.domain import Coordinates
from cobaya_pps.spectrum.base import Spectrum

_TAIL = 1e-9  # An unbounded prior is taken to end at six sigma.


def prior_box(model: Model) -> Array:
    """Finite ``(low, high)`` for each sampled parameter."""
    box = model.prior.bounds().copy()
    for i in np.flatnonzero(np.isinf(box).any(axis=1)):
        box[i] = np.where(np.isinf(box[i]), model.prior.pdf[i].ppf([_TAIL, 1 - _TAIL]), box[i])
    return box


def drivers(model: Model, inputs: Sequence[str]) -> list[int]:
    """The indices of the sampled parameters on which any of `inputs` depends."""
    wanted = set(inputs)
    dependence = model.parameterization.sampled_input_dependence()
    return [i for i, (name, moved) in enumerate(dependence.items()) if wanted & {name, *moved}]


def input_values(model: Model, inputs: Sequence[str], x: Array) -> Array:
    """The values of `inputs` at the sampled point `x`."""
    values = model.parameterization.to_input(x)
    return np.array([values[name] for name in inputs], dtype=float)


def explore(model: Model, inputs: Sequence[str], box: Array) -> Array:
    """The values of `inputs` at the corners of `box` and at points spread through it."""
    moving = drivers(model, inputs)
    fractions = np.empty((1, 0))
    if moving:
        corners = itertools.islice(itertools.product((0, 1), repeat=len(moving)), 1024)
        fractions = np.vstack([qmc.Sobol(len(moving), rng=0).random_base2(6), list(corners)])
    points = np.tile(box.mean(axis=1), (len(fractions), 1))
    points[:, moving] = (1 - fractions) * box[moving, 0] + fractions * box[moving, 1]
    with np.errstate(all="ignore"):
        values = np.array([input_values(model, inputs, x) for x in points])
    if not (finite := np.isfinite(values).all(axis=1)).any():
        raise ValueError(f"Nowhere in the prior are all of {', '.join(inputs)} finite.")
    return values[finite]


def starting_point(model: Model, inputs: Sequence[str], coordinates: Coordinates) -> Array:
    """Each parameter's `ref`; without one, what makes CAMB's `inputs` most nearly standard."""
    box, prior = prior_box(model), model.prior
    x = np.array([_median(ref) for ref in prior.ref_pdf], float)
    free = [i for i in drivers(model, inputs) if np.isnan(x[i])]
    for i in np.flatnonzero(np.isnan(x)):
        x[i] = prior.pdf[i].median()
    if free:
        (low, high), middle = box[free].T, x[free]

        def distance(fractions: Array) -> Array:
            x[free] = low + fractions * (high - low)
            cosmology = input_values(model, inputs, x)
            offset = coordinates.of(cosmology) - coordinates.standard
            scaled = np.nan_to_num(offset / np.diff(coordinates.limits)[:, 0], posinf=9, neginf=-9)
            return np.append(scaled, 1e-3 * (x[free] - middle) / (high - low))

        first = np.clip((middle - low) / (high - low), 0.01, 0.99)
        distance(least_squares(distance, first, bounds=(0.001, 0.999)).x)
    return np.clip(x, *prior.bounds().T)


def _median(ref: Any) -> Any:
    """SciPy's own takes a tenth of a second for the Gaussians of 500 bins."""
    if isinstance(ref, Real):
        return ref
    return ref.kwds.get("loc", 0) if ref.dist.name == "norm" else ref.median()


class ModelParameters(Parameters):
    """The sampled parameters of `model`, from which the inputs called `inputs` follow.

    Attributes
    ----------
    through_lambdas
        The indices of those that an input reads through a function.
    """

    def __init__(
        self, model: Model, inputs: Inputs, spectrum: Spectrum, coordinates: Coordinates
    ) -> None:
        names, bounds = list(model.parameterization.sampled_params()), model.prior.bounds()
        spread = np.diff(prior_box(model))[:, 0] / 4
        index = {name: i for i, name in enumerate(names)}
        for name, natural in zip(inputs.spectrum, spectrum.spread, strict=True):
            if name in index:
                spread[index[name]] = min(spread[index[name]], natural)
        start = starting_point(model, inputs.cosmology, coordinates)
        scanned = drivers(model, [inputs.spectrum[i] for i in spectrum.scanned])
        super().__init__(
            names,
            start,
            bounds[:, 0],
            bounds[:, 1],
            spread,
            Inputs(*map(len, inputs)),
            [i for i in scanned if np.isfinite(bounds[i]).all()],
            inputs.nuisance,
            {i: pdf for i, pdf in enumerate(model.prior.pdf) if pdf.dist.name != "uniform"},
        )
        flat = list(itertools.chain(*inputs))
        own = [row for row, name in enumerate(flat) if name in index]
        self._sources = np.array([index.get(name, 0) for name in flat], dtype=int)
        entries = np.ones(len(own)), (own, self._sources[own])
        self._direct = sparse.csr_array(entries, (len(flat), len(names)))
        self._gathered = self._direct.T
        self._others = [row for row, name in enumerate(flat) if name not in index]
        self._constants = input_values(model, flat, start)[self._others]
        self._made = [row for row in self._others if drivers(model, [flat[row]])]
        made_names = [flat[row] for row in self._made]
        self.through_lambdas = np.array(drivers(model, made_names), dtype=int)
        self._lambdas = internals.input_functions(model, made_names)
        self._fixed = dict(model.parameterization.to_input(start))
        self._takes_arrays = False
        self._takes_arrays = self._probe()
        # The usual priors are far wider than any range over which the spectra could be linear.
        rates = abs(self.jacobian(start).cosmology.toarray())
        widths = np.array([np.diff(axis.limits).item() / 4 for axis in coordinates.axes])
        with np.errstate(divide="ignore", invalid="ignore"):
            self.spread = np.fmin(spread, np.fmin.reduce(widths[:, None] / rates, initial=np.inf))

    def vjp(self, x: Array, slopes: Inputs) -> Array:
        slope = np.concatenate(slopes, axis=-1)
        result = apply(self._gathered, slope)
        if (by_made := slope[..., self._made]).any():
            result[..., self.through_lambdas] += np.matvec(self._rates(x), by_made)
        return result

    def _values(self, x: Array) -> Array:
        values = x.take(self._sources, axis=-1) if self.names else np.empty(len(self._sources))
        values[..., self._others] = self._constants
        if self._made:
            values[..., self._made] = self._make(x[..., self.through_lambdas])
        return values

    def _jacobian(self, x: Array) -> Matrix:
        if not self._made:
            return self._direct
        columns, rows = np.meshgrid(self.through_lambdas, self._made, indexing="ij")
        entries = self._rates(x).ravel(), (rows.ravel(), columns.ravel())
        return self._direct + sparse.csr_array(entries, self._direct.shape)

    def _make(self, given: Array) -> Array:
        """The lambdas, for a batch of the parameters `through_lambdas`."""
        points = given.reshape(-1, given.shape[-1])
        names = [self.names[i] for i in self.through_lambdas]

        def at(values: Any) -> list[Any]:
            return self._lambdas(self._fixed | dict(zip(names, values, strict=True)))

        made = np.array(at(points.T)).T if self._takes_arrays else np.array([*map(at, points)])
        return made.reshape(*given.shape[:-1], -1)

    def _probe(self) -> bool:
        """Whether the lambdas give for arrays what they give for each number."""
        own = self.through_lambdas
        trial = self.start[own] + np.linspace(-1, 1, 7)[:, None] * self.spread[own]
        trial = np.clip(trial, self.lower[own], self.upper[own])
        with suppress(Exception), np.errstate(all="ignore"):  # They may raise anything for arrays.
            expected, self._takes_arrays = self._make(trial), True
            return np.allclose(self._make(trial), expected, 1e-13, 0, equal_nan=True)
        return False

    def _rates(self, x: Array) -> Array:
        """The derivatives of the lambdas, with a row for each of `through_lambdas`."""
        own = self.through_lambdas
        steps = 1e-7 * self.spread[own]
        steps = np.where(x[..., own] + steps > self.upper[own], -steps, steps)
        values = self._make(
            x[..., None, own] + np.eye(len(own) + 1, len(own)) * steps[..., None, :]
        )
        return (values[..., :-1, :] - values[..., -1:, :]) / steps[..., None]
