"""The data of a model, likelihood by likelihood, for its goodness of fit."""

from collections.abc import Mapping

from cobaya.likelihoods.base_classes import BAO
from cobaya.model import Model

from cobaya_pps.analysis.goodness import DataSet
from cobaya_pps.bridge.adapters import as_bands
from cobaya_pps.bridge.bases.cmb import CmbComponent
from cobaya_pps.bridge.bases.component import find_all
from cobaya_pps.bridge.external import ExternalLikelihood, external_likelihoods


def data_sets(model: Model, chi2: Mapping[str, float]) -> list[DataSet]:
    """Every likelihood but `Smoothness`, given the `chi2` of each by name."""
    sizes: dict[str, tuple[int | None, int]] = {
        part.get_name(): (part.core.size, part.noiseless) for part in find_all(model, CmbComponent)
    }
    sizes |= {other.name: (_count(other), 0) for other in external_likelihoods(model)}
    return [DataSet(f"`{name}`", float(chi2[name]), *counts) for name, counts in sizes.items()]


def _count(other: ExternalLikelihood) -> int | None:
    if (
        isinstance(other.likelihood, BAO)
        and not other.likelihood.prob_dist
        and hasattr(other.likelihood, "invcov")
    ):
        return len(other.likelihood.data)
    bands = as_bands(other) if other.product else None
    return bands.size if bands else None
