"""Statistics of weighted Markov chains."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import fft, special, stats

from cobaya_pps.arrays import Array

# Chain files keep 8 digits, so a constant differs this much between stored rows and new ones.
_ROUNDING = 2e-7
_SUPERCHAINS = 4
_AT_ONCE = 2_000_000  # Values, which bounds the memory of the Fourier transforms.


def effective_samples(chains: Sequence[Array], weights: Sequence[Array] = ()) -> Array:
    """For each column, how many independent samples would give its mean as well as `chains` do.

    The autocovariance, added over the chains, is summed as far as Geyer's initial monotone sequence
    (1992) allows. It is taken about the mean of all chains together, so chains that disagree count
    for little. A column that never changes gives infinity.

    Parameters
    ----------
    chains, weights
        For each chain, its rows of shape ``(n, n_columns)`` and any weights.
    """
    weights = weights or [np.ones(len(rows)) for rows in chains]
    whole, every = np.concatenate(chains), np.concatenate(weights)
    result = np.full(whole.shape[1], np.inf)
    varying = np.flatnonzero(np.ptp(whole, axis=0) > _ROUNDING * np.abs(whole[0]))
    longest = max(map(len, chains))
    for columns in np.array_split(varying, 1 + len(varying) * len(whole) // _AT_ONCE):
        mean, sd = moments(whole[:, columns], every)
        terms = np.zeros((len(chains), len(columns), fft.next_fast_len(2 * longest, real=True)))
        for own, rows, w in zip(terms, chains, weights, strict=True):
            own[:, : len(rows)] = (rows[:, columns] - mean).T * w
        spectrum = fft.rfft(terms)
        products = fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(axis=0), terms.shape[-1])
        pairs = products[:, 0:longest:2] + products[:, 1 : longest + 1 : 2]
        total = 2 * np.minimum.accumulate(np.maximum(pairs, 0), axis=1).sum(axis=1) - products[:, 0]
        result[columns] = (sd * every.sum()) ** 2 / np.maximum(total, products[:, 0])
    return result


def rank_diagnostics(
    chains: Sequence[Array], separate: Callable[[Array], list[Array]] | None = None
) -> tuple[Array, Array]:
    """For each column of unweighted `chains`, its bulk effective samples and its split R-hat.

    Both are rank-normalised, and R-hat is the larger of those of the values and of their distances
    from the median (Vehtari et al. 2021). A lone chain is cut in four, and others in two. If each
    holds several that `separate` gives, the result is the worse of that and of theirs. Short
    chains differ by chance, so their R-hat is among a few groups (Margossian et al. 2024).
    """
    values, ends = np.concatenate(chains), np.cumsum([len(chain) for chain in chains])[:-1]
    scores = special.ndtri((np.arange(2 * len(values) + 1) / 2 - 3 / 8) / (len(values) + 1 / 4))
    bulk, folded = (
        np.split(scores[(2 * stats.rankdata(x.T, axis=1)).astype(int)].T, ends)
        for x in (values, np.abs(values - np.median(values, axis=0)))
    )
    count = max(4 // len(chains), 2)
    ess, rhat = [], []
    for scored in (bulk, folded):
        groups = [[piece for rows in scored for piece in np.array_split(rows, count)]]
        groups += [[chain for rows in scored for chain in separate(rows)]] if separate else []
        ess += [effective_samples(pieces) for pieces in groups if scored is bulk]
        rhat.append(_rhat(groups[0]))
        if separate and len(groups[1]) >= _SUPERCHAINS:
            rhat.append(
                _rhat([np.concatenate(groups[1][i::_SUPERCHAINS]) for i in range(_SUPERCHAINS)])
            )
    return np.min(ess, axis=0), np.fmax.reduce(rhat)


def _rhat(pieces: Sequence[Array]) -> Array:
    within = np.mean([piece.var(axis=0, ddof=1) for piece in pieces], axis=0)
    between = np.var([piece.mean(axis=0) for piece in pieces], axis=0, ddof=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.sqrt(1 - len(pieces) / sum(map(len, pieces)) + between / within)


def quantiles(values: Array, weights: Array, levels: Sequence[float]) -> Array:
    """Weighted quantiles along the first axis, of shape ``(len(levels), ...)``."""
    return np.quantile(values, levels, axis=0, weights=weights, method="inverted_cdf")


def moments(values: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted mean and standard deviation along the first axis."""
    mean = np.average(values, axis=0, weights=weights)
    return mean, np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights))


def systematic_picks(weights: Array, count: int) -> Array:
    """The rows at `count` equal steps of accumulated weight: an equally weighted sample."""
    accumulated = np.cumsum(weights)
    return np.searchsorted(accumulated, (np.arange(count) + 0.5) / count * accumulated[-1])
