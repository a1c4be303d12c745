"""Tuning across the chains before any sample is kept: coordinates, step, length and expansion."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.inference.chains import effective_samples
from cobaya_pps.inference.hmc.coordinates import Whitening
from cobaya_pps.inference.hmc.following import Followed
from cobaya_pps.inference.hmc.sampler import RARE, SHORTER, Chains, State
from cobaya_pps.inference.hmc.tuning import MOST_STEPS, Tuning
from cobaya_pps.posteriors.posterior import Posterior

_CHAINS = 32
_ACCEPTANCE = 0.88
_TIME = 0.7 * np.pi  # Past a quarter of a Gaussian's period, so that each row opposes the last.
_LONGEST = 3 * _TIME
_MOST_IN_ALL = 10_000  # Steps. A posterior that needs more has tails that no whitening will fit.
_THIN, _SETTLING, _WINDOW = 3, 2, 4  # Trajectories in a move; moves before a window, and in one.
_FIRST, _FIRST_STEPS = 18, 32  # The first trajectories, and the most steps in each.
_LEARNT = 1.4  # Once no width changes by this factor, the coordinates are good enough.
_DRAWS_PER_MODE = 3
# Autocorrelations: above which a trajectory is too short; and that are wanted between stored rows,
# of a coordinate and of its distance from the mean.
_SLOW, _WANTED = 0.5, np.array([0.03, 0.55])
_STUCK = 0.9  # Chains with this one have learnt nothing, however little the widths change.
_MOST_THIN, _MOST_SAMPLES = 16, 512

_log = logging.getLogger("hmc")


@dataclass(frozen=True)
class Pilot:
    """Where a warm-up has come to, after this many `trajectories` of each chain."""

    tuning: Tuning
    is_done: bool = True
    followed: Followed | None = None
    trajectories: int = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"followed": None}  # It holds the whole of a model.


def first_draws(posterior: Posterior, space: Whitening) -> Array:
    """Valid points, one for each chain, from the Gaussian about the fit reflected at its edges."""
    rng, x = np.random.default_rng(0), space.point(np.zeros((_CHAINS, len(space.centre))))
    # A draw that misses a curved degeneracy would take long to come back, so it is drawn nearer.
    missing, count = np.arange(_CHAINS), len(space.centre)
    worst = posterior.objective(x[0]) + count + 5 * np.sqrt(2 * count)
    for size in 0.5 ** np.arange(12):
        centres, times = x[missing], np.full((len(missing), 1), size)
        with np.errstate(all="ignore"):
            drawn = space.drift(0 * centres, rng.standard_normal(centres.shape), centres, times)[2]
        valid = (posterior.objective(drawn) < worst) & space.holds(drawn)
        x[missing[valid]], missing = drawn[valid], missing[~valid]
        if not missing.size:
            break
    if len(missing) < _CHAINS:  # From a corner of many bounds, some draws never get out.
        x[missing] = rng.choice(np.delete(x, missing, axis=0), len(missing))
        return x
    raise ValueError(
        "The posterior is zero all about the best fit, so no trajectory can start. Give a `ref` "
        "at which the model is valid, or use `cobaya_pps.MCMC`."
    )


def untuned(posterior: Posterior, space: Whitening, draws: Array) -> Pilot:
    """Chains at `draws`, with the settings that would suit a Gaussian."""
    followed, step = Followed(posterior, draws), 0.8 * len(space.widths) ** -0.25
    tuning = Tuning(space, step, _TIME, _THIN, followed.degree, draws, draws, draws, draws)
    return Pilot(tuning, False, followed)


def warm_up(posterior: Posterior, pilot: Pilot, most: int, most_steps: int = _MOST_IN_ALL) -> Pilot:
    """Go on from `pilot` with a fixed seed, up to about `most` trajectories or `most_steps`."""
    tuning, used = pilot.tuning, pilot.trajectories
    followed = pilot.followed or Followed(posterior, tuning.region, tuning.degree)
    x, rng = tuning.samples[-_CHAINS:], np.random.default_rng([1, used])
    chains = Chains(followed.density, followed.exact, tuning.space, x, rng)
    tuning, is_done = tune(chains, tuning, most - used, most_steps, followed)
    used += chains.tally.trajectories // _CHAINS
    tuning = replace(tuning, degree=followed.degree, region=followed.region)
    return Pilot(tuning, is_done, followed, used)


def tune(
    chains: Chains,
    tuning: Tuning,
    most: int,
    most_steps: int = _MOST_IN_ALL,
    followed: Followed | None = None,
) -> tuple[Tuning, bool]:
    """Run windows of growing length until one changes little, and say whether one did.

    If the chains' density is that of `followed`, it is improved on the way.
    """
    tuning, moves, count = _Window(chains, tuning, _SETTLING).tuning, _WINDOW, len(chains.logpost)
    while True:
        window, density = _Window(chains, tuning, moves), chains.density
        points, slopes = (np.concatenate(part) for part in (window.points, window.slopes))
        tuning, (slowest, of_squares) = window.tuning, window.autocorrelations()
        space, change = learnt(chains.space.with_means(points, slopes), np.array(window.points))
        is_done = change < _LEARNT and slowest < _STUCK
        _log.debug(
            "Warm-up: step %.2g, %d steps, %.2f refused, "
            "correlations %.2f and %.2f, widths changed by %.2f.",
            tuning.step,
            tuning.steps,
            window.refused,
            slowest,
            of_squares,
            change,
        )
        if followed and (found := followed.improved(points, window.refused)):
            density, is_done = found, False
            space = chains.space if window.refused > 0.5 else space  # Its gradients were poor.
        elif slowest > _SLOW and tuning.steps < MOST_STEPS and tuning.time < _LONGEST:
            tuning, is_done = replace(tuning, time=1.5 * tuning.time), False
        is_long = not is_done and chains.tally.trajectories > 3 * _WINDOW * _THIN * count
        tally, more = chains.tally, moves * (1 + is_long) * _THIN
        steps = tally.gradients // count + more * tuning.steps
        is_last = is_done or tally.trajectories // count + more > most or steps > most_steps
        if followed and (found := followed.widened(points, chains.space)):
            density = found
        elif is_last:
            break
        elif is_long:
            moves *= 2
        chains.use(density, space, chains.state.x)
    chains.use(density, chains.space, chains.state.x)
    needed = np.log(_WANTED) / np.log(np.clip([slowest, of_squares], _WANTED, 0.99))
    thin = min(round(needed.max()), _MOST_THIN)
    step = tuning.step * (SHORTER if window.divergent > RARE else 1)
    samples = points[-_MOST_SAMPLES:]
    return replace(tuning, space=chains.space, step=step, thin=thin, samples=samples), is_done


def learnt(space: Whitening, points: Array) -> tuple[Whitening, float]:
    """`space` fitted to points by move and chain, and the largest factor by which a width changed.

    It keeps only what stands out from the noise of so few draws. Correlations are learnt among the
    first coordinates alone, since the others follow their Gaussian prior.
    """
    q = space.coordinates(points.reshape(-1, points.shape[-1]))
    squares = ((q - q.mean(axis=0)) ** 2).reshape(points.shape).swapaxes(0, 1)
    independent = np.median(np.minimum(effective_samples(list(squares)), len(q)))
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


class _Window:
    """Some `moves` of all the chains, over which the step is adapted to their mean acceptance.

    Attributes
    ----------
    points, slopes
        x and the gradient of the cheap density, after each move.
    refused, divergent
        The shares of the moves and of the trajectories.
    """

    def __init__(self, chains: Chains, tuning: Tuning, moves: int) -> None:
        rows, before = np.arange(len(chains.logpost)), replace(chains.tally)
        self.points, self.slopes, self._pairs, steps, gains = [], [], [], [], list[float]()
        for _ in range(moves):
            state = State(*(part.copy() for part in chains.state))
            for _ in range(_THIN):
                # A first step may be tiny, until the coordinates have been learnt.
                most = _FIRST_STEPS * max(chains.tally.trajectories / (_FIRST * len(rows)), 1)
                short = replace(tuning, time=min(tuning.time, most * tuning.step))
                end, acceptance = chains.trajectory(state, short)
                self._pairs.append((state.q, end.q))
                steps.append(tuning.step * np.exp(acceptance - _ACCEPTANCE))
                state, tuning = end, replace(tuning, step=min(steps[-1], tuning.time))
            gains.extend(chains.correct(state, rows, _THIN))
            self.points.append(chains.state.x.copy())
            self.slopes.append(chains.state.slope.copy())
        self.tuning = replace(
            tuning, step=min(float(np.median(steps[len(steps) // 2 :])), tuning.time)
        )
        self.refused = 1 - np.exp(np.minimum([*gains, 0], 0)).mean()
        self.divergent = (chains.tally.divergent - before.divergent) / (len(steps) * len(rows))

    def autocorrelations(self) -> tuple[float, float]:
        """Over one trajectory, the worst of any coordinate, and of its distance from the mean."""
        pairs: Array = np.concatenate(self._pairs, axis=1)
        pairs -= pairs.mean(axis=(0, 1))
        chance = np.sqrt(2 * np.log(pairs.shape[2]) / pairs.shape[1])
        worst = []
        for values in (pairs, np.abs(pairs) - np.abs(pairs).mean(axis=(0, 1))):
            found = np.mean(values[0] * values[1], axis=0) / (
                np.mean(values**2, axis=(0, 1)) + 1e-300
            )
            worst.append(float(found.max() - chance * (1 - found.max())))
        return worst[0], worst[1]
