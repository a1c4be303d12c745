"""A user's table or function, as a feature of a template."""

import itertools
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy.interpolate import PchipInterpolator

from cobaya_pps import checks
from cobaya_pps.arrays import Array
from cobaya_pps.io import provenance
from cobaya_pps.io.headers import Column, read_columns
from cobaya_pps.io.tables import Table
from cobaya_pps.spectrum.basis import CMB_RANGE
from cobaya_pps.spectrum.features import Parameter
from cobaya_pps.spectrum.resolution import Resolution

MAX_PARAMETERS = 8
_PROBES = 64
_COLUMNS = {
    "k": Column("k in 1/Mpc", "k|wavenumberk?", "(in)?((1|inv|per)?mpc(-1|inv)?)", any_name=False),
    "P": Column(
        "the dimensionless P",
        "p(k|r|s|zeta|scalar|rk)?|power|ratio|factor",
        "k|dimensionless|-|1",
    ),
    "other": Column("", "(ln|log|log10)[kp].*|p?(t|h|tensor)k?"),
}
_WITH_H = re.compile(r"(?<![a-z])(h\s*[/*_]?\s*\W*(rm\s*)?mpc|k\s*[/_]?h(mpc)?(?![a-z]))", re.I)


class Custom:
    """``function(k, *values)``, which is either a factor of P or P itself.

    Attributes
    ----------
    ranges
        A ``(low, high)`` for each of `parameters`.
    own_power
        P at the pivot, for the middle of those ranges; None for a factor. The feature is the
        function over this, so that the template's amplitude keeps its meaning.
    """

    def __init__(
        self,
        where: str,
        function: Callable[..., Any],
        params: Mapping[str, Any],
        is_factor: Any,
        k_pivot: float,
    ) -> None:
        self._where, self._function = where, function
        read = [_parameter(f"{where}.params", name, value) for name, value in params.items()]
        self.parameters = tuple(parameter for parameter, _ in read)
        self.ranges = np.array([ends for _, ends in read]).reshape(-1, 2)
        middle = self.ranges.mean(axis=1)
        self._check_pointwise(middle)
        typical = float(np.median(self._call(np.geomspace(1e-3, 0.1, 50), middle)))
        self.own_power: float | None = None
        if checks.flag(f"{where}.factor", is_factor):
            if not 1e-3 < typical < 1e3:
                raise ValueError(
                    f"`{where}` is {typical:.3g} at the CMB's scales, but a factor should be near "
                    "1. If it is P itself, remove `factor: true`."
                )
            return
        self.own_power = float(self._call(np.array([k_pivot]), middle)[0])
        if not (1e-11 < typical < 1e-7 and self.own_power > 0):
            raise ValueError(
                f"`{where}` is {typical:.3g} at the CMB's scales and {self.own_power:.3g} at "
                "`k_pivot`, but the dimensionless P is near 2e-9. Give that against k in 1/Mpc, "
                "or set `factor: true` if it multiplies the power law."
            )

    def factor(self, ln_k: Array, *params: Array) -> Array:
        rows = np.concatenate(params, axis=-1) if params else np.empty(0)
        return np.apply_along_axis(partial(self._one, np.exp(ln_k)), -1, rows)

    def is_physical(self, *params: Array) -> Array | bool:
        return True  # The template checks the values themselves.

    def resolution(self, ranges: Array, last: float) -> Resolution:
        low, high = ranges.T
        points = low[None]
        if varies := bool((low < high).any()):
            inside = np.random.default_rng(0).uniform(low, high, (_PROBES, len(ranges)))
            points = np.vstack([inside, list(itertools.product(*ranges))])
        ln_k = _probe(last)
        curves = np.array([self._call(np.exp(ln_k), point) for point in points])
        return Resolution.measured(ln_k, curves, fill_gaps=varies)

    def samples(self) -> Array:
        """Its values on a fine grid of k, at a few fixed points in the ranges."""
        shares = np.modf(np.outer([1, 2, 3], np.sqrt(np.arange(len(self.ranges)) + 2.5)))[0]
        points = self.ranges[:, 0] + shares * np.diff(self.ranges)[:, 0]
        return np.array([self._call(np.exp(_probe(CMB_RANGE[1])), point) for point in points])

    def _check_pointwise(self, values: Array) -> None:
        """Every use calls it on a grid of its own, so no value may depend on the rest of that."""
        k, part = np.geomspace(1e-4, 1, 41), slice(11, 30, 3)
        whole, alone = self._call(k, values)[part], self._call(k[part], values)
        if not np.allclose(whole, alone, rtol=1e-3, atol=0, equal_nan=True):
            raise ValueError(
                f"`{self._where}` gives other values at the same k when it is called again with "
                "fewer of them. Each value must depend on its own k and on `params` alone."
            )

    def _one(self, k: Array, values: Array) -> Array:
        """Differences stand in for a complex step, which users' code need not support."""
        result = self._call(k, values.real).astype(values.dtype)
        for i in np.flatnonzero(values.imag):
            step = 1e-5 * self.parameters[i].spread * (np.arange(len(values)) == i)
            up, down = (
                sign * (self._call(k, values.real + sign * step) - result.real) for sign in (1, -1)
            )
            # Beside a region where it is NaN, the difference is one-sided.
            change = np.where(np.isnan(up), down, np.where(np.isnan(down), up, (up + down) / 2))
            result += 1j * values[i].imag * np.nan_to_num(change) / step[i]
        return result / (self.own_power or 1)

    def _call(self, k: Array, values: Array) -> Array:
        named = {p.option: float(value) for p, value in zip(self.parameters, values, strict=True)}
        try:
            with np.errstate(all="ignore"):
                return np.broadcast_to(
                    np.asarray(self._function(k.copy(), **named), float), k.shape
                ).copy()
        except Exception as error:
            raise ValueError(
                f"`{self._where}` must take an array of k, and its `params` by name, and return "
                f"a value for each k. It failed with {error!r}."
            ) from error


