"""`cobaya-run` of release 0.1.0's own input files, against that release, in CPU on one thread.

Name some of `PARTS` on the command line to run only those. The last takes most of an hour.
"""

import compileall
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from cobaya.yaml import yaml_dump_file, yaml_load_file
from common import INPUTS, least_ess, run, run_parts, target

from cobaya_pps import load_chain

RELEASE = "8d2d1f6"
N_SEEDS = 3


def checked_out(folder: Path) -> Path:
    """The release's source, with the sampling library that only it needs."""
    if not (old := folder / "release").exists():
        old.mkdir()
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=INPUTS.parent)
        subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)
        install = ["install", "--quiet", "--no-deps", "--target", old, "mici>=0.4.1"]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
        for source in (old, INPUTS.parent / "cobaya_pps"):  # As an installation would.
            compileall.compile_dir(source, quiet=1)
    return old


def compare(folder: Path, name: str, is_warm: bool, goal: float) -> None:
    old, costs, checks = checked_out(folder), {"old": [], "new": []}, []
    info = yaml_load_file(str(old / "input_yaml" / f"{name}.yaml"))
    (wanted,) = (options["min_ess"] for options in info["sampler"].values())
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # In turns, so that a change in the machine's speed falls on both.
    for seed in itertools.count(0 if is_warm else 1):
        info["sampler"] = {"cobaya_pps.HMC": {"min_ess": wanted, "seed": seed}}
        yaml_dump_file(path := f"{folder}/{name}_{seed}.yaml", info)
        try:
            for side, source in (("old", old), ("new", INPUTS.parent)):
                os.environ["PYTHONPATH"] = str(source)
                root = folder / f"{name}_{side}_{seed}"
                cache = folder / f"{name}_{side}_cache{0 if is_warm else seed}"
                cost = run("cobaya-run", path, "-o", root, cache=cache)
                print(f"  seed {seed}, {side}: {cost.cpu:.1f} s, {cost.memory:.2f} GB", flush=True)
                costs[side] += [cost] * bool(seed)  # Seed 0 only fills the cache.
        except subprocess.CalledProcessError:
            if side == "new" or seed > 3 * N_SEEDS:
                raise
            print(f"  seed {seed}: the release fails, as it does where HMcode once has")
            continue
        if seed:
            verified = json.loads(run("cobaya-pps", "verify", root, "--json", cache=cache).output)
            checks.append((least_ess(load_chain(root)), verified["delta_chi2_sd"]))
        if len(checks) == N_SEEDS:
            break
    before, now = (np.median([cost.cpu for cost in own]) for own in costs.values())
    print(f"{name}, {'warm' if is_warm else 'empty'} cache: {now:.1f} s against {before:.1f} s")
    target("  times less CPU", before / now, at_least=goal)
    target("  peak memory in GB", max(cost.memory for cost in costs["new"]), at_most=1.5)
    target("  effective samples", min(ess for ess, _ in checks), at_least=wanted)
    target("  scatter in chi2", max(scatter for _, scatter in checks), at_most=0.3)


def spline5(folder: Path) -> None:
    compare(folder, "wmap1_spline5", True, 4)


def binned(folder: Path) -> None:
    compare(folder, "wmap1_binned", True, 3)


def planck(folder: Path) -> None:
    compare(folder, "planck_spline", True, 4)


def act(folder: Path) -> None:
    compare(folder, "planck_act_nodes30", False, 6)


PARTS = (spline5, binned, planck, act)

if __name__ == "__main__":
    run_parts(PARTS)
