"""The parts of the gradient sampler, on problems with known answers."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats
from scipy.signal import lfilter

from cobaya_pps.inference.chains import effective_samples, rank_diagnostics
from cobaya_pps.inference.hmc.constraints import Constraints
from cobaya_pps.inference.hmc.coordinates import Whitening
from cobaya_pps.inference.hmc.sampler import Nuts
from cobaya_pps.inference.hmc.warm_up import warm_up

SEEDS = st.integers(0, 2**32 - 1)


def random_space(rng, wiggle):
    """Two outer parameters, three curved modes and perhaps a wiggle, between close walls."""
    count, modes = 5 + wiggle, np.zeros((5 + wiggle, 5))
    modes[:2, :2], modes[2:5, 2:] = (np.eye(n) + 0.2 * rng.normal(size=(n, n)) for n in (2, 3))
    means, rows = 0.15 * rng.normal(size=(3, 3, 3)), np.zeros((1, count))
    rows[0, 2:5] = 1, 1, -1
    walls = Constraints(np.full(count, 0.2), np.full(count, 2.5), rows)
    own = np.array([0, 0.3, 0.99]), 0.3 * rng.normal(size=3), means + means.mT, walls
    learnt = rng.uniform(0.5, 2, 5), np.eye(3) + 0.2 * rng.normal(size=(3, 3))
    return Whitening(np.ones(count), modes, *own, 5 if wiggle else None, *learnt, 0.7)


def jacobian(function, at):
    steps = 1e-7 * np.eye(len(at))
    return np.array([function(at + step) - function(at - step) for step in steps]).T / 2e-7


@given(SEEDS, st.booleans())
def test_coordinates_invert_and_carry_a_density_with_its_jacobian(seed, wiggle):
    rng = np.random.default_rng(seed)
    space, q = random_space(rng, wiggle), rng.normal(size=5 + wiggle)
    np.testing.assert_allclose(space.coordinates(space.point(q)[None])[0], q, atol=1e-8)
    slope = rng.normal(size=len(q))
    expected = jacobian(lambda at: slope @ space.point(at) - space.ln_volume(at), q)
    np.testing.assert_allclose(space.pulled(q, space.point(q), slope), expected, 1e-5, 1e-5)
    here, there = (np.linalg.slogdet(jacobian(space.point, at))[1] for at in (q, 0 * q))
    assert here - there == pytest.approx(space.ln_volume(q) - space.ln_volume(0 * q), abs=1e-4)


@given(SEEDS, st.booleans())
def test_a_drift_keeps_inside_retraces_itself_and_keeps_volume(seed, wiggle):
    rng = np.random.default_rng(seed)
    space, x = random_space(rng, wiggle), rng.uniform(0.9, 1.7, 5 + wiggle)
    q, p = space.coordinates(x[None])[0], rng.normal(size=len(x))

    def drifted(state, time=1.0):
        q, p = np.split(state, 2)
        with np.errstate(all="ignore"):
            q, p, x = space.drift(q, p, space.point(q), time)
        np.testing.assert_allclose(x, space.point(q), atol=1e-9)
        assert space.walls.hold(x)
        return np.append(q, p)

    end = drifted(start := np.append(q, p))
    assume(not np.allclose(end[len(q) :], p))  # It has met a wall.
    np.testing.assert_allclose(drifted(end, -1.0), start, atol=1e-6)
    assert np.linalg.norm(end[len(q) :]) == pytest.approx(np.linalg.norm(p))
    assert abs(np.linalg.det(jacobian(drifted, start))) == pytest.approx(1, abs=1e-3)


def test_a_wrong_potential_still_gives_the_true_posterior():
    """A Gaussian cut by a wall, from trajectories in one that is shifted and too wide."""
    walls = Constraints(np.array([-0.5, -9]), np.array([9.0, 9]), np.empty((0, 2)))
    modes = np.zeros(2), np.zeros(2), np.zeros((2, 1, 1))
    space = Whitening(np.zeros(2), np.eye(2), *modes, walls, None, np.ones(2), np.eye(0))
    chain = Nuts(
        lambda x: ((x - 0.5) @ (x - 0.5) / 3, (x - 0.5) / 1.5),
        lambda x: SimpleNamespace(logpost=-x @ x / 2),
        space,
        np.zeros(2),
        np.random.default_rng(0),
    )
    warm_up(chain, 200)
    draws = np.array([chain.step() and chain.x for _ in range(4000)])
    errors = effective_samples([draws], [np.ones(4000)]) ** -0.5
    laws = stats.truncnorm(-0.5, 9), stats.norm()
    for values, law, error in zip(draws.T, laws, errors, strict=True):
        assert values.mean() == pytest.approx(law.mean(), abs=4 * error * law.std())
        assert values.std() == pytest.approx(law.std(), rel=4 * error)
    assert abs(draws[:, 1].mean() - 0.5) > 4 * errors[1]
    assert chain.tally.refused > 400


def test_rank_diagnostics_ignore_the_scale_and_catch_chains_that_differ():
    count = 40_000
    x = lfilter([1], [1, -0.6], np.random.default_rng(0).standard_normal((2, count, 1)), axis=1)
    ess, rhat = rank_diagnostics(list(np.exp(5 * x)))
    assert ess == pytest.approx(2 * count / 4, rel=4 * (20 / (count / 2)) ** 0.5)
    assert rhat < 1.001
    # Four pieces at -1/2, -1/2, 1/2 and 1/2 standard deviations add a variance of 1/3.
    assert rank_diagnostics([x[0], x[1] + x.std()])[1] == pytest.approx((4 / 3) ** 0.5, abs=0.02)
    assert rank_diagnostics([x[0], 3 * x[1]])[1] > 1.1
    assert rank_diagnostics([x[0] + np.linspace(0, 3, count)[:, None]])[1] > 1.1
