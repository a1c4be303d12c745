"""Two real MPI ranks."""

import json
import os
import subprocess
import sys
from pathlib import Path

import cobaya
import numpy as np
import pytest
from cobaya.log import LoggedError
from cobaya.yaml import yaml_dump_file
from helpers import SKY, deconvolution_input, fast_cl, small_input

from cobaya_pps import deconvolve, load_chain

BIN = Path(sys.executable).parent
# Runs a command, and notes each rank's calls of one function.
SPY = """
import importlib, os, sys
from mpi4py import MPI
where, name, entry, *sys.argv[1:] = sys.argv[1:]
module, _, inner = where.partition(":")
owner = importlib.import_module(module)
owner = getattr(owner, inner) if inner else owner
real = getattr(owner, name)
def noted(*args, **kwargs):
    with open(f"calls{MPI.COMM_WORLD.rank}", "a") as file:
        file.write(".")
    return real(*args, **kwargs)
setattr(owner, name, noted)
module, function = entry.split(":")
sys.exit(getattr(importlib.import_module(module), function)())
"""


def mpirun(folder, info, spied, *line):
    yaml_dump_file(str(folder / "in.yaml"), info)
    done = subprocess.run(
        [BIN / "mpirun", "-n", "2", sys.executable, "-c", SPY, *spied, *line],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    paths = [folder / f"calls{rank}" for rank in (0, 1)]
    return done, [path.stat().st_size if path.exists() else 0 for path in paths]


def test_two_chains_share_one_training_and_resume_only_together(tmp_path):
    params, sampler = {"tau": {"prior": [0.03, 0.1]}}, {"cobaya_pps.HMC": {"min_ess": 150}}
    info = small_input(None, fast_cl(emulate=True, cache=False), None, params, sampler=sampler)
    info |= {"output": str(tmp_path / "run"), "debug": 20}
    spied = "cobaya_pps.boltzmann.runs", "transfers"
    done, calls = mpirun(tmp_path, info, spied, "cobaya.run:run_script", "in.yaml")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("The emulator passed") == 1
    runs = int(done.stdout.partition(" CAMB runs,")[0].rpartition("(")[2])
    runs += int(done.stdout.partition(" samples the emulator")[0].rpartition(" ")[2])
    assert sum(calls) == runs + 2  # Each rank also checks its own CAMB.
    assert min(calls) >= runs // 2 - 2
    chain = load_chain(tmp_path / "run")
    first, second = (part["tau"].to_numpy() for part in chain.collections)
    assert not np.isin(first, second).any()
    assert chain.effective_samples()["tau"] >= 150
    with pytest.raises(LoggedError, match="had 2 parallel chains, and now has 1"):
        cobaya.run(info, resume=True)


def test_mocks_spread_over_ranks_give_the_result_of_one_process(tmp_path):
    info = deconvolution_input(mocks=250)
    spied = "cobaya_pps.inference.batch:BatchFit", "__call__"
    line = "cobaya_pps.commands:main", "deconvolve", "in.yaml", "-o", "two", "--json"
    done, calls = mpirun(tmp_path, info, spied, *line)
    assert done.returncode == 0, done.stderr
    assert min(calls) > 0
    assert json.loads(done.stdout)["global_p"] == deconvolve(info).summary()["global_p"]


def test_an_error_ends_every_rank_and_is_told_once(tmp_path):
    info = small_input(likelihood={"cobaya_pps.Simulated": SKY | {"seed": "one"}})
    done, _ = mpirun(tmp_path, info, ("os", "abort"), "cobaya_pps.commands:main", "fit", "in.yaml")
    assert done.returncode == 1
    assert done.stderr.count("cobaya-pps fit: ") == 1
