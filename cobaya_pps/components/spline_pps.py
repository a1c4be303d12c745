"""The `SplinePPS` component."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cobaya_pps import checks
from cobaya_pps.bridge.bases.nodes import NodeTheory
from cobaya_pps.spectrum.bins import k_range
from cobaya_pps.spectrum.spline import MAX_KNOTS, Spline


class SplinePPS(NodeTheory):
    r"""
    Primordial power spectrum as a cubic spline through free values at fixed knots
    \cite{Sealfon2005}.
    """

    bibtex_file = "sealfon.bibtex"

    @classmethod
    def implied(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        if (knots := options.get("k_knots")) is None:
            return {}
        values = [checks.number("k_knots", k) for k in checks.sequence("k_knots", knots)]
        return {"n_knots": len(values), "k_min": values[0], "k_max": values[-1]}

    @classmethod
    def make_curve(cls, options: Mapping[str, Any]) -> Spline:
        if (knots := options["k_knots"]) is None:
            count = checks.integer("n_knots", options["n_knots"], 1, MAX_KNOTS)
            knots = np.geomspace(*k_range(options["k_min"], options["k_max"]), count)
        else:
            for name, implied in cls.implied(options).items():
                if options[name] != implied:
                    raise ValueError(f"`{name}` disagrees with `k_knots`. Give one or the other.")
        return Spline(knots, options["boundary"], options["variable"])
