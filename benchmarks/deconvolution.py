"""The deconvolution: the paper's file, its mocks against dense fits, and the largest sizes."""

import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from cobaya.yaml import yaml_dump
from common import INPUTS, finish, run, target
from scipy.linalg import cho_factor, cho_solve
from threadpoolctl import threadpool_limits

from cobaya_pps.components import inputs
from cobaya_pps.components.deconvolution import Analysis
from cobaya_pps.components.deconvolution_options import Options
from cobaya_pps.inference.mocks import BATCH
from cobaya_pps.inference.newton import minimise

PAPER = INPUTS / "wmap1_deconvolution.yaml"
ROUNDS, BATCHES, DENSE_FITS = 9, 8, 10


def dense_newton(kernel, roughness, sky, y):
    """The paper's iteration for one sky, as lean as NumPy allows, to the batch's tolerance."""
    (measured,) = sky.measurements(np.zeros((1, 901)))

    def spectra(y):
        return np.pad(kernel @ y, (2, 0))[None]

    def objective(y):
        return sky.chi2(spectra(y)) + y @ roughness @ y

    value = objective(y)
    while True:
        dl = spectra(y)
        gradient = sky.gradient(dl)[0, measured.ell] @ kernel / 2 + roughness @ y
        white = kernel / np.sqrt(sky.measurements(dl)[0].variance)[:, None]
        step = -cho_solve(cho_factor(white.T @ white + roughness, check_finite=False), gradient)
        if -gradient @ step < 1e-6:
            return y
        while not (trial := objective(y + step)) < value:
            step /= 2
        y, value = y + step, trial


def mocks_against_dense_fits(spacing):
    info = inputs.load(PAPER)
    info["theory"]["cobaya_pps.BinnedPPS"]["spacing"] = spacing
    analysis = Analysis(Options(info, {}), {})
    deconvolver, data, dl = analysis.deconvolver, analysis.likelihood, analysis.nulls[0].dl
    strength, rng = deconvolver.solve(data, "discrepancy").strength, np.random.default_rng(0)
    fit, spectrum = deconvolver.expected(dl, strength), deconvolver.spectrum
    kernel = analysis.transfers.kernel(spectrum.basis).matrix * spectrum.scale.unit
    roughness = 2 * strength * fit.problem.penalty.matrix
    problem, costs, apart = replace(fit.problem, strength=strength), [], 0.0
    with threadpool_limits(1):
        for _ in range(ROUNDS):  # In turns, so that a busy moment does not fall on one side.
            clock = [time.process_time()]
            for _ in range(BATCHES):
                skies = data.mocks(dl, rng, BATCH)
                fits = fit(skies, np.full(BATCH, strength))
            clock.append(time.process_time())
            few = [skies.select(i) for i in range(DENSE_FITS)]
            each = [dense_newton(kernel, roughness, sky, fit.y) for sky in few]
            clock.append(time.process_time())
            for sky in few:
                minimise(replace(problem, likelihood=sky), start=fit.y, near=True)
            clock.append(time.process_time())
            costs.append(np.diff(clock) / [BATCHES * BATCH, DENSE_FITS, DENSE_FITS])
            pulls = (each - fits.y[:DENSE_FITS]) / fit.modes.sigmas(strength)[1]
            apart = max(apart, np.abs(pulls).max())
    ours, dense, general = 1e3 * np.median(costs, axis=0)
    print(
        f"{spacing} bins: {ours:.3f} ms a mock; dense {dense:.0f} ms; `minimise` {general:.0f} ms"
    )
    target("  times faster", dense / ours, at_least=200)
    target("  largest difference in sigma II", apart, at_most=0.01)


def command(folder, title, bins=None, smoothness=None, **block):
    """Time the command on the paper's file, or on its data with these changes."""
    info = inputs.load(PAPER)
    if block:
        info["deconvolve"] = block
    if smoothness:  # With the default bins, of ln P.
        info["theory"]["cobaya_pps.BinnedPPS"] = {}
        info["likelihood"]["cobaya_pps.Smoothness"] = smoothness
    if bins:
        info["theory"]["cobaya_pps.BinnedPPS"]["n_bins"] = bins
    (path := folder / "model.yaml").write_text(yaml_dump(info))
    flags = "--json", "--force", "--output", folder / "run"
    cost = run("cobaya-pps", "deconvolve", path, *flags, cache=folder / "cache")
    summary = json.loads(cost.output)
    failed = sum(null.get("failed", 0) for null in summary["nulls"])
    print(
        f"{title}: {cost.wall:.1f} s, {cost.memory:.2f} GB, {summary['dof']:.1f} degrees of "
        f"freedom, {failed} mocks failed, global p {summary['global_p']}"
    )
    return cost


if __name__ == "__main__":
    for spacing in ("linear", "log"):
        mocks_against_dense_fits(spacing)
    with tempfile.TemporaryDirectory() as name:
        folder, cutoff = Path(name), [[1e-4, 1e-3]]
        target("  seconds", command(folder, "The paper's file").wall, at_most=15)
        target("  seconds", command(folder, "5000 bins", 5000, mocks=0).wall, at_most=10)
        cost = command(folder, "5000 bins of ln P", 5000, {"strength": 0.01}, mocks=0)
        target("  seconds", cost.wall, at_most=10)
        cost = command(folder, "100,000 mocks", mocks=100_000, ranges=cutoff)
        target("  GB", cost.memory, at_most=1)
        command(folder, "1000 mocks, each with its own S = N", mock_strength="choose")
        command(folder, "500 bins of ln P, 1000 mocks", 500, {"strength": 0.01}, mocks=1000)
    finish()
