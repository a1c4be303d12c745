"""A finished or running Cobaya chain, read from disk."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from cobaya.collection import SampleCollection
from cobaya.model import DummyModel
from cobaya.output import OutputReadOnly
from cobaya.yaml import yaml_load_file

from cobaya_pps import checks
from cobaya_pps.arrays import Array
from cobaya_pps.bridge.run.guest import public
from cobaya_pps.bridge.run.stored_rows import BURN_IN, drop_unfinished_row
from cobaya_pps.inference.chains import effective_samples
from cobaya_pps.inference.hmc.progress import least_effective_samples
from cobaya_pps.io import files
from cobaya_pps.models import inputs

_LEAST_ROWS = 10


@dataclass(frozen=True)
class Chain:
    """The samples of one run, without their burn-in.

    Attributes
    ----------
    info
        The run's full input, from its ``updated.yaml``.
    collections
        Cobaya's samples, one collection for each parallel chain.
    sampler, is_markov
        The options of the sampler that made it, and whether its rows are a Markov chain.
    """

    root: str
    info: dict[str, Any]
    collections: list[Any]
    sampler: dict[str, Any]
    is_markov: bool

    @property
    def name(self) -> str:
        return Path(self.root).name

    @property
    def sampled(self) -> list[str]:
        return list(self.collections[0].sampled_params)

    @property
    def params(self) -> list[str]:
        """The sampled parameters, then the derived ones other than the chi-squareds."""
        derived = self.collections[0].derived_params
        return self.sampled + [name for name in derived if not name.startswith("chi2__")]

    @cached_property
    def weights(self) -> Array:
        return self["weight"]

    def __getitem__(self, columns: str | list[str]) -> Array:
        """One column or several, with the parallel chains end to end."""
        return np.concatenate([part.data[columns].to_numpy(float) for part in self.collections])

    def effective_samples(self) -> dict[str, float]:
        """For each of `params`; infinite for one that is constant."""
        tables = [part.data for part in self.collections]
        if not self.is_markov:  # Nested samples are independent, but in order of likelihood.
            count = float(self.weights.sum() ** 2 / np.sum(self.weights**2))
            return {name: count if np.ptp(self[name]) else np.inf for name in self.params}
        rows = [table[self.params].to_numpy(float) for table in tables]
        weights = [table["weight"].to_numpy(float) for table in tables]
        is_batch = "max_warm_up" in self.sampler
        counts = (least_effective_samples if is_batch else effective_samples)(rows, weights)
        return dict(zip(self.params, counts.tolist(), strict=True))

    def upgrades(self, camb: str | None) -> list[str]:
        """A warning if the chain was run with a version of CAMB other than `camb`."""
        records = [(block or {}).get("version") for block in self.info.get("theory", {}).values()]
        used = [x.get("camb") for x in records if isinstance(x, dict)]
        used.append((self.info.get("theory", {}).get("camb") or {}).get("version"))
        return [
            f"The chain was run with CAMB {old}, and is compared here with CAMB {camb}."
            for old in used
            if old and camb and old != camb
        ]

    def to_getdist(self) -> Any:
        """The samples as GetDist's ``MCSamples``."""
        return self.collections[0].to_getdist(combine_with=self.collections[1:])


def chain_root(given: str | Path) -> str:
    """The output prefix that `given` is, or that it names if it is a YAML file."""
    name = str(given)
    if not name.endswith((".yaml", ".yml")):
        return name
    if not (output := inputs.load(name, is_model=False).get("output")):
        raise ValueError(f"{name} has no `output`, so it names no chain. Give the chain's prefix.")
    return str(output)


@public
def load_chain(root: str | Path, burn_in: float | None = None) -> Chain:
    """Read a chain.

    Parameters
    ----------
    root
        Its output prefix, or the YAML file that names it.
    burn_in
        The fraction to drop from the start of each parallel chain. By default 0.3, or none if
        `HMC` or a nested sampler made it, `MCMC` started at the best fit, or ``post``
        has skipped samples already.
    """
    root = chain_root(root)
    if not (described := files.output_path(root, "updated.yaml")).is_file():
        raise FileNotFoundError(
            f"There is no chain at {root}: {described} is missing. Give the `output` of a run."
        )
    output = OutputReadOnly(prefix=root)
    info = output.get_updated_info()
    name, sampler = _sampler(root, info)
    is_markov = sampler.get("sampler_type", "nested" if "polychord" in name else "mcmc") == "mcmc"
    if burn_in is None:
        is_skipped = (info.get("post") or {}).get("skip")
        is_burnt_in = is_skipped or sampler.get("start") == "fit" or "max_warm_up" in sampler
        burn_in = BURN_IN if is_markov and not is_burnt_in else 0.0
    if (burn_in := checks.number("burn_in", burn_in, at_least=0)) >= 1:
        raise ValueError(f"`burn_in` is a fraction below 1, not {burn_in:g}.")
    model = DummyModel(info["params"], info["likelihood"], info.get("prior"))
    collections = [part for part in _collections(output, model, burn_in or 0) if len(part)]
    if (rows := sum(map(len, collections))) < _LEAST_ROWS:
        raise ValueError(f"{root} has only {rows} samples after its burn-in. Let it run longer.")
    collections[0].reset_temperature(with_batch=collections[1:])
    return Chain(root, info, collections, sampler, is_markov)


def _collections(output: Any, model: Any, skip: float) -> Iterator[Any]:
    """From copies, since a sampler may still be writing, and Cobaya truncates a cut file."""
    paths = output.find_collections()
    with tempfile.TemporaryDirectory() as scratch:
        for number, path in enumerate(paths, start=1):
            if drop_unfinished_row(
                Path(copy := shutil.copyfile(path, f"{scratch}/{Path(path).name}"))
            ):
                options = {"load": True, "onload_skip": skip, "is_batch": len(paths) > 1}
                yield SampleCollection(model, output, name=str(number), file_name=copy, **options)


def _sampler(root: str, info: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Its name in lower case, and its options."""
    given = files.output_path(root, "input.yaml")
    if "sampler" not in info and given.is_file():  # After `post`, only this file has the sampler.
        info = yaml_load_file(str(given))
    name, options = next(iter((info.get("sampler") or {"": None}).items()))
    return name.lower(), options or {}
