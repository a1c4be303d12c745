"""A chain's samples recomputed with stock CAMB."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cobaya.model import Model
from cobaya.theories.camb import CAMB

from cobaya_pps import checks, files
from cobaya_pps.arrays import Array
from cobaya_pps.components import inputs
from cobaya_pps.components.base import find_all
from cobaya_pps.components.chain import Chain, load_chain
from cobaya_pps.components.cmb import has_mock_data
from cobaya_pps.components.cosmology import Cosmology
from cobaya_pps.components.spectrum_theory import spectrum_theory
from cobaya_pps.inference.chains import systematic_picks
from cobaya_pps.parallel import run_all, run_here
from cobaya_pps.response import sampling

MAX_SAMPLES = 100_000
_EVERY_L_UP_TO = 1500

_models: dict[str, Model] = {}


@dataclass(frozen=True)
class Verification:
    """How far a chain is from stock CAMB.

    Attributes
    ----------
    delta_chi2
        The chain's chi-squared minus CAMB's, for each sample that CAMB accepted. A constant offset
        leaves the posterior as it is; only the scatter matters.
    n_rejected
        The samples to which CAMB gave a zero posterior.
    derived_error
        For each derived parameter, the largest difference in units of its posterior's width.
    """

    delta_chi2: Array
    n_rejected: int
    derived_error: dict[str, float]
    simulated: bool

    @property
    def delta_chi2_mean(self) -> float:
        return float(self.delta_chi2.mean())

    @property
    def delta_chi2_sd(self) -> float:
        return float(self.delta_chi2.std(ddof=1))

    def summary(self) -> dict[str, Any]:
        """The result in types that JSON takes."""
        return {
            "delta_chi2_mean": self.delta_chi2_mean,
            "delta_chi2_sd": self.delta_chi2_sd,
            "delta_chi2_max": float(np.abs(self.delta_chi2 - self.delta_chi2_mean).max()),
            "n_samples": len(self.delta_chi2),
            "n_rejected": self.n_rejected,
            "derived_error": self.derived_error,
            "simulated": self.simulated,
        }


def verify(
    root: str | Path,
    *,
    samples: int = 50,
    extra_args: Mapping[str, Any] | None = None,
    burn_in: float | None = None,
    output: str | Path | None = None,
    packages_path: str | None = None,
    force: bool = False,
) -> Verification:
    """Recompute samples of a chain with Cobaya's own ``camb``, as in `reference_input`.

    Parameters
    ----------
    root, burn_in
        As for `load_chain`.
    samples
        How many, spread evenly through the chain's weight.
    extra_args
        Settings of CAMB to use in place of the chain's, such as a higher ``AccuracyBoost``.
    output
        If given, write ``OUTPUT.verify.json``; `force` overwrites it.
    """
    samples = checks.integer("samples", samples, 2, MAX_SAMPLES)
    extra_args, chain = checks.mapping("extra_args", extra_args), load_chain(root, burn_in)
    paths = files.output_paths(output, "verify.json")
    with files.writing(paths, force):
        result = _recompute(chain, samples, extra_args, packages_path)
        for path in paths:
            files.write_json(path, result.summary())
    return result


def _recompute(
    chain: Chain, samples: int, extra_args: Mapping[str, Any], packages_path: str | None
) -> Verification:
    info = reference_input(chain.info, extra_args, packages_path)
    rows = np.unique(systematic_picks(chain.weights, samples))
    points = [dict(zip(chain.sampled, x, strict=True)) for x in chain[chain.sampled][rows]]
    token = uuid.uuid4().hex
    try:
        # Built here first, so that a fault in the input is reported once and in full.
        model = _model(token, info, packages_path)
        job = partial(_evaluate, token, info, packages_path)
        # At one cosmology, each worker would only repeat the one slow run of CAMB.
        is_fixed = all(name.startswith("pps_") for name in chain.sampled)
        found = (run_here if is_fixed else run_all)(job, points, "Stock CAMB")
    finally:
        _models.clear()
    accepted = np.isfinite([point["logpost"] for point in found])
    if accepted.sum() < 2:
        raise ValueError(
            f"Stock CAMB gave a zero posterior at {len(rows)} samples of {chain.root}."
        )
    rows, found = rows[accepted], [point for point, ok in zip(found, accepted, strict=True) if ok]
    derived_error = {}
    for name, ess in chain.effective_samples().items():
        if name not in chain.sampled and np.isfinite(ess):
            width = chain[name].std()
            exact = np.array([point["derived"][name] for point in found])
            derived_error[name] = float(np.abs(chain[name][rows] - exact).max() / width)
    return Verification(
        chain["chi2"][rows] + 2 * np.array([sum(point["loglikes"].values()) for point in found]),
        int((~accepted).sum()),
        derived_error,
        has_mock_data(model),
    )


def reference_input(
    info: inputs.Info, extra_args: Mapping[str, Any], packages_path: str | None = None
) -> inputs.Info:
    """`info` with stock ``camb`` at every multipole, or for lensed data densely enough to equal it.

    For those, every multipole would take up to minutes and gigabytes for each sample.
    """
    defaults: dict[str, Any] = {}
    dense: dict[str, Any] = {"lSampleBoost": sampling.EVERY_L}
    with inputs.build_model(inputs.without_emulator(info), packages_path, quiet=True) as model:
        theory = spectrum_theory(model)
        lensed, lmax = False, 0
        for cosmology in find_all(model, Cosmology):
            lensed, lmax = cosmology.wanted.lensed, cosmology.wanted.lmax
            defaults |= {} if lensed else {"lens_potential_accuracy": 0}
            defaults |= {"WantTensors": True} if theory.tensor_inputs else {}
        for camb in find_all(model, CAMB):
            lensed, lmax = "Cl" in camb.requested(), camb.extra_args.get("lmax", 0)
        if lensed and lmax > _EVERY_L_UP_TO:
            resolution = theory.spectrum(model).basis.resolution
            dense["lSampleBoost"] = sampling.l_boost(resolution, lmax, least=4)
            dense[sampling.K_BOOST] = max(sampling.k_boost(resolution, lmax), 2)
    return inputs.with_stock_camb(info, defaults, dense | dict(extra_args))


def _model(token: str, info: inputs.Info, packages_path: str | None) -> Model:
    """The model, built once in each process."""
    if token not in _models:
        _models.clear()
        _models[token] = inputs.build_model(info, packages_path, quiet=True)
    return _models[token]


def _evaluate(
    token: str, info: inputs.Info, packages_path: str | None, point: dict[str, float]
) -> dict[str, Any]:
    return dict(_model(token, info, packages_path).logposterior(point, as_dict=True))
