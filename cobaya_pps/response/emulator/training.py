"""An emulator that has passed its check against CAMB, with CAMB itself behind it."""

import copy
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.boltzmann.runs import derived_names
from cobaya_pps.response.emulator.comoving import ComovingBasis, ComovingEmulator, ComovingKernel
from cobaya_pps.response.emulator.domain import ANGLES, Domain
from cobaya_pps.response.emulator.fit import Emulator
from cobaya_pps.response.emulator.polynomials import Polynomials
from cobaya_pps.response.emulator.runs import HELD_OUT, Runs, RunStore
from cobaya_pps.response.exact import ExactKernels
from cobaya_pps.response.kernel import Kernel, Kernels

MAX_DIMENSIONS = 10
MAX_BYTES = 2**30

_SIZES = (8, 12, 16, 24, 32, 48, 64, 96, 128, 160, 192, 256, 384, 512, 768, 1024)
_RANKS = (8, 12, 16, 24, 32, 40, 48, 64, 80, 96, 128, 192, 256, 384)
_DERIVED_TOLERANCE = 3e-3  # of a derived parameter's spread over the domain
_DISTANCE_TOLERANCE = 1e-4  # relative, and three times that for sigma8
_WARN_AT = (20, 200, 2000)

_log = logging.getLogger("emulator")

ErrorMeasure = Callable[[Emulator, Array, Sequence[Kernel]], float]
"""The error in chi-squared of an emulator at some cosmologies, given the exact kernels there."""


class EmulatedKernels(Kernels):
    """The emulator inside its domain, and exact CAMB everywhere else.

    Attributes
    ----------
    exact_calls
        How many kernels CAMB has computed since the training.
    """

    def __init__(
        self, emulator: Emulator, exact: ExactKernels, runs: Runs, comoving: ComovingBasis | None
    ) -> None:
        self.emulator, self.exact, self.names = emulator, exact, exact.names
        self.exact_calls, self.runs, self.comoving = 0, runs, comoving
        # CAMB refuses an acoustic angle whose H0 is out of range; it must decide near the limits.
        low, high = exact.args.get("theta_H0_range", (10, 100))
        self._h0_range = (1.01 * low, 0.99 * high) if _solves_for_h0(exact) else None
        self._visited = emulator.polynomials.position(runs.cosmologies)[:, :-1]
        self._rejected = ~runs.succeeded
        self._limits: tuple[Array, Array] | None = None

    def at(self, cosmology: Array) -> Kernel:
        if cosmology.ndim > 1:
            return self.emulator.at(cosmology)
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

    def covers(self, cosmology: Array) -> Array:
        return self._serves(cosmology, self.emulator.at(cosmology))

    def near(self, cosmology: Array) -> Kernels:
        return self.emulator if self.covers(cosmology).all() else self.exact.near(cosmology)

    def noise(self, cosmology: Array) -> float:
        return (self.emulator if self.covers(cosmology) else self.exact).noise(cosmology)

    def emulated(self, cosmology: Array) -> Kernel | None:
        """The kernel, if the emulator serves this one cosmology."""
        kernel = self.emulator.at(cosmology)
        return kernel if self._serves(cosmology, kernel) else None

    def kernels_of(self, runs: Runs) -> list[Kernel]:
        """Further `runs` like its own, as kernels for the spectrum's basis."""
        return _kernels(runs, self.exact, self.comoving)

    def refitted(self, runs: Runs) -> "EmulatedKernels":
        """Fitted to all its own runs and to these, and with no component dropped."""
        runs, old = self.runs.joined(runs), self.emulator
        emulator = _fit(old.polynomials, self.exact, self.comoving, runs, old.derived)
        return EmulatedKernels(emulator, self.exact, runs, self.comoving)

    def within(self, low: Array, high: Array) -> "EmulatedKernels":
        """Such that CAMB takes over beyond these limits on the cosmology."""
        other = copy.copy(self)
        other._limits = low, high
        return other

    def _serves(self, cosmology: Array, kernel: Kernel) -> Array:
        position = kernel.position[..., :-1]
        served = np.abs(position).max(axis=-1) <= 1
        if self._limits:
            served &= ((self._limits[0] <= cosmology) & (cosmology <= self._limits[1])).all(axis=-1)
        if np.count_nonzero(self._rejected):
            distances = ((self._visited - position[..., None, :]) ** 2).sum(axis=-1)
            nearest = np.argsort(distances)[..., : len(self.names) + 1]
            served &= ~self._rejected[nearest].any(axis=-1)
        if self._h0_range:
            h0 = kernel.derived["H0"]
            served &= (self._h0_range[0] < h0) & (h0 < self._h0_range[1])
        return served


@dataclass(frozen=True)
class Training:
    """The outcome of `train`.

    Attributes
    ----------
    response
        None if no emulator passed.
    emulator, error
        The last one tried and its error in chi-squared; None if CAMB rejected most of the domain.
    n_runs, n_computed
        The CAMB runs used, and how many of them were not in the cache.
    """

    response: EmulatedKernels | None
    emulator: Emulator | None
    error: float
    n_runs: int
    n_computed: int


