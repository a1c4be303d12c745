"""Timing one job through the command line and through Python, each beside its floor."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import floors
from cobaya.yaml import yaml_dump
from common import run, target

LMAX = 1100
DATA = 3 * (LMAX - 1)
COSMOLOGY = {"ombh2": 0.0215, "omch2": 0.115, "H0": 69.0, "tau": 0.08}
UNLENSED = {"DoLensing": False, "max_eta_k": 4500}
NUMERICS = "camb, cobaya.model, scipy.linalg"
FIGURES = f"{NUMERICS}, matplotlib.figure"


@dataclass(frozen=True)
class Job:
    """One piece of work as a command `line` and as a Python `call`, and the seconds of its floor.

    `floor` is called last, with the result of `call`. The command must also import `modules`.
    `more` gives further cells of the row, from that result.
    """

    line: Sequence[object]
    call: Callable[[], object]
    floor: Callable[..., float]
    modules: str = NUMERICS
    more: Callable[..., list[str]] = lambda _: []


def measure(folder: Path, title: str, sizes: Sequence[int], make: Callable[[int], Job]) -> None:
    """Print a row of the manual's table for each size, and judge the command line's costs."""
    os.environ["COBAYA_PPS_CACHE"] = str(folder / "cache")
    rows = []
    for size in sizes:
        with redirect_stdout(sys.stderr):  # Cobaya logs there.
            job, inside = make(size), []
            cost = run(*job.line, cache=folder / "cache")
            while sum(inside) < 1 and len(inside) < 3:  # The first call may have imports to do.
                began, result = time.perf_counter(), job.call()
                inside.append(time.perf_counter() - began)
            floor = job.floor(result)
        whole = floor + floors.start(job.modules)
        rows.append((cost.wall / whole, min(inside), cost.memory, floor))
        cells = [beside(cost.wall, whole), beside(min(inside), floor), f"{cost.memory:.2f}"]
        print("|", " | ".join([title, str(size), *cells, *job.more(result)]), "|", flush=True)
    target("  command line over its floor", max(row[0] for row in rows), at_most=3)
    if len(rows) > 1:
        _, seconds, memory, floor = (last / usual for usual, last in zip(*rows[-2:], strict=True))
        allowed = 1.3 * max(sizes[-1] / sizes[-2], floor)
        target("  growth in time", seconds, at_most=allowed)
        target("  growth in memory", memory, at_most=allowed)


def beside(cost: float, floor: float) -> str:
    """Both, and their ratio."""
    cost_text, floor_text = (f"{x:.2g}" if x < 10 else f"{x:.0f}" for x in (cost, floor))
    return f"{cost_text} / {floor_text} = {cost / floor:.1f}"


def sky(lmax: int = LMAX, **options: object) -> dict[str, object]:
    """A likelihood block for an experiment and a truth that no example has."""
    noise = {"noise_t": 300 * LMAX / lmax, "noise_e": 500 * LMAX / lmax, "sky_fraction": 0.7}
    given = {"experiment": {"beam_fwhm": 14_000 / lmax, "lmax": lmax, **noise}, "seed": 5}
    given["spectrum"] = {"log_oscillation": {"amplitude": 0.08, "frequency": 4}}
    return {"cobaya_pps.Simulated": {**given, "cosmology": COSMOLOGY, **options}}


def model(folder: Path, nodes: int, kind: str = "BinnedPPS", **blocks: object) -> Path:
    """An input file with this many smoothed `nodes` on a simulated sky, at one cosmology."""
    count = "n_bins" if kind == "BinnedPPS" else "n_knots"
    info = {
        "theory": {
            f"cobaya_pps.{kind}": {count: nodes, "k_min": 2e-4, "k_max": 0.12},
            "cobaya_pps.FastCl": {"extra_args": UNLENSED},
        },
        "likelihood": sky() | {"cobaya_pps.Smoothness": {"order": 1, "strength": 3}},
        "params": COSMOLOGY,
    }
    path = folder / f"model{len(list(folder.glob('model*.yaml')))}.yaml"
    path.write_text(yaml_dump(info | blocks))
    return path
