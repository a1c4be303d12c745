"""The sampled parameters of a Cobaya model, and the inputs that users' lambdas make of them."""

import copy
import itertools
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from cobaya.model import Model
from scipy import sparse
from scipy.optimize import least_squares
from scipy.stats import qmc

from cobaya_pps.arrays import Array, Matrix
from cobaya_pps.posteriors.posterior import Parameters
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
    x = np.array([ref if isinstance(ref, Real) else ref.median() for ref in prior.ref_pdf], float)
    free = [i for i in drivers(model, inputs) if np.isnan(x[i])]
    for i in np.flatnonzero(np.isnan(x)):
        x[i] = prior.pdf[i].median()
    if free:
        (low, high), middle = box[free].T, x[free]

        def distance(fractions: Array) -> Array:
            x[free] = low + fractions * (high - low)
            cosmology = input_values(model, inputs, x)
            offset = (
                np.array(coordinates.of(coordinates.physical(cosmology))) - coordinates.standard
            )
            scaled = np.nan_to_num(offset / np.diff(coordinates.limits)[:, 0], posinf=9, neginf=-9)
            return np.append(scaled, 1e-3 * (x[free] - middle) / (high - low))

        first = np.clip((middle - low) / (high - low), 0.01, 0.99)
        distance(least_squares(distance, first, bounds=(0.001, 0.999)).x)
    return np.clip(x, *prior.bounds().T)


class ModelParameters(Parameters):
    """The sampled parameters of `model`, from which the spectrum's and CAMB's inputs follow.

    The `further` inputs, of tensors and likelihoods, come after CAMB's in a cosmology.
    """

    def __init__(
        self,
        model: Model,
        spectrum_inputs: Sequence[str],
        spectrum: Spectrum,
        camb: Any,
        further: Sequence[str] = (),
    ) -> None:
        names, bounds = list(model.parameterization.sampled_params()), model.prior.bounds()
        inputs = [*spectrum_inputs, *camb.varying, *further]
        spread = np.diff(prior_box(model))[:, 0] / 4
        index = {name: i for i, name in enumerate(names)}
        for name, natural in zip(spectrum_inputs, spectrum.spread, strict=True):
            if name in index:
                spread[index[name]] = min(spread[index[name]], natural)
        start = starting_point(model, camb.varying, camb.coordinates)
        super().__init__(names, start, bounds[:, 0], bounds[:, 1], spread, len(spectrum_inputs))
        scanned = drivers(model, [spectrum_inputs[i] for i in spectrum.scanned])
        self.scanned = [i for i in scanned if np.isfinite(bounds[i]).all()]
        # Only inputs that come from a lambda need Cobaya, and differences. It keeps the values that
        # it is not given, so a copy can be given just those that matter.
        self._constants = input_values(model, inputs, start)
        self._lambdas = copy.copy(model.parameterization)
        own = [row for row, name in enumerate(inputs) if name in index]
        self._rows, self._columns = np.array([own, [index[inputs[row]] for row in own]], dtype=int)
        made = [row for row, name in enumerate(inputs) if name not in index]
        made = [row for row in made if drivers(model, [inputs[row]])]
        self._made, self._made_names = np.array(made, dtype=int), [inputs[row] for row in made]
        self.through_lambdas = np.array(drivers(model, self._made_names), dtype=int)
        self._given = [names[i] for i in self.through_lambdas]
        # The usual priors are far wider than any range over which the spectra could be linear.
        rates = abs(self.split_jacobian(start)[1][: len(camb.varying)].toarray())
        widths = np.array([np.diff(axis.limits).item() / 4 for axis in camb.coordinates.axes])
        with np.errstate(divide="ignore", invalid="ignore"):
            self.spread = np.fmin(spread, np.fmin.reduce(widths[:, None] / rates, initial=np.inf))

    def split(self, x: Array) -> tuple[Array, Array]:
        values = self._constants.copy()
        values[self._rows] = x[self._columns]
        if self._given:
            values[self._made] = self._make(x[self.through_lambdas].tolist())
        return super().split(values)

    def with_adjoint(self, x: Array) -> tuple[Array, Array, Callable[[Array], Array]]:
        def back(slope: Array) -> Array:
            result = np.bincount(self._columns, slope[self._rows], len(x)).astype(float, copy=False)
            if self._given:
                result[self.through_lambdas] += self._rates(x).dot(slope[self._made])
            return result

        return *self.split(x), back

    def split_jacobian(self, x: Array) -> tuple[Matrix, Matrix]:
        columns, rows = np.meshgrid(self.through_lambdas, self._made, indexing="ij")
        values = np.append(np.ones(len(self._rows)), self._rates(x))
        places = np.append(self._rows, rows), np.append(self._columns, columns)
        jacobian = sparse.csr_array((values, places), shape=(len(self._constants), len(x)))
        jacobian.eliminate_zeros()
        return jacobian[: self.n_spectrum], jacobian[self.n_spectrum :]

    def _make(self, given: list[float]) -> list[float]:
        values = self._lambdas.to_input(dict(zip(self._given, given, strict=True)))
        return [values[name] for name in self._made_names]

    def _rates(self, x: Array) -> Array:
        """The derivatives of the lambdas, with a row for each of `through_lambdas`."""
        own = self.through_lambdas
        steps = 1e-7 * self.spread[own]
        steps[x[own] + steps > self.upper[own]] *= -1
        points = (x[own] + np.eye(len(own) + 1, len(own)) * steps).tolist()
        values = np.array([self._make(point) for point in points])
        return (values[:-1] - values[-1]) / steps[:, None]
