"""A chain of bins beside the deconvolution of the same model: how good its Gaussian errors are."""

import logging
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from cobaya_pps.arrays import Array
from cobaya_pps.components import inputs, record
from cobaya_pps.components.binned_pps import BinnedPPS
from cobaya_pps.components.chain import Chain
from cobaya_pps.components.deconvolution import run_deconvolution
from cobaya_pps.components.deconvolution_options import Options
from cobaya_pps.components.smoothness import Smoothness
from cobaya_pps.inference.results import Estimate
from cobaya_pps.io import provenance
from cobaya_pps.report.power import draw_bands
from cobaya_pps.report.reconstruction import Reconstruction
from cobaya_pps.report.style import COLOURS, K_LABEL, POWER_LABEL, hatch

# What Cobaya and this package add to a block of `updated.yaml`.
_ADDED = ("params", "version", "input_params", "output_params", "aliases", "type")

_log = logging.getLogger("report")


@dataclass(frozen=True)
class Beside:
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


def beside(chain: Chain, sampled: Reconstruction, packages_path: str | None) -> Beside | None:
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
        return Beside(sampled, run_deconvolution(options, chain.name, path))
    except ValueError as error:
        _log.warning("There is no deconvolution to set beside %s. %s", chain.root, error)
        return None


def plot_beside(both: Beside) -> Figure:
    """The two bands, above their differences."""
    figure = Figure(figsize=(6.5, 5.6), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True, height_ratios=[2.6, 1])
    sampled, gaussian = both.sampled, both.gaussian
    draw_bands(upper, [sampled], [1e9 * sampled.power], None)
    upper.plot(gaussian.k, 1e9 * gaussian.power, color=COLOURS[1], lw=1, label="deconvolution")
    edges = 1e9 * np.array(gaussian.band(gaussian.power, gaussian.sigma_I))
    upper.plot(
        gaussian.k, edges.T, color=COLOURS[1], lw=0.8, ls="--", label=["its type I errors", None]
    )
    upper.set(ylabel=POWER_LABEL, ylim=np.maximum(upper.get_ylim(), 0))
    shift, width = both.differences()
    lower.plot(gaussian.k, width, color=COLOURS[2], lw=1, label="half the 68% band")
    lower.plot(gaussian.k, shift, color=COLOURS[3], lw=1, label="median less deconvolution")
    for level in (0, 1):
        lower.axhline(level, color="0.5", lw=0.5)
    hatch(lower, sampled.prior_dominated_ranges())
    lower.set(xlabel=K_LABEL, ylabel=r"in units of $\sigma_\mathrm{I}$")
    figure.legend(loc="outside lower center", ncols=4)
    return figure