def read_function(where: str, option: Any, k_pivot: float) -> Custom:
    """The option ``function``: a callable, or a block with ``value``, ``factor`` and ``params``."""
    block = _as_block(where, option, "value", "params")
    params = checks.mapping(f"{where}.params", block.get("params"))
    if len(params) > MAX_PARAMETERS:
        raise ValueError(f"`{where}.params` has {len(params)}; the limit is {MAX_PARAMETERS}.")
    custom = Custom(where, block["value"], params, block.get("factor", False), k_pivot)
    provenance.note_function(where, custom.samples())
    return custom


def read_tabulated(where: str, option: Any, k_pivot: float) -> Custom:
    """The option ``table``: a file of k and P, or a block with ``file`` and ``factor``."""
    block = _as_block(where, option, "file")
    path = provenance.locate(block["file"])
    if not path.is_file():
        raise ValueError(f"`{where}` names the file {path}, which does not exist.")
    table = Table(path)
    if unit := _WITH_H.search("\n".join(table.above)):
        raise ValueError(
            f"{path} gives k in h/Mpc ({unit[0]!r}), and it must be in 1/Mpc. Multiply k by the h "
            "of the model that made the table, and correct the header."
        )
    found = read_columns(table, _COLUMNS, ["k", "P"])
    k, values = np.unique([found["k"], found["P"]], axis=1)
    if len(k) < 2:
        raise ValueError(f"{path} needs at least two rows.")
    if k[0] <= 0:
        raise ValueError(f"{path} has k = {k[0]:g}. Its first column must be k, not a logarithm.")
    if (repeated := k[1:][np.diff(np.log(k)) == 0]).size:
        raise ValueError(f"{path} has two values at k = {repeated[0]:g}.")
    if values.min() < 0 or values.max() == 0:
        raise ValueError(f"{path} has a value of {values.min():g}, but P must be positive.")
    if k[0] > 1 or k[-1] < 1e-4:
        raise ValueError(
            f"{path} runs from k = {k[0]:g} to {k[-1]:g}, which the CMB does not see. "
            "Its first column must be k in 1/Mpc."
        )
    curve = PchipInterpolator(np.log(k), np.log(np.maximum(values, 1e-12 * values.max())))
    return Custom(where, partial(_interpolate, curve), {}, block.get("factor", False), k_pivot)


def _probe(last: float) -> Array:
    """The ln k, up to `last`, at which detail is looked for."""
    return np.arange(CMB_RANGE[0], last, 2.0**-11)


def _interpolate(curve: PchipInterpolator, k: Array) -> Array:
    return np.exp(curve(np.clip(np.log(k), curve.x[0], curve.x[-1])))


def _as_block(where: str, option: Any, main: str, *others: str) -> dict[str, Any]:
    given = option if isinstance(option, Mapping) else {main: option}
    block = checks.mapping(where, given, [main, "factor", *others])
    if block.get(main) is None:
        raise ValueError(f"`{where}` needs a `{main}`.")
    return block


def _parameter(where: str, name: Any, value: Any) -> tuple[Parameter, tuple[float, float]]:
    if not str(name).isidentifier():
        raise ValueError(f"`{where}` has {name!r}, which cannot name an argument.")
    low, high = ends = Parameter(name, name, "", 1).read(f"{where}.{name}", value)
    latex = r"\mathrm{" + name.replace("_", r"\_") + "}"
    return Parameter(f"function_{name}", name, latex, (high - low) / 4 or abs(low) or 1), ends
