"""A spectrum given by its values at nodes: a spline or bins."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from cobaya_pps import checks
from cobaya_pps.arrays import Array, Matrix, apply
from cobaya_pps.spectrum.base import LARGEST_POWER, TYPICAL_POWER, Spectrum
from cobaya_pps.spectrum.basis import CMB_RANGE, Basis, Elements
from cobaya_pps.spectrum.bins import Bins
from cobaya_pps.spectrum.penalty import Penalty
from cobaya_pps.spectrum.resolution import Resolution
from cobaya_pps.spectrum.scale import Scale
from cobaya_pps.spectrum.spline import Spline
from cobaya_pps.spectrum.template import FixedSpectrum


class NodeSpectrum(Spectrum):
    """P(k) = scale.power(y(k)) * fiducial(k), where y(k) interpolates the parameters.

    Parameters
    ----------
    curve
        The interpolation between the nodes.
    extrapolate
        ``constant`` holds the end values; ``power_law`` continues the end slopes of ln P.
    fiducial
        A shape that multiplies the result.
    """

    def __init__(
        self,
        curve: Spline | Bins,
        scale: Scale | None = None,
        extrapolate: str = "constant",
        fiducial: FixedSpectrum | None = None,
    ) -> None:
        self.curve, self.scale, self.fiducial = curve, scale or Scale(), fiducial
        self._held = checks.choice("extrapolate", extrapolate, ("constant", "power_law")) == (
            "constant"
        )
        self.flat_outside = self._held and fiducial is None
        self.has_corners = curve.has_corners
        self.spread = np.full(curve.size, self.scale.step(TYPICAL_POWER, 0.3))
        self._units = np.full(curve.size, self.scale.unit)  # Quicker to multiply by than a number.
        resolution = curve.resolution
        if fiducial is not None:
            resolution |= fiducial.resolution
        # Where P is linear in the nodes' own values, the curve is the basis.
        self._points: Array | None = None
        self._nodes: Callable[[Array], Array]
        direct = not self.scale.logarithmic or curve.size == 1 or curve.degree_for_exp() == 0
        if direct and (self._held or curve.size == 1):
            self.basis = Basis(curve, resolution, fiducial)
            self._nodes = self.scale.power
        else:
            elements = self._stand_in()
            self.basis = Basis(elements, resolution, fiducial)
            self._points = elements.points
            self._nodes = self._unweighted(self._points)

    def at(self, ln_k: Array) -> Callable[[Array], Array]:
        unweighted = self._unweighted(ln_k)
        if self.fiducial is None:
            return unweighted
        shape = self.fiducial(ln_k)
        return lambda params: shape * unweighted(params)

    def nodes(self, params: Array) -> Array:
        return self._nodes(params)

    def physical_nodes(self, params: Array) -> Array | None:
        if not self.scale.logarithmic:
            if not (sum(params.tolist()) < LARGEST_POWER and self.curve.is_positive(params)):
                return None
            if self._held:
                return params * self._units
        with np.errstate(over="ignore", invalid="ignore"):
            nodes = self._nodes(params)
        return nodes if nodes.max() < LARGEST_POWER else None

    def nodes_jacobian(self, params: Array) -> Matrix:
        if self.scale.logarithmic:
            slopes = sparse.diags_array(self.nodes(params))
            if self._points is None:
                return slopes
            return slopes @ (self.curve.matrix(self._points) + self._overhang(self._points))
        if self._points is None:
            return self.scale.unit * sparse.eye_array(self.curve.size)
        return super().nodes_jacobian(params)

    def positivity(self) -> Matrix:
        return super().positivity() if self.scale.logarithmic else self.curve.guards

    def penalty(self, order: int, variable: str) -> Penalty:
        """The integral of (d^order y / du^order)^2 du, with u = ln k or k."""
        checks.choice("variable", variable, ("lnk", "k"))
        return self.curve.penalty(checks.integer("order", order, 1, 2), variable)

    def _unweighted(self, ln_k: Array) -> Callable[[Array], Array]:
        inside, beyond = self.curve.matrix(ln_k), self._overhang(ln_k)
        if self._held or self.scale.logarithmic:
            matrix = inside + beyond
            return lambda params: self.scale.power(apply(matrix, params))

        def power(params: Array) -> Array:
            y = apply(inside, params)
            return self.scale.power(y * np.exp(apply(beyond, params) / y))

        return power

    def _overhang(self, ln_k: Array) -> Matrix:
        """The matrix of the end slope times the distance beyond that end."""
        if self._held:
            return sparse.csr_array((len(ln_k), self.curve.size))
        first, last = self.curve.edges[[0, -1]]
        distance = np.column_stack([np.minimum(ln_k - first, 0), np.maximum(ln_k - last, 0)])
        return sparse.csr_array(distance) @ sparse.csr_array(self.curve.end_slopes())

    def _stand_in(self) -> Elements:
        """Polynomials that follow a P that is not linear in the parameters."""
        edges, degree = self.curve.edges, self.curve.degree_for_exp()
        if not self._held:
            if degree == 0:
                raise ValueError(
                    "`extrapolate: power_law` needs a slope at each end, which top hats lack. "
                    "Use `interpolation: linear`, or give the tilt as a `fiducial`."
                )
            # A low degree suits narrow bins, so the tails need short elements to match.
            step = 0.2 * degree - 0.3
            below = np.arange(edges[0], CMB_RANGE[0] - step, -step)[:0:-1]
            above = np.arange(edges[-1], CMB_RANGE[1] + step, step)[1:]
            edges = np.concatenate([below, edges, above])
        return Elements.covering(edges, degree, Resolution.featureless())