def train(
    exact: ExactKernels,
    domain: Domain,
    measure: ErrorMeasure,
    tolerance: float,
    derived: Sequence[str] = (),
    cache: Path | None = None,
    comoving: ComovingBasis | None = None,
) -> Training:
    """Fit ever more CAMB runs until the error on the held-out ones is within `tolerance`.

    With a `comoving` basis the runs are on that, so the error leaves out its own.
    """
    stored = comoving.exact if comoving else exact
    sizes = affordable_sizes(stored)
    derived = sorted({*derived, *(["H0"] if _solves_for_h0(exact) else [])})
    polynomials, store = Polynomials(domain), RunStore(stored, domain, cache)
    emulator: Emulator | None = None
    error = np.inf
    for size in sizes:
        runs = store.first(size)
        test, fitted = (part[part.succeeded] for part in (runs[:HELD_OUT], runs[HELD_OUT:]))
        if len(test) < HELD_OUT / 2 or len(fitted) < size / 2:
            break
        kernels = _kernels(test, exact, comoving)
        emulator = _fit(polynomials, exact, comoving, fitted, derived)
        error = measure(emulator, test.cosmologies, kernels)
        _log.debug("With %d runs the error in chi-squared is %.3f.", size, error)
        if (
            error <= tolerance
            and _derived_agree(emulator, test)
            and _extras_agree(exact, emulator, test, kernels)
        ):
            emulator, error = _smallest(emulator, error, tolerance, measure, test, kernels)
            response = EmulatedKernels(emulator, exact, runs, comoving)
            return Training(response, emulator, error, len(runs), store.computed)
        # Stop once even the best rate of improvement, which slows with size, would not do.
        rate = 2 if size < 32 * len(exact.names) else 1
        if size >= 16 * len(exact.names) and error * (size / sizes[-1]) ** rate > tolerance:
            break
    return Training(None, emulator, error, len(runs), store.computed)


def affordable_sizes(exact: ExactKernels) -> list[int]:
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


def _fit(
    polynomials: Polynomials,
    exact: ExactKernels,
    comoving: ComovingBasis | None,
    runs: Runs,
    derived: Sequence[str],
) -> Emulator:
    runs = runs if runs.succeeded.all() else runs[runs.succeeded]
    if comoving:
        return ComovingEmulator(polynomials, comoving, runs, derived)
    return Emulator(polynomials, exact.grid, runs, derived)


def _kernels(runs: Runs, exact: ExactKernels, comoving: ComovingBasis | None) -> list[Kernel]:
    if comoving:
        return [ComovingKernel(comoving, one) for one in runs.kernels(comoving.exact.grid)]
    return runs.kernels(exact.grid)


def _smallest(
    emulator: Emulator,
    error: float,
    tolerance: float,
    measure: ErrorMeasure,
    test: Runs,
    kernels: Sequence[Kernel],
) -> tuple[Emulator, float]:
    """Drop components for as long as that costs next to no accuracy."""
    allowed = min(tolerance, max(1.05 * error, 0.2 * tolerance))
    for rank in (rank for rank in _RANKS if rank < emulator.rank):
        smaller = emulator.truncated(rank)
        if (its_error := measure(smaller, test.cosmologies, kernels)) <= allowed:
            return smaller, its_error
    return emulator, error


def _derived_agree(emulator: Emulator, test: Runs) -> bool:
    exact = test.derived[:, [derived_names().index(name) for name in emulator.derived]]
    emulated = np.transpose(list(emulator.at(test.cosmologies).derived.values()))
    error = np.sqrt(((emulated - exact) ** 2).mean(axis=0))
    # CAMB itself finds H0 and several others to about 1e-4.
    allowed = _DERIVED_TOLERANCE * exact.std(axis=0) + 2e-4 * np.abs(exact).mean(axis=0)
    return bool(np.all(error <= allowed))


def _extras_agree(
    exact: ExactKernels, emulator: Emulator, test: Runs, kernels: Sequence[Kernel]
) -> bool:
    """Whether the distances and sigma8 do. The tensors are part of the error in chi-squared."""
    errors = []
    for cosmology, kernel in zip(test.cosmologies, kernels, strict=True):
        ours, true = (
            exact.products.split(x.extras, x.size) for x in (emulator.at(cosmology), kernel)
        )
        of_sigma8 = np.abs(ours.variance - true.variance).sum() / (true.variance.sum() or 1) / 2
        errors.append([*(ours.distances - true.distances), of_sigma8 / 3])
    return bool(np.sqrt(np.mean(np.square(errors), axis=0)).max() <= _DISTANCE_TOLERANCE)


def _solves_for_h0(exact: ExactKernels) -> bool:
    return any(name in exact.names or exact.args.get(name) for name in ANGLES)
