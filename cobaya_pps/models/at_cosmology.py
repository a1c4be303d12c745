"""A spline or bins at one cosmology, with the sampled parameters held or fitted linearly."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.linalg import lstsq

from cobaya_pps.analysis.deconvolver import Deconvolver, Solution
from cobaya_pps.analysis.windows import ScanOptions, Windows
from cobaya_pps.arrays import Array, dense
from cobaya_pps.inference.modes import Modes
from cobaya_pps.likelihoods.base import CmbLikelihood
from cobaya_pps.likelihoods.black_box import with_gaussians
from cobaya_pps.likelihoods.marginalised import Marginalised
from cobaya_pps.models.camb_run import CambRun
from cobaya_pps.models.fiducial import FiducialModel
from cobaya_pps.models.node_model import NodeModel
from cobaya_pps.response.projection import basis_on_grid
from cobaya_pps.spectrum.base import Spectrum
from cobaya_pps.spectrum.basis import CMB_RANGE
from cobaya_pps.spectrum.resolution import Resolution

_MOST_ROUNDS = 25
_SETTLED = 0.1  # Standard deviations.


@dataclass(frozen=True)
class Point:
    """Where a model is linearised: `FiducialModel.posterior`'s parameters, and P at the nodes."""

    x: Array
    power: Array


