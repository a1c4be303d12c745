"""The `Smoothness` component."""

import copy
from collections.abc import Mapping
from typing import Any

from cobaya_pps.bridge.bases.smoothness import LN_STRENGTH, SAMPLED, WIGGLE, SmoothnessComponent

_HYPERPRIOR = {
    WIGGLE: {
        "prior": {"dist": "expon", "scale": 0.5},
        "ref": 0.2,
        "proposal": 0.05,
        "latex": r"\sigma_\mathcal{P}",
    },
    LN_STRENGTH: {"derived": True, "latex": r"\ln\lambda"},
}


class Smoothness(SmoothnessComponent):
    r"""
    Prior that penalises the integrated square of a derivative of the primordial power spectrum:
    the roughness of \cite{Sealfon2005} or the derivative norm of \cite{TocchiniValentini2006}.
    """

    @classmethod
    def get_bibtex(cls) -> str:
        return "\n".join(cls.get_text_file_content(f"{x}.bibtex") for x in ("sealfon", "tocchini"))

    @classmethod
    def get_modified_defaults(
        cls, defaults: dict[str, Any], input_options: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        if (input_options or {}).get("strength") != SAMPLED:
            return defaults
        return {**defaults, "params": {**defaults["params"], **copy.deepcopy(_HYPERPRIOR)}}
