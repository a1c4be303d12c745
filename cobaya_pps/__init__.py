"""Reconstruct the primordial power spectrum from CMB data with Cobaya.

The public names load on first use, so that the numerical layers and the command line start
without Cobaya, CAMB or matplotlib.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_MODULES = {
    "BandPowers": "components.band_powers",
    "BinnedPPS": "components.binned_pps",
    "FastCl": "components.fast_cl",
    "HMC": "components.hmc",
    "MCMC": "components.mcmc",
    "Simulated": "components.simulated",
    "Smoothness": "components.smoothness",
    "SplinePPS": "components.spline_pps",
    "TemplatePPS": "components.template_pps",
    "WMAP1": "components.wmap1",
    "compare": "report.comparison",
    "copy_examples": "io.examples",
    "cross_validate": "report.smoothing",
    "deconvolve": "report.deconvolution",
    "fit": "components.best_fit",
    "load_chain": "components.chain",
    "load_deconvolution": "inference.storage",
    "make_report": "report.build",
    "on_all_ranks": "components.ranks",
    "overlay": "report.overlaid",
    "reweight": "components.reweighted",
    "simulate": "components.simulation",
    "verify": "components.verification",
    "write_deconvolution": "report.deconvolution",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_MODULES]
