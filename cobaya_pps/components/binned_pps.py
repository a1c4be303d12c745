"""The `BinnedPPS` component."""

from collections.abc import Mapping
from typing import Any

from cobaya_pps.bridge.bases.nodes import NodeTheory
from cobaya_pps.spectrum.bins import Bins


class BinnedPPS(NodeTheory):
    r"""
    Primordial power spectrum as free values in bins of wavenumber
    \cite{TocchiniValentini2006}.
    """

    bibtex_file = "tocchini.bibtex"

    @classmethod
    def make_curve(cls, options: Mapping[str, Any]) -> Bins:
        names = ("n_bins", "k_min", "k_max", "spacing", "interpolation")
        return Bins(**{name: options[name] for name in names})
