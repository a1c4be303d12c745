"""Tuning a chain before any sample is kept: its coordinates and its step."""

import numpy as np
from mici.adapters import DualAveragingStepSizeAdapter

from cobaya_pps.arrays import Array
from cobaya_pps.inference.chains import effective_samples
from cobaya_pps.inference.hmc.coordinates import Whitening
from cobaya_pps.inference.hmc.sampler import SHORTER, Nuts, Tally

_SETTLING, _FIRST_WINDOW, _TRIAL = 15, 60, 120
_ACCEPTANCE = 0.7
_LEARNT = 1.25  # Once no width changes by this factor, the coordinates are good enough.
_DRAWS_PER_MODE = 3


def warm_up(chain: Nuts, most: int) -> int:
    """Tune `chain` in about `most` trajectories or fewer, and return how many it took."""
    _run(chain, _SETTLING)
    window, (points, slopes) = _FIRST_WINDOW, np.empty((2, 0, len(chain.x)))
    while chain.tally.trajectories + window <= most:
        more = _run(chain, window)
        points, slopes = np.vstack([points, more[0]]), np.vstack([slopes, more[1]])
        space, change = learnt(chain.space.with_means(points, slopes), points)
        chain.use(space)
        if change < _LEARNT and window > _FIRST_WINDOW:
            break
        window = len(points)
    # The adapter tries steps that are too long, so only a trial at the last one tells.
    if _run(chain, max(window // 4, _FIRST_WINDOW))[2][_SETTLING:].any():
        for _ in range(3):
            if sum(chain.step()["diverging"] for _ in range(_TRIAL)) <= 1:
                break
            chain.transition.integrator.step_size *= SHORTER
    used, chain.tally = chain.tally.trajectories, Tally()
    return used


def learnt(space: Whitening, points: Array) -> tuple[Whitening, float]:
    """`space` fitted to draws, and the largest factor by which that changed a width.

    It keeps only what stands out from the noise of so few draws. Correlations are learnt among the
    first coordinates alone, since the others follow their Gaussian prior.
    """
    q = space.coordinates(points)
    squares = (q - q.mean(axis=0)) ** 2
    independent = np.median(np.minimum(effective_samples([squares], [np.ones(len(q))]), len(q)))
    noise = (0.7 * independent) ** -0.5
    head = min(len(space.widths), max(int(independent / _DRAWS_PER_MODE), len(space.mixing), 1))
    ln_widths = np.log(np.maximum(q.std(axis=0), 1e-2))
    ln_widths *= np.abs(ln_widths) > noise * np.sqrt(np.log(2 * len(ln_widths)))
    factors = np.exp(ln_widths)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov((q / factors)[:, :head].T)))
    sizes = np.sqrt(np.maximum(variances, 1e-4))
    sizes[np.abs(sizes - 1) < noise * np.sqrt(head)] = 1
    change = float(np.exp(np.abs([*ln_widths, *np.log(sizes)]).max()))
    return space.scaled(factors, axes * sizes @ axes.T), change


def _run(chain: Nuts, count: int) -> tuple[Array, ...]:
    """Adapt the step over `count` trajectories; each one's point, slope and divergence."""
    adapter, rows = DualAveragingStepSizeAdapter(_ACCEPTANCE), []
    with np.errstate(all="ignore"):
        progress = adapter.initialize(state := chain.launched(), chain.transition)
    for _ in range(count):
        adapter.update(progress, state, statistics := chain.step(), chain.transition)
        rows.append((chain.x, chain.slope, statistics["diverging"]))
    adapter.finalize(progress, state, chain.transition, chain.rng)
    return tuple(map(np.array, zip(*rows, strict=True)))
