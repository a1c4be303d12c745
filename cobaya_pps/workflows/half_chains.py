"""Cross-validation as Sealfon et al. (2005) do it: a chain on each half of the multipoles."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import cobaya
import numpy as np
from cobaya.conventions import OutPar

from cobaya_pps.arrays import Array
from cobaya_pps.bridge.bases.cmb import HELD_OUT, CmbComponent
from cobaya_pps.bridge.bases.smoothness import ROUGHNESS
from cobaya_pps.chains.chain import Chain, load_chain
from cobaya_pps.chains.strength import strength_of, supported_strengths
from cobaya_pps.io import files
from cobaya_pps.models import inputs
from cobaya_pps.models.fiducial import fixed_params
from cobaya_pps.models.node_model import NodeModel

HALVES = ("even", "odd")
_SEGMENTS = 8


def chain_scores(
    model: NodeModel,
    cosmology: Mapping[str, float],
    strengths: Array,
    prefix: Path | str | None,
    packages_path: str | None,
    force: bool,
) -> tuple[Array, Array]:
    """The score of each strength and its sampling error; NaN beyond the chains' reach.

    The chains run at the model's own strength, as ``PREFIX.cv-even`` and ``PREFIX.cv-odd``, each
    named after the half that it leaves out.
    """
    if isinstance(model.strength, str):
        raise ValueError("`method: chains` needs a number as the `strength` of `Smoothness`.")
    info = model.with_strength(model.ceiling if model.strength is None else model.strength)
    if len(blocks := inputs.blocks(info, "likelihood", CmbComponent)) != 1:
        raise ValueError("`method: chains` needs exactly one CMB likelihood.")
    ((name, block),) = blocks.items()
    info["params"] = fixed_params(info, cosmology)
    info["sampler"] = info.get("sampler") or {"cobaya_pps.MCMC": None}
    scores, variances = np.zeros((2, len(strengths)))
    with tempfile.TemporaryDirectory() as scratch:
        for half in HALVES:
            root = str(files.output_path(prefix or f"{scratch}/", f"cv-{half}"))
            likelihood = {**info["likelihood"], name: {**block, "hold_out": half}}
            changed = {**info, "likelihood": likelihood, "output": root}
            cobaya.run(changed, packages_path=packages_path, force=force)
            own, errors = _scores(load_chain(root), strengths)
            scores, variances = scores + own, variances + errors**2
    return scores, np.sqrt(variances)


def _scores(chain: Chain, strengths: Array) -> tuple[Array, Array]:
    """The held-out chi-squared of the sample that is best at each strength.

    Its error is how much that of the best sample of a part of the chain scatters about it.
    """
    held_out, (low, high) = chain[HELD_OUT], supported_strengths(chain)[1]
    changes = strengths - strength_of(chain)[1]
    objectives = chain[OutPar.minuslogpost] + np.outer(changes, chain[ROUGHNESS])
    scores = held_out[objectives.argmin(axis=1)]
    parts = np.array_split(np.arange(len(held_out)), _SEGMENTS)
    others = np.array([held_out[part][objectives[:, part].argmin(axis=1)] for part in parts])
    errors = np.sqrt(np.sum((others - scores) ** 2, axis=0) / (_SEGMENTS - 1))
    return np.where((low <= strengths) & (strengths <= high), scores, np.nan), errors
