"""The strength at which a chain was run, and those to which it can be reweighted."""

from cobaya_pps.analysis.reweighting import supported
from cobaya_pps.bridge.bases.smoothness import ROUGHNESS, SAMPLED
from cobaya_pps.chains.chain import Chain
from cobaya_pps.components.smoothness import Smoothness
from cobaya_pps.models import inputs


def strength_of(chain: Chain) -> tuple[str, float]:
    """The name of the chain's `Smoothness`, and its strength."""
    for name, block in inputs.blocks(chain.info, "likelihood", Smoothness).items():
        if block["strength"] == SAMPLED:
            raise ValueError(f"{chain.root} samples its strength, so it has none to move from.")
        return name, float((block["version"] if block["strength"] is None else block)["strength"])
    raise ValueError(
        f"{chain.root} has no `Smoothness`, so it stored no roughness. `strength: 0` would."
    )


def supported_strengths(chain: Chain) -> tuple[float, tuple[float, float]]:
    """The chain's effective samples, and the range of strengths to which it can be moved."""
    ess = min(chain.effective_samples().values())
    low, high = supported(chain[ROUGHNESS], chain.weights, strength_of(chain)[1], ess)
    return ess, (float(low), float(high))
