"""What the benchmarks share: running a command, timing a step, and judging a target."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from cobaya.model import Model

from cobaya_pps.bridge.run.stored_rows import is_statistic
from cobaya_pps.chains.chain import Chain, load_chain

INPUTS = Path(__file__).resolve().parents[1] / "input_yaml"
START = {"ombh2": 0.023, "omegamh2": 0.148, "theta": 1.046, "Z": 0.75}

_missed: list[str] = []


@dataclass(frozen=True)
class Cost:
    """Seconds of wall clock and of CPU, and the peak memory of all processes together in GB."""

    wall: float
    cpu: float
    memory: float
    output: str


def run(command: str, *args: object, cache: Path) -> Cost:
    """Run one of this environment's commands, with `cache` as the emulator's folder."""
    line = [str(Path(sys.executable).with_name(command)), *map(str, args)]
    environment = {**os.environ, "COBAYA_PPS_CACHE": str(cache)}
    log, errors = cache.with_suffix(".out"), cache.with_suffix(".err")
    before, start, memory = _children_cpu(), time.perf_counter(), 0
    with log.open("w") as out, errors.open("w") as err:
        process = psutil.Popen(line, stdout=out, stderr=err, env=environment)
        while process.poll() is None:
            try:
                family = [process, *process.children(recursive=True)]
                memory = max(memory, sum(member.memory_info().rss for member in family))
            except psutil.NoSuchProcess:
                pass
            time.sleep(min(0.05, (time.perf_counter() - start) / 20))
    if process.returncode:
        print(log.read_text(), errors.read_text())
        raise subprocess.CalledProcessError(process.returncode, line)
    return Cost(
        time.perf_counter() - start, _children_cpu() - before, memory / 1e9, log.read_text()
    )


def cold_chain(folder: Path, name: str, wanted: int, seconds: float) -> tuple[Path, Path]:
    """Run an example file from an empty cache, and verify it. Return its root and its cache."""
    root, cache = folder / name, folder / f"{name}_cache"
    cost = run("cobaya-run", INPUTS / f"{name}.yaml", "-o", root, cache=cache)
    print(f"{name}: {cost.cpu:.0f} s of CPU, {cost.memory:.2f} GB")
    target("  seconds from an empty cache", cost.wall, at_most=seconds)
    target("  effective samples", least_ess(load_chain(root)), at_least=wanted)
    check = json.loads(run("cobaya-pps", "verify", root, "--json", cache=cache).output)
    print(f"  stock CAMB took {check['n_samples']} samples, and rejected {check['n_rejected']}")
    target("  scatter in chi2", check["delta_chi2_sd"], at_most=0.3)
    return root, cache


def least_ess(chain: Chain) -> float:
    """The effective samples of its slowest parameter."""
    return min(ess for name, ess in chain.effective_samples().items() if not is_statistic(name))


def step_time(model: Model, moved: str, calls: int, repeats: int = 1) -> float:
    """The CPU seconds of `Model.logposterior` when only the parameter `moved` changes."""
    names = model.prior.params
    x = model.prior.reference(warn_if_no_ref=False, random_state=np.random.default_rng(0))
    x = np.array([START.get(name, value) for name, value in zip(names, x, strict=True)])
    points = np.tile(x, (calls * repeats + 1, 1))
    points[:, names.index(moved)] *= 1 + 1e-3 * np.linspace(0, 1, len(points))
    assert np.isfinite(model.logposterior(points[0]).logpost)
    times = []
    for batch in points[1:].reshape(repeats, calls, -1):
        rows, start = list(batch), time.process_time()
        for point in rows:
            model.logposterior(point)
        times.append((time.process_time() - start) / calls)
    return float(np.median(times))


def target(what: str, value: float, *, at_least: float = -np.inf, at_most: float = np.inf) -> None:
    """Print a figure beside its target."""
    met = at_least <= value <= at_most
    ends = ((">=", at_least), ("<=", at_most))
    limit = " and ".join(f"{sign} {end:g}" for sign, end in ends if np.isfinite(end))
    print(f"{what}: {value:.4g} (target {limit}){'' if met else '  MISSED'}", flush=True)
    if not met:
        _missed.append(what)


def run_parts(parts: Sequence[Callable[[Path], None]]) -> None:
    """Run those of `parts` that the command line names, or all, in a scratch folder; then exit."""
    named = {part.__name__: part for part in parts}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or named:
            named[name](Path(scratch))
    finish()


def finish() -> None:
    """Exit, with a failure if any target was missed."""
    sys.exit(f"Missed: {'; '.join(_missed)}" if _missed else 0)


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
