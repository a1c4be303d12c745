"""A table that has passed its check against CAMB, with CAMB itself behind it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.boltzmann.runs import derived_names
from cobaya_pps.response.emulator.comoving import CarriedKernel, CarriedTable, ComovingBasis
from cobaya_pps.response.emulator.domain import ANGLES, Domain
from cobaya_pps.response.emulator.fit import Table
from cobaya_pps.response.emulator.polynomials import Polynomials
from cobaya_pps.response.emulator.runs import HELD_OUT, Runs, RunStore
from cobaya_pps.response.exact import ExactResponse
from cobaya_pps.response.kernel import Kernel, LinearResponse

MAX_DIMENSIONS = 10
MAX_BYTES = 2**30

_SIZES = (8, 12, 16, 24, 32, 48, 64, 96, 128, 160, 192, 256, 384, 512, 768, 1024)
_RANKS = (8, 12, 16, 24, 32, 40, 48, 64, 80, 96, 128, 192, 256, 384)
_DERIVED_TOLERANCE = 3e-3  # of a derived parameter's spread over the domain
_DISTANCE_TOLERANCE = 1e-4  # relative, and three times that for sigma8
_WARN_AT = (20, 200, 2000)

_log = logging.getLogger("emulator")

ErrorMeasure = Callable[[Table, Array, Sequence[Kernel]], float]
"""The error in chi-squared of a table at some cosmologies, given the exact kernels there."""


class EmulatedResponse(LinearResponse):
    """The table inside its domain, and exact CAMB everywhere else.

    Attributes
    ----------
    exact_calls
        How many kernels CAMB has computed since the training.
    """

    def __init__(self, table: Table, exact: ExactResponse, runs: Runs) -> None:
        self.table, self.exact, self.names = table, exact, exact.names
        self.exact_calls = 0
        # CAMB refuses an acoustic angle whose H0 is out of range; it must decide near the limits.
        low, high = exact.args.get("theta_H0_range", (10, 100))
        self._h0_range = (1.01 * low, 0.99 * high) if _solves_for_h0(exact) else None
        self._rejected = None if runs.succeeded.all() else ~runs.succeeded
        self._visited = np.array([table.position(cosmology)[0] for cosmology in runs.cosmologies])

    def at(self, cosmology: Array) -> Kernel:
        if (kernel := self.emulated(cosmology)) is not None:
            return kernel
        kernel = self.exact.at(cosmology)
        self.exact_calls += 1
        if self.exact_calls in _WARN_AT:
            _log.warning(
                "CAMB has run for %d cosmologies that the emulator does not cover, the last at %s. "
                "The results are right, but each costs hundreds of steps. To avoid that, make "
                "`domain` and the priors agree.",
                self.exact_calls,
                ", ".join(f"{n} = {v:.4g}" for n, v in zip(self.names, cosmology, strict=True)),
            )
        return kernel

    def tangents(self, cosmology: Array) -> Sequence[Kernel]:
        return self._source(cosmology).tangents(cosmology)

    def noise(self, cosmology: Array) -> float:
        return self._source(cosmology).noise(cosmology)

    def emulated(self, cosmology: Array) -> Kernel | None:
        """The kernel, if the table serves this cosmology."""
        position, tau = self.table.position(cosmology)
        if not all(-1 <= value <= 1 for value in position.tolist()[:-1]):
            return None
        if self._rejected is not None:
            distances = ((self._visited - position)[:, :-1] ** 2).sum(axis=1)
            if self._rejected[np.argsort(distances)[: len(position)]].any():
                return None
        kernel = self.table.at(cosmology, (position, tau))
        if self._h0_range and not self._h0_range[0] < kernel.derived["H0"] < self._h0_range[1]:
            return None
        return kernel

    def _source(self, cosmology: Array) -> Table | ExactResponse:
        return self.table if self.emulated(cosmology) else self.exact


@dataclass(frozen=True)
class Training:
    """The outcome of `train`.

    Attributes
    ----------
    response
        None if no table passed.
    table, error
        The last table tried and its error in chi-squared; None if CAMB rejected most of the domain.
    n_runs, n_computed
        The CAMB runs used, and how many of them were not in the cache.
    """

    response: EmulatedResponse | None
    table: Table | None
    error: float
    n_runs: int
    n_computed: int


def train(
    exact: ExactResponse,
    domain: Domain,
    measure: ErrorMeasure,
    tolerance: float,
    derived: Sequence[str] = (),
    cache: Path | None = None,
    carrier: ComovingBasis | None = None,
) -> Training:
    """Fit ever more CAMB runs until the error on the held-out ones is within `tolerance`.

    With a `carrier` the runs are on that, so the error leaves out its own.
    """
    stored = carrier.response if carrier else exact
    sizes = affordable_sizes(stored)
    derived = sorted({*derived, *(["H0"] if _solves_for_h0(exact) else [])})
    polynomials, store = Polynomials(domain), RunStore(stored, domain, cache)
    table: Table | None = None
    error = np.inf
    for size in sizes:
        runs = store.first(size)
        test, fitted = (part[part.succeeded] for part in (runs[:HELD_OUT], runs[HELD_OUT:]))
        if len(test) < HELD_OUT / 2 or len(fitted) < size / 2:
            break
        kernels = test.kernels(stored.grid)
        if carrier:
            table = CarriedTable(polynomials, carrier, fitted, derived)
            kernels = [CarriedKernel(carrier, kernel) for kernel in kernels]
        else:
            table = Table(polynomials, exact.grid, fitted, derived)
        error = measure(table, test.cosmologies, kernels)
        _log.debug("With %d runs the error in chi-squared is %.3f.", size, error)
        if (
            error <= tolerance
            and _derived_agree(table, test)
            and _extras_agree(exact, table, test, kernels)
        ):
            table, error = _smallest(table, error, tolerance, measure, test, kernels)
            response = EmulatedResponse(table, exact, runs)
            return Training(response, table, error, len(runs), store.computed)
        # Stop once even the best rate of improvement, which slows with size, would not do.
        rate = 2 if size < 32 * len(exact.names) else 1
        if size >= 16 * len(exact.names) and error * (size / sizes[-1]) ** rate > tolerance:
            break
    return Training(None, table, error, len(runs), store.computed)


def affordable_sizes(exact: ExactResponse) -> list[int]:
    """The numbers of runs to try. Raises ValueError if too few would fit in memory."""
    count = len(exact.names)
    if count > MAX_DIMENSIONS:
        raise ValueError(
            f"{count} cosmological parameters vary, and the emulator's limit is {MAX_DIMENSIONS}. "
            "Set `emulate: false`."
        )
    run_bytes = 8 * exact.grid.shape[0] * len(exact.grid.ell) * exact.basis.size
    least, most = min((2 if exact.products.lensed else 4) * count**2, 128), 16 * count**2 + 16
    sizes = [
        n for n in _SIZES if least <= n <= 2 * most and (n + HELD_OUT) * run_bytes <= MAX_BYTES
    ]
    if not sizes or sizes[-1] < min(most / 2, 256):
        raise ValueError(
            f"The spectrum is too fine to emulate: {exact.basis.size} values of k at "
            f"{len(exact.grid.ell)} multipoles take {run_bytes / 2**20:.0f} MB a run, and the "
            f"limit for all runs is {MAX_BYTES // 2**20} MB. Set `emulate: false`, or use fewer "
            "nodes."
        )
    return sizes


def _smallest(
    table: Table,
    error: float,
    tolerance: float,
    measure: ErrorMeasure,
    test: Runs,
    kernels: Sequence[Kernel],
) -> tuple[Table, float]:
    """Drop components for as long as that costs next to no accuracy."""
    allowed = min(tolerance, max(1.05 * error, 0.2 * tolerance))
    for rank in (rank for rank in _RANKS if rank < table.rank):
        smaller = table.truncated(rank)
        if (its_error := measure(smaller, test.cosmologies, kernels)) <= allowed:
            return smaller, its_error
    return table, error


def _derived_agree(table: Table, test: Runs) -> bool:
    exact = test.derived[:, [derived_names().index(name) for name in table.derived]]
    emulated = np.array([list(table.at(c).derived.values()) for c in test.cosmologies])
    error = np.sqrt(((emulated - exact) ** 2).mean(axis=0))
    # CAMB itself finds H0 and several others to about 1e-4.
    allowed = _DERIVED_TOLERANCE * exact.std(axis=0) + 2e-4 * np.abs(exact).mean(axis=0)
    return bool(np.all(error <= allowed))


def _extras_agree(
    exact: ExactResponse, table: Table, test: Runs, kernels: Sequence[Kernel]
) -> bool:
    """Whether the distances and sigma8 do. The tensors are part of the error in chi-squared."""
    errors = []
    for cosmology, kernel in zip(test.cosmologies, kernels, strict=True):
        ours, true = (exact.products.split(x.extras, x.size) for x in (table.at(cosmology), kernel))
        of_sigma8 = np.abs(ours.variance - true.variance).sum() / (true.variance.sum() or 1) / 2
        errors.append([*(ours.distances - true.distances), of_sigma8 / 3])
    return bool(np.sqrt(np.mean(np.square(errors), axis=0)).max() <= _DISTANCE_TOLERANCE)


def _solves_for_h0(exact: ExactResponse) -> bool:
    return any(name in exact.names or exact.args.get(name) for name in ANGLES)
