"""Recompute samples of a chain with stock CAMB, sampled densely in l."""

import uuid
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cobaya.model import Model
from cobaya.theories.camb import CAMB
from cobaya.yaml import yaml_load

from cobaya_pps import checks
from cobaya_pps.analysis.goodness import leading
from cobaya_pps.arrays import Array
from cobaya_pps.boltzmann import sampling
from cobaya_pps.boltzmann.library import with_this_camb
from cobaya_pps.bridge.bases.cmb import has_mock_data
from cobaya_pps.bridge.bases.component import find_all
from cobaya_pps.bridge.bases.spectrum import spectrum_theory
from cobaya_pps.bridge.boltzmann.helper import CosmologyHelper
from cobaya_pps.bridge.run.guest import public
from cobaya_pps.chains.chain import Chain, chain_root, load_chain
from cobaya_pps.commands.arguments import Outcome, add_burn_in, add_paths
from cobaya_pps.inference.chains import systematic_picks
from cobaya_pps.io import files, provenance
from cobaya_pps.models import inputs
from cobaya_pps.parallel import run_all, run_here

MAX_SAMPLES = 100_000
MAX_SCATTER = 0.5
"""In chi-squared. A scatter s can move a mean by s/2 of its standard deviation."""

_LARGEST_DERIVED_ERROR = 0.5  # Standard deviations.
_RANGE_IN_K = ("lens_potential_accuracy", "max_eta_k")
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
    upgrades, provenance
        Any change of CAMB since the chain was run; the versions, files and functions used now.
    """

    delta_chi2: Array
    n_rejected: int
    derived_error: dict[str, float]
    simulated: bool
    upgrades: list[str]
    provenance: dict[str, Any]

    @property
    def passed(self) -> bool:
        """Whether the scatter is too small to change the posterior."""
        return self.delta_chi2_sd <= MAX_SCATTER

    @property
    def warnings(self) -> list[str]:
        """The reasons not to trust the chain."""
        found = [
            f"The chain is not the posterior of stock CAMB: its chi2 scatters by "
            f"{self.delta_chi2_sd:.2g}, and the limit is {MAX_SCATTER}. Run it again with a lower "
            "`tolerance`, or with more accurate settings."
        ] * (not self.passed)
        found += [
            f"`{name}` is off by up to {error:.2g} of its standard deviation."
            for name, error in self.derived_error.items()
            if error > _LARGEST_DERIVED_ERROR
        ]
        if self.n_rejected:
            found.append(f"Stock CAMB gave a zero posterior at {self.n_rejected} further samples.")
        return found + self.upgrades

    @property
    def delta_chi2_mean(self) -> float:
        return float(self.delta_chi2.mean())

    @property
    def delta_chi2_sd(self) -> float:
        return float(self.delta_chi2.std(ddof=1))

    def summary(self) -> dict[str, Any]:
        """The result in types that JSON takes."""
        return {
            "passed": self.passed,
            "warnings": self.warnings,
            "delta_chi2_mean": self.delta_chi2_mean,
            "delta_chi2_sd": self.delta_chi2_sd,
            "delta_chi2_max": float(np.abs(self.delta_chi2 - self.delta_chi2_mean).max()),
            "n_samples": len(self.delta_chi2),
            "n_rejected": self.n_rejected,
            "derived_error": self.derived_error,
            "simulated": self.simulated,
            "provenance": self.provenance,
        }


@public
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
        job = with_this_camb(partial(_evaluate, token, info, packages_path))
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
        chain.upgrades(provenance.summary()["camb"]),
        provenance.summary(),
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
        for cosmology in find_all(model, CosmologyHelper):
            lensed, lmax = cosmology.wanted.lensed, cosmology.wanted.lmax
            if not lensed and cosmology.source:  # `camb` would go further in k than these need.
                used = cosmology.source.exact.args
                defaults |= {name: used[name] for name in _RANGE_IN_K if name in used}
            defaults |= {"WantTensors": True} if theory.tensor_inputs else {}
        for camb in find_all(model, CAMB):
            lensed, lmax = "Cl" in camb.requested(), camb.extra_args.get("lmax", 0)
        resolution = theory.spectrum(model).basis.resolution
        if lensed and lmax > _EVERY_L_UP_TO:
            dense["lSampleBoost"] = sampling.l_boost(resolution, lmax, least=4)
            dense[sampling.K_BOOST] = max(sampling.k_boost(resolution, lmax), 2)
        if lensed and sampling.needs_all_angles(resolution, lmax):
            dense[sampling.ALL_ANGLES] = True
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


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("root", metavar="ROOT", help="a chain's prefix, or its YAML")
    parser.add_argument("-n", "--samples", type=int, default=50, help="how many (default: 50)")
    parser.add_argument(
        "--extra-args",
        metavar="YAML",
        default="",
        help="CAMB settings to use in place of the chain's, such as '{AccuracyBoost: 2}'",
    )
    add_burn_in(parser)
    add_paths(parser, "ROOT")


def run(args: Namespace) -> Outcome:
    result = verify(
        args.root,
        samples=args.samples,
        extra_args=yaml_load(args.extra_args),
        burn_in=args.burn_in,
        output=args.output or chain_root(args.root),
        packages_path=args.packages_path,
        force=args.force,
    )
    lines = [
        *leading(result.warnings),
        f"chi2 of the chain minus stock CAMB's, over {len(result.delta_chi2)} samples"
        + (" of simulated data:" if result.simulated else ":"),
        f"  scatter {result.delta_chi2_sd:.3f}",
        f"  mean    {result.delta_chi2_mean:+.3f} (an offset leaves the posterior unchanged)",
    ]
    if result.derived_error:
        name, error = max(result.derived_error.items(), key=lambda item: item[1])
        lines.append(f"Largest error of a derived parameter: {error:.2g} sigma, in {name}")
    return result.summary(), "\n".join(lines)
