"""Move a stored chain to another strength."""

import copy
from argparse import ArgumentParser, Namespace
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from cobaya.conventions import OutPar, get_chi2_name
from cobaya.output import OutputReadOnly
from cobaya.tools import has_non_yaml_reproducible
from cobaya.yaml import yaml_dump

from cobaya_pps import checks
from cobaya_pps.analysis.reweighting import efficiency, factors
from cobaya_pps.bridge.bases.smoothness import ROUGHNESS
from cobaya_pps.bridge.run.guest import public
from cobaya_pps.bridge.run.hooks import descriptions
from cobaya_pps.chains.chain import Chain, load_chain
from cobaya_pps.chains.strength import strength_of, supported_strengths
from cobaya_pps.commands.arguments import Outcome, add_burn_in
from cobaya_pps.io import files
from cobaya_pps.models import inputs

_OF_A_RUN = ("input.yaml", "updated.dill_pickle", "checkpoint", "progress", "covmat")


@dataclass(frozen=True)
class Reweighted:
    """A chain written under `root`.

    Attributes
    ----------
    ess, original_ess
        The fewest effective samples of any parameter, after and before.
    supported
        The lowest and highest strength to which the original can be moved.
    """

    root: str
    strength: float
    original_strength: float
    ess: float
    original_ess: float
    supported: tuple[float, float]

    def summary(self) -> dict[str, Any]:
        """The numbers, in types that JSON takes."""
        return asdict(self)


@public
def reweight(
    root: str | Path,
    strength: float,
    *,
    output: str | Path | None = None,
    burn_in: float | None = None,
    force: bool = False,
) -> Reweighted:
    """Write the chain `root`, without its burn-in, as it would be at `strength`.

    Parameters
    ----------
    root, burn_in
        As for `load_chain`.
    output
        The new chain's prefix; by default ``ROOT_strength0.2`` or the like.
    force
        Replace a chain that is there.

    Raises
    ------
    ValueError
        If the weights would collapse. The message gives the strengths that the chain supports.
    """
    strength = checks.number("strength", strength, at_least=0)
    chain = load_chain(root, burn_in)
    name, old = strength_of(chain)
    before, (low, high) = supported_strengths(chain)
    if not low <= strength <= high:
        raise ValueError(
            f"At strength {strength:g} the weights of {chain.root} collapse. Run at {old:g}, it "
            f"supports {low:.2g} to {high:.2g}. Run a new chain nearer the strength you want."
        )
    prefix = str(output or f"{chain.root}_strength{strength:g}")
    described = files.output_path(prefix, "updated.yaml")
    if described.resolve() == files.output_path(chain.root, "updated.yaml").resolve():
        raise ValueError("`output` is the chain itself. Give another prefix.")
    pattern = OutputReadOnly(prefix=prefix).collection_regexp()
    earlier = [path for path in described.parent.glob("*") if pattern.fullmatch(path.name)]

    earlier += descriptions(prefix)
    earlier += files.output_paths(prefix, *_OF_A_RUN)
    change, first = strength - old, 0
    weights = chain.weights * factors(chain[ROUGHNESS], change)
    weights *= chain.weights.sum() / weights.sum()
    texts = {}
    for number, collection in enumerate(chain.collections, start=1):
        table = collection.data.copy()
        table[OutPar.weight], first = weights[first : first + len(table)], first + len(table)
        table[OutPar.minuslogpost] += change * table[ROUGHNESS]
        for column in (OutPar.chi2, get_chi2_name(name)):
            table[column] += 2 * change * table[ROUGHNESS]
        kept = table[table[OutPar.weight] > 1e-30].to_numpy(float)
        texts[files.output_path(prefix, f"{number}.txt")] = kept, " ".join(table.columns)
    with files.writing([described, *sorted({*texts, *earlier})], force):
        for path, (rows, header) in texts.items():
            with files.replacing(path) as scratch:
                np.savetxt(scratch, rows, "%.12g", header=header)
        info = _describe(chain, name, strength, prefix)
        files.write_text(described, yaml_dump(info))
        if has_non_yaml_reproducible(info):  # Cobaya reads its functions from there.
            with files.replacing(files.output_path(prefix, "updated.dill_pickle")) as scratch:
                scratch.write_bytes(cloudpickle.dumps(info))
    after = before * efficiency(chain[ROUGHNESS], chain.weights, change)
    return Reweighted(prefix, strength, old, after, before, (low, high))


def _describe(chain: Chain, name: str, strength: float, prefix: str) -> inputs.Info:
    info = copy.deepcopy(chain.info)
    info["likelihood"][name] |= {"strength": strength, "version": None}
    for options in (info.get("sampler") or {}).values():
        if options and "temperature" in options:
            options["temperature"] = 1
    # As after Cobaya's own `post`, a skip tells readers that the burn-in is gone.
    return info | {"output": Path(prefix).name, "post": {"skip": 1}}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("root", metavar="ROOT", help="a chain's prefix, or its YAML")
    parser.add_argument("-s", "--strength", type=float, required=True, help="the new strength")
    parser.add_argument("-o", "--output", help="the new chain's prefix (default: ROOT_strengthX)")
    add_burn_in(parser)


def run(args: Namespace) -> Outcome:
    result = reweight(
        args.root, args.strength, output=args.output, burn_in=args.burn_in, force=args.force
    )
    low, high = result.supported
    return result.summary(), (
        f"Wrote {result.root} at strength {result.strength:g}, with {result.ess:.0f} of "
        f"{result.original_ess:.0f} effective samples.\n"
        f"The original, at {result.original_strength:g}, supports {low:.2g} to {high:.2g}."
    )
