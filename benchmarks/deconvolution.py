"""The deconvolution: its speed, its calibration, and its convergence with the bins."""

import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from cobaya.yaml import yaml_dump
from common import INPUTS, finish, run, target
from scipy.linalg import cho_factor, cho_solve
from scipy.stats import kstest
from threadpoolctl import threadpool_limits

from cobaya_pps import deconvolve
from cobaya_pps.analysis.mocks import BATCH, Mocks
from cobaya_pps.analysis.scan import WindowScan
from cobaya_pps.analysis.significance import p_value
from cobaya_pps.analysis.windows import ScanOptions, Windows
from cobaya_pps.inference.newton import minimise
from cobaya_pps.models import inputs
from cobaya_pps.workflows.deconvolution import Analysis
from cobaya_pps.workflows.deconvolution_options import Options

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
    kernel = analysis.setting.run.kernel(spectrum.basis).matrix * spectrum.scale.unit
    roughness = 2 * strength * fit.posterior.penalty.matrix.toarray()
    posterior, costs, apart = replace(fit.posterior, strength=strength), [], 0.0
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
                minimise(replace(posterior, likelihood=sky), start=fit.y, near=True)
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


def calibration(spectra):
    """The global p of 1000 featureless skies, whose tilt is not that of the mocks."""
    info = inputs.load(PAPER)
    info["likelihood"]["cobaya_pps.WMAP1"]["spectra"] = spectra
    analysis = Analysis(Options(info, {}), {})
    null, truth = analysis.nulls
    windows = Windows(analysis.deconvolver, analysis.reach, ScanOptions())
    scan = WindowScan(windows, null, Mocks(1000, (1,)))

    def maxima(dl, mocks):
        batches = mocks.run(scan, analysis.likelihood, dl, "Skies")
        return np.concatenate([np.abs(values).max(axis=1) for values, _ in batches])

    p = p_value(maxima(truth.dl, Mocks(1000, (2,))), maxima(null.dl, Mocks(10_000, (3,))))
    print(f"{spectra}: Kolmogorov-Smirnov p of uniformity {kstest(p, 'uniform').pvalue:.2f}")
    target("  skies of 1000 with a global p below 0.05", np.sum(p < 0.05), at_least=30, at_most=72)


def doubling(title, bins, smoothness):
    info, results = inputs.load(PAPER) | {"deconvolve": {"mocks": 0}}, []
    info["likelihood"]["cobaya_pps.Smoothness"] = smoothness
    for factor in (1, 2):
        info["theory"]["cobaya_pps.BinnedPPS"] = bins | {"n_bins": factor * bins["n_bins"]}
        results.append(deconvolve(info))
    coarse, fine = results
    moved = np.abs(np.interp(np.log(coarse.k), np.log(fine.k), fine.power) - coarse.power)
    nodes = (coarse.resolution_width / np.gradient(np.log(coarse.k)))[coarse.constrained].min()
    print(
        f"{title}: {coarse.dof:.0f} degrees of freedom, {nodes:.1f} nodes across the finest kernel"
    )
    return (moved / coarse.sigma_II)[coarse.constrained].max()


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
    for spectra in (["tt"], ["tt", "te"]):
        calibration(spectra)
    moved = doubling("500 bins of ln P", {"n_bins": 500}, {"strength": 0.01})
    target("  doubling them moves P, in sigma II", moved, at_most=0.05)
    paper = inputs.load(PAPER)["theory"]["cobaya_pps.BinnedPPS"]
    for count in (500, 2500):
        smoothness = {"order": 1, "variable": "k", "strength": 8.5e-4}
        moved = doubling(f"{count} of the paper's bins", paper | {"n_bins": count}, smoothness)
        print(f"  doubling them moves P, in sigma II: {moved:.2g}")
    with tempfile.TemporaryDirectory() as name:
        folder, cutoff = Path(name), [[1e-4, 1e-3]]
        target("  seconds", command(folder, "The paper's file").wall, at_most=15)
        target("  seconds", command(folder, "5000 bins", 5000, mocks=0).wall, at_most=10)
        cost = command(folder, "5000 bins of ln P", 5000, {"strength": 0.01}, mocks=0)
        target("  seconds", cost.wall, at_most=10)
        cost = command(folder, "100,000 mocks", mocks=100_000, ranges=cutoff, mock_strength="hold")
        target("  GB", cost.memory, at_most=1)
        command(folder, "1000 mocks, each with its own S = N", mock_strength="choose")
        command(folder, "500 bins of ln P, 1000 mocks", 500, {"strength": 0.01}, mocks=1000)
    finish()
