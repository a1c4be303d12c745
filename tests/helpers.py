"""Generated data and small inputs that several test modules use."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cobaya import get_model

from cobaya_pps.boltzmann import library
from cobaya_pps.spectrum.scale import Scale
from cobaya_pps.spectrum.template import FixedSpectrum, TemplateOptions

INPUTS = Path(__file__).resolve().parents[1] / "input_yaml"
COSMOLOGY = {"ombh2": 0.0224, "omch2": 0.12, "H0": 67.4, "tau": 0.06}
QUICK_CAMB = {"mnu": 0, "DoLensing": False, "lens_potential_accuracy": 0}
SKY = {"cosmology": {"mnu": 0}, "experiment": {"preset": "wmap", "lmax": 400}}
AS_THE_SKY = {"max_eta_k": 4500}  # For so few multipoles CAMB's default stops early in k.

recent_camb = pytest.mark.skipif(
    library.release() < (2, 1), reason="An older CAMB is too inexact to be the reference for this."
)


def command(name, *args, cwd, status=0):
    line = [str(Path(sys.executable).with_name(name)), *map(str, args)]
    done = subprocess.run(line, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def toy_spectra(lmax=900):
    """TT, TE and EE of about the right size and shape."""
    ell = np.arange(lmax + 1)
    tt = 1000 + 4000 * np.sin(ell / 140) ** 2 * np.exp(-ell / 500)
    ee = 0.05 + 30 * (ell / 900) ** 2
    return np.array([tt, 0.4 * np.sqrt(tt * ee) * np.cos(ell / 50), ee]) * (ell >= 2)


def fixed_spectrum(options, unit=1e-10):
    return FixedSpectrum("spectrum", TemplateOptions.read(options, Scale("P", unit), {}))


def write_wmap_files(folder):
    rng, dl = np.random.default_rng(7), toy_spectra()
    ell = np.arange(2, 901)
    noise, sky = 0.01 * ell**2 * np.exp(4e-6 * ell**2), 0.85 - 1e-4 * ell
    modes = (2 * ell + 1) * sky**2
    tt = (dl[0, 2:] + noise) * rng.chisquare(modes) / modes - noise
    short = ell[:511]
    sigma = np.sqrt((dl[0, short] + noise[:511]) * (dl[2, short] + 2 * noise[:511]) / modes[:511])
    te = dl[1, short] + sigma * rng.standard_normal(511)

    def pairs(count, size):
        first, second = np.triu_indices(count, 1)
        values = np.round(size * rng.standard_normal(len(first)) / (second - first), 7)
        return first + 2, second + 2, values

    first, second, r = pairs(899, 0.02)
    tables = {
        "tt_diag": np.round(np.column_stack([ell, tt, noise, sky]), 6),
        "te_diag": np.round(
            np.column_stack([short, te, tt[:511], noise[:511], 2 * noise[:511]]), 6
        ),
        "tt_offdiag": np.column_stack([first, second, pairs(899, 100.0)[2], r]),
        "te_offdiag": np.column_stack(pairs(511, 0.03)),
    }
    for name, table in tables.items():
        np.savetxt(folder / f"{name}.dat", table, fmt="%.13g")
    return SimpleNamespace(folder=folder, **tables)


def small_input(spectrum=None, theory=None, likelihood=None, params=None, **rest):
    """A five-knot spline on a short simulated sky, at a fixed cosmology, unless told otherwise."""
    return {
        "theory": {
            **(spectrum or {"cobaya_pps.SplinePPS": {"k_min": 3e-4, "k_max": 0.05}}),
            **(theory or fast_cl()),
        },
        "likelihood": likelihood or {"cobaya_pps.Simulated": SKY},
        "params": {k: v for k, v in {**COSMOLOGY, **(params or {})}.items() if v is not ...},
        "debug": 30,
        **rest,
    }


def fast_cl(extra_args=None, **options):
    return {"cobaya_pps.FastCl": {"extra_args": QUICK_CAMB | (extra_args or {}), **options}}


def stock_camb(extra_args=None):
    return {"camb": {"external_primordial_pk": True, "extra_args": QUICK_CAMB | (extra_args or {})}}


def spectra_model(spectrum, theory, lmax=400, params=None):
    """A model with no data that gives unlensed spectra."""
    probe = {"external": lambda _self: 0.0, "requires": {"unlensed_Cl": {"tt": lmax}}}
    return get_model(small_input(spectrum, theory, {"probe": probe}, params, stop_at_error=True))


def evaluated(theory, requires, template=None, params=None):
    """The provider of a model with no data and a fixed template, once it has been evaluated."""
    spectrum = {"cobaya_pps.TemplatePPS": {"amplitude": 21, "n_s": 0.965, **(template or {})}}
    probe = {"probe": {"external": lambda _self: 0.0, "requires": requires}}
    model = get_model(small_input(spectrum, theory, probe, params, stop_at_error=True))
    assert np.isfinite(model.logposterior({}).logpost)
    return model.provider


def both_theories(extra_args=None, **options):
    """`FastCl` and stock ``camb``, with CAMB's own defaults."""
    block = {"extra_args": extra_args or {}, **options}
    return {"cobaya_pps.FastCl": block}, {"camb": block | {"external_primordial_pk": True}}