class AtCosmology:
    """`model` about one `point`, from one run of CAMB that also resolves `others`.

    Parameters
    ----------
    free
        The indices in `x` of the parameters to fit with the nodes. They are then marginalised in
        the errors and the mocks.
    point
        By default the best fit of a power law.
    run
        The run of CAMB at that point, if it has been made.

    Attributes
    ----------
    measured, likelihood
        The data, with a Gaussian for each black box; and those with `free` fitted.
    """

    def __init__(
        self,
        model: NodeModel,
        fiducial: FiducialModel,
        free: Sequence[int],
        others: Sequence[Resolution] = (),
        point: Point | None = None,
        run: CambRun | None = None,
    ) -> None:
        self.model, self.fiducial, self.free = model, fiducial, list(free)
        self.x = x = fiducial.x if point is None else point.x
        spectrum, bounds = model.scaled(fiducial.cosmology_at(x).get("tau")), model.bounds
        if model.signed and not spectrum.scale.logarithmic:
            bounds = np.full_like(bounds, np.inf) * [-1, 1]
        run = run or fiducial.run([spectrum.basis.resolution, *others], x)
        about = fiducial.smooth(run)
        smooth = about[0].power(about[1], spectrum.curve.k)
        if point is not None:
            about = spectrum, spectrum.parameters_for(point.power)
        self.run = run.about(*about)
        kernel, self._dl = self.run.kernel(spectrum.basis), self.run.spectra(*about)
        self._slopes = self._find_slopes(*about)

        posterior = fiducial.posterior
        self._nuisance, by_x = posterior.nuisance(x), posterior.parameters.jacobian(x)
        self._rates = posterior.parameters.named(dense(by_x.nuisance).T[self.free])
        measured = fiducial.likelihood and fiducial.likelihood.given(self._nuisance)
        if boxes := [other.given(self._nuisance) for other in posterior.black_boxes]:
            # The basis spans all that the nodes can do, and not only to first order.
            coefficients = spectrum.coefficients(spectrum.parameters_for(smooth))
            spreads = posterior.parameters.spread[self.free, None, None]
            changes = np.vstack([kernel.jvp(np.diag(0.3 * coefficients)), self._slopes * spreads])
            measured = with_gaussians(measured, boxes, self._dl, changes)
        if measured is None or measured.size < 10:
            size = measured.size if measured else 0
            raise ValueError(f"Smoothing needs at least 10 data points, not {size}.")
        self.measured = measured
        self._prior = fiducial.prior_about(x, self.free)
        self.likelihood = self.with_free(self.measured)
        self._fitting = partial(
            Deconvolver,
            spectrum,
            model.penalty,
            bounds,
            kernel,
            smooth=smooth,
            ceiling=model.ceiling,
        )
        self.deconvolver = self._fitting(self.likelihood)

    def windows(self, reach: tuple[float, float], options: ScanOptions) -> Windows:
        """The windows of a scan of `likelihood`."""
        if not self.free:
            return Windows(self.deconvolver, reach, options)
        jacobian = self.deconvolver.reference.modes.jacobian
        return Windows(self._fitting(self.measured), reach, options, jacobian)

    def altered(self, values: Array | None) -> CmbLikelihood:
        """`measured`, with any `values` in place of its data."""
        return self.measured if values is None else self.measured.replaced(values)

    def with_free(self, data: CmbLikelihood) -> CmbLikelihood:
        """`data`, with `free` fitted to every model."""
        return self._profiled(data).simplest() if self.free else data

    def settle(self, solution: Solution, values: Array | None = None) -> tuple[Self, Solution]:
        """Linearise again about `solution`, and fit again, until the parameters stand still.

        Raises
        ------
        ValueError
            If they do not.
        """
        setting, parameters = self, self.fiducial.posterior.parameters
        share, last = 1.0, np.zeros(len(self.x))
        for count in range(_MOST_ROUNDS):
            move, sigma = setting.move(solution, setting.altered(values))
            # A parameter that rests on a bound and is pushed against it stays there.
            pushed = np.clip(setting.x + move, parameters.lower, parameters.upper) == setting.x
            free = [i for i in setting.free if not (pushed[i] and move[i])]
            still = (np.abs(move) <= _SETTLED * sigma).all() and free == setting.free
            if still and (count or self.run.is_linear):
                return setting, solution
            if free != setting.free:
                move = 0 * move
            elif move / sigma @ (last / sigma) < 0:
                share /= 2
            last = move * share / max(1, 2 * np.abs(move / parameters.spread).max())
            x = (
                setting.x
                if still
                else np.clip(setting.x + last, parameters.lower, parameters.upper)
            )
            point = Point(x, setting.deconvolver.power(solution.y)[0])
            run = setting.run if np.array_equal(x, setting.x) else None
            del setting  # Its run of CAMB may take a gigabyte.
            setting = type(self)(self.model, self.fiducial, free, (), point, run)
            sky = setting.with_free(setting.altered(values))
            solution = setting.deconvolver.solve(sky, solution.strength)
        raise ValueError(
            "The cosmology did not settle, as so free a spectrum can mimic it. Give a larger "
            "strength, or set `fit_cosmology: false`."
        )

    def move(self, solution: Solution, data: CmbLikelihood) -> tuple[Array, Array]:
        """How far `solution` would move each of `x`, and its type I error; infinite if held."""
        move, sigma = np.zeros(len(self.x)), np.full(len(self.x), np.inf)
        if self.free:
            profiled, deconvolver = self._profiled(data), self.deconvolver
            jacobian = deconvolver.posterior_of(data).whitened_jacobian(solution.y)[1]
            modes: Modes = deconvolver.about(solution.y, profiled.simplest()).modes
            signals = data.whiten_with(solution.dl, self._slopes, self._rates)
            follows = profiled.covariance @ signals @ jacobian
            through_nodes = modes.sigmas(solution.strength, follows)[0]
            move[self.free] = profiled.best(solution.dl)[0]
            sigma[self.free] = np.sqrt(np.diag(profiled.covariance) + through_nodes**2)
        return move, sigma

    def _profiled(self, data: CmbLikelihood) -> Marginalised:
        return Marginalised(data, self._dl, self._slopes, *self._prior, self._nuisance, self._rates)

    def _find_slopes(self, spectrum: Spectrum, params: Array) -> Array:
        """The change in ``dl`` with each of `free`, for the broad shape of this spectrum.

        That takes coarse runs of CAMB. The nodes can follow any shift in the finer detail.
        """
        if not self.free:
            return np.empty((0, *self._dl.shape))
        posterior, k = self.fiducial.posterior, np.exp(np.arange(CMB_RANGE[0], CMB_RANGE[1], 0.02))
        power = basis_on_grid(spectrum.basis, k) @ spectrum.coefficients(params)
        broad = lstsq(dense(posterior.spectrum.basis.matrix(np.log(k))), power)[0]
        inputs, by_x = posterior.parameters.split(self.x), posterior.parameters.jacobian(self.x)
        slopes = posterior.response.slopes(inputs.cosmology, inputs.tensors, broad)
        by_free = np.vstack([dense(by_x.cosmology), dense(by_x.tensors)])[:, self.free]
        return np.tensordot(by_free.T, slopes[:, : len(self._dl)], 1)
