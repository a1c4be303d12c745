"""Reconstruct the primordial power spectrum from CMB data with Cobaya.

The public names load on first use, so that the numerical layers and the command line start
without Cobaya, CAMB or matplotlib.
"""

import logging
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
    "compare": "commands.compare",
    "copy_examples": "commands.init",
    "cross_validate": "commands.cv",
    "deconvolve": "commands.deconvolve",
    "fit": "commands.fit",
    "load_chain": "chains.chain",
    "load_deconvolution": "analysis.storage",
    "make_report": "commands.report",
    "on_all_ranks": "bridge.run.ranks",
    "overlay": "commands.overlay",
    "posterior": "commands.posterior",
    "reweight": "commands.reweight",
    "simulate": "commands.simulate",
    "verify": "commands.verify",
    "write_deconvolution": "commands.deconvolve",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    handlers = logging.root.handlers[:]
    module = import_module(f"{__name__}.{_MODULES[name]}")
    logging.root.handlers[:] = handlers  # Cobaya logs as it loads, which gives the root a handler.
    return getattr(module, name)


def __dir__() -> list[str]:
    return [*globals(), *_MODULES]
