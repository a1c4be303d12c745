"""What a job cannot avoid, in seconds: bare calls of CAMB, NumPy, matplotlib and Cobaya."""

import io
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache

import camb
import numpy as np
from cobaya.model import Model, get_model
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from cobaya_pps.boltzmann.runs import as_installed
from cobaya_pps.boltzmann.sampling import EVERY_L, K_BOOST
from cobaya_pps.bridge.bases.cmb import has_mock_data
from cobaya_pps.bridge.best_fit import camb_theory, posterior_of


def seconds(call: Callable[[], object], budget: float = 0.3) -> float:
    """The wall clock of `call`: the median of as many as fit in `budget`."""
    times: list[float] = []
    while sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


@cache
def start(modules: str) -> float:
    """Starting Python and importing `modules`."""
    return seconds(lambda: subprocess.run([sys.executable, "-c", f"import {modules}"]), 2)


def set_up(model: Model) -> float:
    """Cobaya's own set-up, and a run of CAMB for the kernel and for any mock sky."""
    exact, count = camb_theory(model).exact, model.prior.d()
    args = exact.camb_args(posterior_of(model).parameters.split(model.prior.reference()).cosmology)
    runs = [args, exact.detail.args(args)] if exact.detail else [args]
    if has_mock_data(model):
        runs.append(args | {"lSampleBoost": EVERY_L, K_BOOST: 1})
    return seconds(lambda: _empty_model(count)) + sum(map(transfers, runs))


def transfers(args: dict[str, object]) -> float:
    """One run of CAMB on every core, and the product of its transfer functions in pairs."""
    params = camb.set_params(**as_installed(args))

    def run() -> None:
        t, e = camb.get_transfer_functions(params).get_cmb_transfer_data().delta_p_l_k[:2]
        for first, second in ((t, t), (t, e), (e, e)):
            np.multiply(first, second).sum(axis=1)

    return seconds(run, 0.4)


@cache
def product(rows: int, inner: int, columns: int = 1) -> float:
    """A dense matrix product; on one thread if it is of a vector."""
    left, right = np.ones((rows, inner)), np.ones((inner, columns)).squeeze()
    with threadpool_limits(1 if columns == 1 else None):
        return seconds(lambda: left.dot(right), 0.05 if columns == 1 else 0.3)


def solve(data: int, unknowns: int) -> float:
    """A least-squares step: the normal equations, in the smaller space, and their solution."""
    small, large = sorted((data, unknowns))
    square = np.ones((small, small)) + small * np.eye(small)
    return product(small, large, small) / 2 + seconds(lambda: np.linalg.cholesky(square))


def modes(data: int, unknowns: int) -> float:
    """The singular vectors, which give the fit and its errors at every strength."""
    return _modes(*sorted((data, unknowns)))


@cache
def _modes(small: int, large: int) -> float:
    matrix = np.random.default_rng(0).random((large, small))
    return seconds(lambda: np.linalg.svd(matrix, full_matrices=False))


@cache
def figure(panels: int = 1) -> float:
    """A line on each of `panels` logarithmic axes, as PDF and PNG."""

    def draw() -> None:
        page = Figure()
        for axes in page.subplots(panels, squeeze=False).flat:
            axes.semilogx(np.geomspace(1e-4, 0.1, 400), np.arange(400))
        for kind in ("pdf", "png"):
            page.savefig(io.BytesIO(), format=kind, dpi=200)

    return seconds(draw, 1)


def text(numbers: int, read: bool = False) -> float:
    """Writing or reading so many numbers as text."""
    return numbers * _text(read)


@cache
def _text(read: bool) -> float:
    table, file = np.random.default_rng(0).random((1000, 20)), io.StringIO()
    np.savetxt(file, table, "%.8g")
    lines = file.getvalue().splitlines()
    call = (lambda: np.loadtxt(lines)) if read else lambda: np.savetxt(io.StringIO(), table, "%.8g")
    return seconds(call) / table.size


@cache
def empty_step(count: int) -> float:
    """`Model.logposterior` with `count` parameters and a likelihood that does nothing."""
    model = _empty_model(count)
    rng = np.random.default_rng(0)
    return seconds(lambda: model.logposterior(rng.random(count)), 0.1)


@cache
def draws(count: int) -> float:
    """So many chi-squared variates."""
    rng = np.random.default_rng(0)
    return seconds(lambda: rng.chisquare(50, count), 0.05)


@cache
def sums(lmax: int) -> float:
    """CAMB's spectra at every multipole from transfer functions that it has already."""
    args = {"H0": 69, "lmax": lmax, "lSampleBoost": EVERY_L, "DoLensing": False, "max_eta_k": 4500}
    results = camb.get_transfer_functions(camb.set_params(lens_potential_accuracy=0, **args))
    return seconds(results.power_spectra_from_transfer)


def _empty_model(count: int) -> Model:
    names = [f"x{i}" for i in range(count)]
    nothing = {"external": lambda **_: 0.0, "input_params": names}
    params = {name: {"prior": [0, 1]} for name in names}
    return get_model({"likelihood": {"nothing": nothing}, "params": params, "debug": 30})
