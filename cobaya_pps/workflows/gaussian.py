"""A chain of bins against the deconvolution of the same model, with its Gaussian errors."""

import logging
from dataclasses import dataclass

import numpy as np

from cobaya_pps.analysis.results import Estimate
from cobaya_pps.arrays import Array
from cobaya_pps.bridge.run import record
from cobaya_pps.chains.chain import Chain
from cobaya_pps.chains.reconstruction import Reconstruction
from cobaya_pps.components.binned_pps import BinnedPPS
from cobaya_pps.components.smoothness import Smoothness
from cobaya_pps.io import provenance
from cobaya_pps.models import inputs
from cobaya_pps.workflows.deconvolution import run_deconvolution
from cobaya_pps.workflows.deconvolution_options import Options

# What Cobaya and this package add to a block of `updated.yaml`.
_ADDED = ("params", "version", "input_params", "output_params", "aliases", "type")


_log = logging.getLogger("report")


@dataclass(frozen=True)
class GaussianComparison:
    """The posterior `sampled` by a chain, and the deconvolution's `gaussian` at its strength."""

    sampled: Reconstruction
    gaussian: Estimate

    def differences(self) -> tuple[Array, Array]:
        """At each node, in type I errors: the median less the fit, and half the 68% interval."""
        low, median, high = self.sampled.node_power[1:4]
        fit, sigma = self.gaussian.power, self.gaussian.sigma_I
        if self.gaussian.logarithmic:
            return np.log(median / fit) * fit / sigma, np.log(high / low) / 2 * fit / sigma
        return (median - fit) / sigma, (high - low) / 2 / sigma

    def summary(self) -> dict[str, float | list[float]]:
        """The strength, and the range of each of `differences`."""
        shift, width = ([float(x.min()), float(x.max())] for x in self.differences())
        return {"strength": self.gaussian.strength, "shift": shift, "width": width}


def against_deconvolution(
    chain: Chain, sampled: Reconstruction, packages_path: str | None
) -> GaussianComparison | None:
    """For a chain of smoothed bins whose model `deconvolve` takes."""
    bins = inputs.blocks(chain.info, "theory", BinnedPPS)
    if not (bins and sampled.strength):
        return None
    info: inputs.Info = {key: chain.info.get(key) for key in ("theory", "likelihood", "prior")}
    for kind, own in (
        ("theory", bins),
        ("likelihood", inputs.blocks(info, "likelihood", Smoothness)),
    ):
        info[kind] = info[kind] | {
            name: {key: value for key, value in block.items() if key not in _ADDED}
            for name, block in own.items()
        }
    info["params"] = {
        name: entry
        for name, entry in chain.info["params"].items()
        if not name.startswith(("pps_", "chi2__"))
    }
    try:
        (block,) = bins.values()
        with provenance.tracking(record.inputs_of(block.get("version"))):
            options = Options(info, {"mocks": 0, "strength": sampled.strength})
        path = packages_path or chain.info.get("packages_path")
        return GaussianComparison(sampled, run_deconvolution(options, chain.name, path))
    except ValueError as error:
        _log.warning("There is no deconvolution to set beside %s. %s", chain.root, error)
        return None
