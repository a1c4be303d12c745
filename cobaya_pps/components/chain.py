"""A finished or running Cobaya chain, read from disk."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from cobaya import mpi
from cobaya.collection import SampleCollection
from cobaya.input import load_input_file
from cobaya.model import DummyModel
from cobaya.output import OutputReadOnly
from cobaya.yaml import yaml_load_file

from cobaya_pps import checks, files
from cobaya_pps.arrays import Array
from cobaya_pps.components.smoothness import ROUGHNESS
from cobaya_pps.inference.chains import effective_samples

BURN_IN = 0.3
"""The fraction to drop of a chain that did not start at the best fit."""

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
    """

    root: str
    info: dict[str, Any]
    collections: list[Any]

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
        counts = effective_samples(
            [table[self.params].to_numpy(float) for table in tables],
            [table["weight"].to_numpy(float) for table in tables],
        )
        return dict(zip(self.params, counts.tolist(), strict=True))

    def to_getdist(self) -> Any:
        """The samples as GetDist's ``MCSamples``."""
        return self.collections[0].to_getdist(combine_with=self.collections[1:])


def is_statistic(name: str) -> bool:
    """Whether a derived column is a sum of squares, and says nothing of the model itself."""
    return name.startswith("chi2__") or name == ROUGHNESS


def chain_root(given: str | Path) -> str:
    """The output prefix that `given` is, or that it names if it is a YAML file."""
    name = str(given)
    return str(load_input_file(name)["output"]) if name.endswith((".yaml", ".yml")) else name


def load_chain(root: str | Path, burn_in: float | None = None) -> Chain:
    """Read a chain.

    Parameters
    ----------
    root
        Its output prefix, or the YAML file that names it.
    burn_in
        The fraction to drop from the start of each parallel chain. By default 0.3, or none if
        `HMC` made it, `MCMC` started at the best fit, or ``post`` has skipped samples already.
    """
    root = chain_root(root)
    if not (described := files.output_path(root, "updated.yaml")).is_file():
        raise FileNotFoundError(
            f"There is no chain at {root}: {described} is missing. Give the `output` of a run."
        )
    output = OutputReadOnly(prefix=root)
    info = output.get_updated_info()
    if burn_in is None:
        burn_in = 0.0 if _is_burnt_in(root, info) else BURN_IN
    if (burn_in := checks.number("burn_in", burn_in, at_least=0)) >= 1:
        raise ValueError(f"`burn_in` is a fraction below 1, not {burn_in:g}.")
    model = DummyModel(info["params"], info["likelihood"], info.get("prior"))
    collections = [part for part in _collections(output, model, burn_in or 0) if len(part)]
    if (rows := sum(map(len, collections))) < _LEAST_ROWS:
        raise ValueError(f"{root} has only {rows} samples after its burn-in. Let it run longer.")
    collections[0].reset_temperature(with_batch=collections[1:])
    return Chain(root, info, collections)


def prepare_to_resume(output: Any) -> None:
    """Leave only whole rows in this rank's chain, if the run is being resumed."""
    if output.is_resuming():
        _drop_unfinished_row(Path(output.prepare_collection(name=str(1 + mpi.rank()))[0]))


def _collections(output: Any, model: Any, skip: float) -> Iterator[Any]:
    """From copies, since a sampler may still be writing, and Cobaya truncates a cut file."""
    paths = output.find_collections()
    with tempfile.TemporaryDirectory() as scratch:
        for number, path in enumerate(paths, start=1):
            if _drop_unfinished_row(
                Path(copy := shutil.copyfile(path, f"{scratch}/{Path(path).name}"))
            ):
                options = {"load": True, "onload_skip": skip, "is_batch": len(paths) > 1}
                yield SampleCollection(model, output, name=str(number), file_name=copy, **options)


def _drop_unfinished_row(path: Path) -> bool:
    """Say whether any sample is left. Cobaya would read a line that a kill cut short as one."""
    content = path.read_bytes() if path.is_file() else b""
    if content.count(b"\n") < 2:  # Cobaya writes the header anew.
        path.unlink(missing_ok=True)
        return False
    os.truncate(path, content.rindex(b"\n") + 1)
    return True


def _is_burnt_in(root: str, info: dict[str, Any]) -> bool:
    given = files.output_path(root, "input.yaml")
    if "sampler" not in info and given.is_file():  # After `post`, only this file has the sampler.
        info = yaml_load_file(str(given))
    samplers = (info.get("sampler") or {}).values()
    skipped = (info.get("post") or {}).get("skip")
    return bool(skipped) or any(
        options.get("start") == "fit" or "max_warm_up" in options
        for options in filter(None, samplers)
    )
