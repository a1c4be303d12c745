"""Leave-one-out with a knot for each multipole, against a refit for each; and `make reproduce`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from cobaya.yaml import yaml_dump
from common import INPUTS, finish, run, target
from threadpoolctl import threadpool_limits

from cobaya_pps.analysis.validation import LEAVE_ONE_OUT, Validator
from cobaya_pps.inference.newton import minimise
from cobaya_pps.models import inputs
from cobaya_pps.models.at_cosmology import AtCosmology
from cobaya_pps.models.fiducial import fit_fiducial
from cobaya_pps.models.node_model import NodeModel

REFITS = 4  # At each of six strengths; the whole would take an hour.


def knots(count):
    """WMAP's TT, with a spline of ln P over the k that it measures."""
    info = inputs.load(INPUTS / "wmap1_deconvolution.yaml")
    del info["deconvolve"], info["likelihood"]["cobaya_pps.Smoothness"]
    del info["theory"]["cobaya_pps.BinnedPPS"]
    info["theory"]["cobaya_pps.SplinePPS"] = {"n_knots": count, "k_max": 0.1}
    return info, AtCosmology(
        NodeModel(info, signed=False), fit_fiducial(info, {}, None), []
    ).deconvolver.reference


def speed(folder):
    info, fit = knots(899)
    strengths = np.geomspace(*(fit.modes.strength_for(dof) for dof in (2.1, 40)), 30)
    (path := folder / "model.yaml").write_text(yaml_dump(info | {"cv": {"strengths": strengths}}))
    cost = run("cobaya-pps", "cv", path, "--json", "-o", folder / "run", cache=folder / "cache")
    summary = json.loads(cost.output)
    print(
        f"899 knots, {len(summary['scores'])} strengths: {summary['verdict']}; {cost.memory:.2f} GB"
    )
    target("  seconds", cost.wall, at_most=10)

    data, rng, seconds = fit.posterior.likelihood, np.random.default_rng(0), []
    with threadpool_limits(1):
        for strength in strengths[2::5]:
            whole = fit.each([data], strength, fit.y[None]).y[0]
            for ell in rng.choice(data.ell, REFITS):
                start = time.process_time()
                rest = replace(fit.posterior, likelihood=data.marginal([ell]), strength=strength)
                minimise(rest, start=whole, near=True)
                seconds.append(time.process_time() - start)
    refitting = np.mean(seconds) * len(data.ell) * len(strengths)
    print(f"  A Newton refit for each multipole, from the whole fit, would take {refitting:.0f} s")
    target("  times less CPU", refitting / cost.cpu, at_least=300)


def accuracy():
    fit = knots(100)[1]
    validator = Validator(fit.posterior, fit.each, LEAVE_ONE_OUT, np.empty(0))
    each = [(ell,) for ell in fit.posterior.likelihood.ell.tolist()]
    for dof in (2.4, 8, 15, 25, 40):
        score = validator(strength := fit.modes.strength_for(dof)).value
        refitted = validator.hold_out(each, strength, np.zeros(901))
        print(f"100 knots, {dof} degrees of freedom: {score:.2f}; by 899 refits {refitted:.2f}")
        target("  difference", abs(score - refitted), at_most=0.5 if dof <= 15 else 2)


def reproduce(folder):
    line = ["make", "reproduce", f"OUT={folder}/out", f"VENV={sys.prefix}"]
    line.append(f"--assume-old={sys.prefix}/.installed-base")
    environment = os.environ | {"COBAYA_PPS_CACHE": str(folder / "cache")}
    for title, minutes in (("from an empty cache", 30), ("again", 0.1)):
        start = time.perf_counter()
        subprocess.run(line, cwd=INPUTS.parent, env=environment, check=True, capture_output=True)
        target(
            f"make reproduce {title}, minutes", (time.perf_counter() - start) / 60, at_most=minutes
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        speed(Path(scratch))
        with threadpool_limits(1):
            accuracy()
        if "--quick" not in sys.argv:
            reproduce(Path(scratch))
    finish()
