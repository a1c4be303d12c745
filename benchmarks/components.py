"""Every component at three sizes, beside its floor: its set-up, and one step in P(k).

The set-up includes a first evaluation. Name some of `PARTS` on the command line to run only those.
"""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import floors
import numpy as np
from cobaya.model import Model
from common import run_parts, step_time
from jobs import COSMOLOGY, UNLENSED, Job, beside, measure, model, sky
from threadpoolctl import threadpool_limits

from cobaya_pps.bridge.best_fit import camb_theory
from cobaya_pps.models import inputs

EVALUATE = {"evaluate": None}
KNOTS = {"cobaya_pps.SplinePPS": {"n_knots": 6, "k_min": 2e-4, "k_max": 0.12}}


def building(path: Path, floor: Callable[[Model], float] = lambda _: 0, square: int = 0) -> Job:
    """`floor` is what the likelihood adds to the set-up, and `square` the side of its matrix."""

    def call() -> Model:
        built = inputs.build_model(inputs.load(path), quiet=True)
        built.logposterior(built.prior.reference())
        return built

    def step(built: Model) -> list[str]:
        source = camb_theory(built)
        grid, nodes = source.exact.grid, source.exact.basis.size
        bare = floors.empty_step(built.prior.d()) + floors.product(grid.expansion.shape[1], nodes)
        if not grid.is_complete:
            bare += floors.seconds(partial(grid.expansion.dot, np.ones(grid.expansion.shape[1])))
        if (effects := source.base.effects) and effects.lensing:
            # A sum over l for each angle and order, with and without damping.
            *outer, inner = effects.lensing._terms.shape
            bare += 2 * floors.product(int(np.prod(outer)), inner)
        bare += floors.product(square, square) if square else 0
        with threadpool_limits(1):
            return [beside(1e3 * step_time(built, built.prior.params[-1], 20, 5), 1e3 * bare)]

    line = ["cobaya-run", path]
    return Job(line, call, lambda built: floors.set_up(built) + floor(built), more=step)


def on(folder: Path, likelihood: dict, spectrum: dict = KNOTS, **fast_cl: object) -> Path:
    theory = spectrum | {"cobaya_pps.FastCl": fast_cl or {"extra_args": UNLENSED}}
    return model(folder, 0, theory=theory, likelihood=likelihood, sampler=EVALUATE)


def spectra(folder: Path) -> None:
    def nodes(kind: str) -> Callable[[int], Job]:
        return lambda count: building(model(folder, count, kind, sampler=EVALUATE))

    def template(frequency: int) -> Job:
        wave = {"log_oscillation": {"amplitude": [0, 0.1], "frequency": frequency}}
        return building(on(folder, sky(), {"cobaya_pps.TemplatePPS": wave}))

    measure(folder, "`SplinePPS` and `Smoothness`, knots", [6, 30, 300], nodes("SplinePPS"))
    measure(folder, "`BinnedPPS` and `Smoothness`, bins", [30, 300, 3000], nodes("BinnedPPS"))
    measure(folder, "`TemplatePPS`, frequency", [3, 15, 150], template)


def multipoles(folder: Path) -> None:
    def unlensed(lmax: int) -> Job:
        return building(on(folder, sky(lmax), extra_args={"DoLensing": False}))

    def lensed(lmax: int) -> Job:
        return building(on(folder, sky(lmax, lensed=True), extra_args={}))

    measure(folder, "`FastCl` and `Simulated`, lmax", [150, 600, 6000], unlensed)
    measure(folder, "The same, lensed", [150, 600, 6000], lensed)


def emulator(folder: Path) -> None:
    priors = {"tau": [0.05, 0.11], "omch2": [0.1, 0.13], "H0": [64, 74], "ombh2": [0.02, 0.023]}
    priors |= {"mnu": [0.05, 0.3], "nnu": [2.8, 3.4]}

    def make(count: int) -> Job:
        varying = {name: {"prior": ends} for name, ends in list(priors.items())[:count]}
        theory = {"emulate": True, "cache": False, "extra_args": UNLENSED}
        path = model(
            folder,
            0,
            theory=KNOTS | {"cobaya_pps.FastCl": theory},
            params=COSMOLOGY | varying,
            sampler=EVALUATE,
        )

        def runs(built: Model) -> float:
            source = camb_theory(built)
            args = source.exact.camb_args([np.mean(priors[name]) for name in source.exact.names])
            return len(source.emulated.runs) * floors.transfers(args)

        return building(path, runs)

    measure(folder, "`FastCl` emulated, parameters", [1, 4, 6], make)


def data(folder: Path) -> None:
    def wmap(lmax: int) -> Job:
        path = on(folder, {"cobaya_pps.WMAP1": {"tt_off_diagonal": False, "lmax": lmax}})
        reading = floors.text(4 * 899 + 5 * 511 + 3 * 511 * 255, read=True)
        return building(path, lambda _: reading, min(lmax, 450))

    def bands(count: int) -> Job:
        shutil.rmtree(own := folder / "bands", ignore_errors=True)
        own.mkdir()
        first = 2 + np.arange(count) * (width := 2000 // count)
        np.savetxt(own / "tt.txt", np.column_stack([first, first + width - 1, [2000] * count]))
        np.savetxt(own / "cov.txt", 1e4 * np.eye(count) + 100.1, "%.7e")
        options = {"path": str(own), "data": {"tt": "tt.txt"}, "covariance": "cov.txt"}
        options |= {"columns": ["lmin", "lmax", "D_l"], "lensed": False}
        path = on(folder, {"cobaya_pps.BandPowers": options})
        reading = floors.text(count**2, read=True) + floors.solve(count, count)
        return building(path, lambda _: reading, count)

    measure(folder, "`WMAP1`, lmax", [30, 85, 850], wmap)
    measure(folder, "`BandPowers`, bands", [20, 200, 2000], bands)


PARTS = (spectra, multipoles, emulator, data)

if __name__ == "__main__":
    run_parts(PARTS)
