"""Write mock skies as files that WMAP1 reads."""

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_pps import checks
from cobaya_pps.analysis.mocks import BATCH, Mocks
from cobaya_pps.arrays import Array
from cobaya_pps.bridge.external import external_likelihoods
from cobaya_pps.bridge.run.guest import public
from cobaya_pps.commands.arguments import Outcome, add_mocks, add_paths
from cobaya_pps.components.simulated import Simulated
from cobaya_pps.components.wmap1 import WMAP1
from cobaya_pps.io import files, provenance
from cobaya_pps.likelihoods.experiment import Experiment
from cobaya_pps.likelihoods.wmap_files import FILES, TT_LMAX
from cobaya_pps.likelihoods.wmap_survey import Survey
from cobaya_pps.models import inputs
from cobaya_pps.models.fiducial import FiducialModel, fit_fiducial, over_power_law, power_law
from cobaya_pps.spectrum.base import Spectrum

MAX_SKIES = 10_000
_DEFAULTS: dict[str, Any] = {"mocks": 1, "seed": 0, "spectrum": None, "cosmology": {}}
_STREAM = 100  # Apart from the streams of a deconvolution, which may be given the same seed.


@dataclass(frozen=True, eq=False)
class Simulation:
    """The `folders` written, one for each sky, and their truth: `power` at `k`, and `dl`."""

    folders: list[Path]
    k: Array
    power: Array
    dl: Array
    cosmology: dict[str, float]
    seed: int
    notes: list[str]
    provenance: dict[str, Any]

    def summary(self) -> dict[str, Any]:
        """All but `dl`, in types that JSON takes."""
        return {
            "folders": [str(folder) for folder in self.folders],
            **{name: getattr(self, name) for name in ("seed", "cosmology", "notes", "provenance")},
            "k": self.k.tolist(),
            "power": self.power.tolist(),
        }


@public
def simulate(
    source: inputs.Input,
    *,
    output: str | Path | None = None,
    packages_path: str | None = None,
    force: bool = False,
    **options: Any,
) -> Simulation:
    """Draw skies with the noise of the input's likelihood, and write each as WMAP's files.

    Parameters
    ----------
    source
        A Cobaya input: a dictionary or a YAML file.
    output
        Skies go to the folders ``OUTPUT.simulate/1``, ``2`` and so on, and their truth to
        ``OUTPUT.simulate.json``. By default it is the input's ``output``.
    force
        Replace those files.
    options
        Entries to use in place of those in the input's ``simulate`` block.
    """
    info = inputs.load(source)
    block = checks.settings("simulate", _DEFAULTS, info.get("simulate"), options)
    count = checks.integer("mocks", block["mocks"], 1, MAX_SKIES)
    seed = checks.integer("seed", block["seed"], 0)
    if not (output := output or info.get("output")):
        raise ValueError("Say where to write the skies, with --output or `output` in the input.")
    root, described = (files.output_path(output, name) for name in ("simulate", "simulate.json"))
    folders = [root / str(i + 1) for i in range(count)]
    earlier = [folder for folder in root.glob("*") if folder.name.isdigit() and folder.is_dir()]
    skies = [folder / name for folder in sorted({*folders, *earlier}) for name in FILES]
    with files.writing([described, *skies], force):
        result = _draw(info, block, folders, seed, packages_path)
        files.write_json(described, result.summary())
    for folder in earlier:
        if not any(folder.iterdir()):
            folder.rmdir()
    return result


def _draw(
    info: inputs.Info,
    block: dict[str, Any],
    folders: list[Path],
    seed: int,
    packages_path: str | None,
) -> Simulation:
    fiducial = fit_fiducial(info, block["cosmology"], packages_path)
    survey = _survey(fiducial)
    spectrum, params, dl = _truth(fiducial, block["spectrum"])

    # Whole batches, so that a sky depends on its number and the seed but not on the count.
    mocks, remaining = Mocks(-(-len(folders) // BATCH) * BATCH, (seed, _STREAM)), iter(folders)
    for skies in mocks.run(lambda skies, _: skies, survey.likelihood(), dl, "Writing skies"):
        for i, folder in zip(range(BATCH), remaining, strict=False):
            like = None if folder == folders[0] else folders[0]
            survey.write(folder, skies.select(i).measurements(dl), like)
    k = np.geomspace(1e-5, 0.3, 1000)
    cosmology, notes = fiducial.cosmology_at(fiducial.x), fiducial.notes(held=True)
    return Simulation(
        folders, k, spectrum.power(params, k), dl, cosmology, seed, notes, provenance.summary()
    )


def _survey(fiducial: FiducialModel) -> Survey:
    others = [other for other in external_likelihoods(fiducial.model) if other.reads]
    if len(fiducial.components) + len(others) > 1:
        raise ValueError("Skies are drawn for one experiment, and the input has several.")
    for component in fiducial.components:
        if isinstance(component, Simulated):
            return Survey.of(Experiment.from_option(component.experiment))
        if isinstance(component, WMAP1):
            return Survey.read(
                component.folder(), component.tt_off_diagonal, component.te_off_diagonal
            )
    raise ValueError("Skies are written as WMAP's files, so this needs `WMAP1` or `Simulated`.")


def _truth(fiducial: FiducialModel, option: Any) -> tuple[Spectrum, Array, Array]:
    """The spectrum, its parameters and its ``dl``."""
    of_sky = (fiducial.truth.template, fiducial.truth.params) if fiducial.truth else None
    known = fiducial.template if fiducial.is_own else of_sky
    if option is None and known:
        run = fiducial.run([known[0].basis.resolution], lmax=TT_LMAX)
    else:
        run = fiducial.run([over_power_law("spectrum", option).resolution], lmax=TT_LMAX)
        assert fiducial.likelihood is not None
        fitted = power_law(run.about(*fiducial.template), fiducial.likelihood)
        fixed = over_power_law("spectrum", option, fitted)
        known = fixed.template, fixed.params
    return *known, run.spectra(*known)[:3]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="YAML", help="a Cobaya input file")
    add_mocks(parser, "how many skies")
    add_paths(parser, "the file's `output`")


def run(args: Namespace) -> Outcome:
    result = simulate(
        args.input,
        output=args.output,
        packages_path=args.packages_path,
        force=args.force,
        mocks=args.mocks,
        seed=args.seed,
    )
    first, count = result.folders[0], len(result.folders)
    where = f"a mock sky in {first}" if count == 1 else f"{count} mock skies in {first.parent}"
    lines = [*result.notes, f"Wrote {where}. Give a sky's folder to WMAP1 as its `path`."]
    return result.summary(), "\n".join(lines)
