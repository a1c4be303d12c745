"""A spectrum given by its values at nodes: a spline or bins."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse

from cobaya_pps import checks
from cobaya_pps.arrays import Array, Matrix, apply
from cobaya_pps.spectrum.base import TYPICAL_POWER, Spectrum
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
    signed
        Whether a spectrum of P itself may go negative.
    """

    def __init__(
        self,
        curve: Spline | Bins,
        scale: Scale | None = None,
        extrapolate: str = "constant",
        fiducial: FixedSpectrum | None = None,
        signed: bool = False,
    ) -> None:
        self.curve, self.scale, self.fiducial = curve, scale or Scale(), fiducial
        self._held = checks.choice("extrapolate", extrapolate, ("constant", "power_law")) == (
            "constant"
        )
        self._signed = signed and not self.scale.logarithmic
        self.linear = not self.scale.logarithmic and (self._held or curve.size == 1)
        continued = fiducial is not None or not (self._held or curve.size == 1)
        self.has_corners = curve.has_corners
        self.spread = np.full(curve.size, self.scale.step(TYPICAL_POWER, 0.3))
        self._units = np.full(curve.size, self.scale.unit)  # Quicker to multiply by than a number.
        resolution = curve.resolution
        if fiducial is not None:
            resolution |= fiducial.resolution
        # Where P is linear in the nodes' own values, the curve is the basis.
        self._coefficients: Callable[[Array], Array]
        direct = not self.scale.logarithmic or curve.size == 1 or curve.degree_for_exp() == 0
        if direct and (self._held or curve.size == 1):
            self.basis = Basis(curve, resolution, fiducial, continued)
            self._coefficients = self.scale.power
            self._inside = sparse.eye_array(curve.size, format="csr")
            self._beyond = sparse.csr_array((curve.size, curve.size))
        else:
            elements = self._stand_in()
            self.basis = Basis(elements, resolution, fiducial, continued)
            points = elements.points
            self._coefficients = self._unweighted(points)
            self._inside, self._beyond = curve.matrix(points), self._overhang(points)
        self._rows = [self._inside, self._beyond]
        if self.linear or self.scale.logarithmic:
            self._rows = [self._inside + self._beyond]
        self._columns = [rows.T for rows in self._rows]

    def at(self, ln_k: Array) -> Callable[[Array], Array]:
        unweighted = self._unweighted(ln_k)
        if self.fiducial is None:
            return unweighted
        shape = self.fiducial(ln_k)
        return lambda params: shape * unweighted(params)

    def resolution_to(self, last: float) -> Resolution:
        own = self.curve.resolution
        return own | self.fiducial.template.resolution_to(last) if self.fiducial else own

    def coefficients(self, params: Array) -> Array:
        return self._coefficients(params)

    def is_physical(self, params: Array, coefficients: Array) -> Array:
        if self.scale.logarithmic or self._signed:
            return np.ones(params.shape[:-1], dtype=bool)
        return self.curve.is_positive(params)

    def jacobian(self, params: Array) -> Matrix:
        factors = self._factors(params, self.coefficients(params))
        first, *rest = (
            sparse.diags_array(own) @ rows for own, rows in zip(factors, self._rows, strict=True)
        )
        return sum(rest, first)

    def vjp(self, params: Array, slope: Array, coefficients: Array) -> Array:
        pairs = zip(self._factors(params, coefficients), self._columns, strict=True)
        first, *rest = (apply(columns, own * slope) for own, columns in pairs)
        return sum(rest, first)

    def positivity(self) -> Matrix:
        return super().positivity() if self.scale.logarithmic or self._signed else self.curve.guards

    def parameters_for(self, power: Array) -> Array:
        """The parameters at which P takes the values `power` at the nodes."""
        ratio = power / self.unit_power
        return np.log(ratio) if self.scale.logarithmic else ratio

    @cached_property
    def unit_power(self) -> Array:
        """At each node, the P for which P/unit is 1."""
        return self._units * (self.fiducial(np.log(self.curve.k)) if self.fiducial else 1)

    def penalty(self, order: int, variable: str) -> Penalty:
        """The integral of (d^order y / du^order)^2 du, with u = ln k or k."""
        checks.choice("variable", variable, ("lnk", "k"))
        return self.curve.penalty(checks.integer("order", order, 1, 2), variable)

    def _factors(self, params: Array, coefficients: Array) -> list[Array]:
        """The Jacobian is a sum of terms diag(factor) @ rows, one for each of `_rows`."""
        if len(self._rows) == 1:
            return [self._units if self.linear else coefficients]
        exponent = apply(self._beyond, params) / apply(self._inside, params)
        growth = self.scale.power(np.exp(exponent))
        return [growth * (1 - exponent), growth]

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
            count = max(int(np.ceil((CMB_RANGE[1] - edges[-1]) / step)), 0)
            above = np.linspace(edges[-1], CMB_RANGE[1], count + 1)[1:]
            edges = np.concatenate([below, edges, above])
        return Elements.covering(edges, degree, Resolution.featureless())