def spectra_at(model, point, lmax=400):
    assert np.isfinite(model.loglikes(point)[0]).all()
    cls = model.provider.get_unlensed_Cl(ell_factor=True)
    return np.array([cls[name][: lmax + 1] for name in ("tt", "te", "ee")])


def cosmic_variance_chi2(dl, reference):
    ell = np.arange(2, dl.shape[1])
    return np.sum((ell + 0.5) * (dl[0, 2:] / reference[0, 2:] - 1) ** 2)


def deconvolution_input(bins=None, smoothness=None, sky=None, **block):
    """Sixty bins on a short simulated sky of TT."""
    spectrum = {
        "cobaya_pps.BinnedPPS": {"n_bins": 60, "k_min": 2e-4, "k_max": 0.04, **(bins or {})}
    }
    likelihood = {
        "cobaya_pps.Simulated": {**SKY, "spectra": ["tt"], **(sky or {})},
        "cobaya_pps.Smoothness": {"strength": 0.05, **(smoothness or {})},
    }
    return small_input(spectrum, fast_cl(AS_THE_SKY), likelihood, deconvolve=block)


def write_bands(folder, dl, seed=3):
    """Correlated bands of TT, TE and EE, 10 multipoles wide, that scatter about `dl`."""
    first = np.arange(10, dl.shape[1] - 9, 10)
    ell, rng = np.arange(dl.shape[1]), np.random.default_rng(seed)
    windows = ((first[:, None] <= ell) & (ell < first[:, None] + 10)) / 10
    model = dl[:3] @ windows.T
    sizes = np.array([model[0], np.sqrt(model[0] * model[2]), model[2]])
    errors = (sizes / np.sqrt(10 * first)).ravel()
    lags = np.abs(np.subtract.outer(*[np.arange(len(errors))] * 2))
    covariance = np.outer(errors, errors) * 0.3**lags
    data = model.ravel() + np.linalg.cholesky(covariance) @ rng.standard_normal(len(errors))
    for name, *columns in zip(
        ("tt", "te", "ee"), *(x.reshape(3, -1) for x in (data, errors)), strict=True
    ):
        np.savetxt(folder / f"{name}.txt", np.column_stack([first, first + 9, *columns]))
    np.savetxt(folder / "cov.txt", covariance)
    options = {
        "path": str(folder),
        "data": {name: f"{name}.txt" for name in ("tt", "te", "ee")},
        "columns": ["lmin", "lmax", "D_l", "error"],
        "covariance": "cov.txt",
    }
    return SimpleNamespace(
        folder=folder, options=options, windows=windows, data=data, covariance=covariance
    )


def source_of(model):
    return model.theory["cobaya_pps.FastCl.cosmology"].source


def pilot_samples(model, count):
    """Distinct samples from the pilot chains of a model that has been through its set-up."""
    return model.theory["cobaya_pps.FastCl.cosmology"].pilot.tuning.samples[-count:].copy()
