"""The parts of the gradient sampler, on problems with known answers."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats
from scipy.signal import lfilter

from cobaya_pps.inference.chains import effective_samples, rank_diagnostics
from cobaya_pps.inference.hmc import layout
from cobaya_pps.inference.hmc.constraints import Constraints
from cobaya_pps.inference.hmc.coordinates import Whitening
from cobaya_pps.inference.hmc.progress import assess
from cobaya_pps.inference.hmc.sampler import Chains, Tally
from cobaya_pps.inference.hmc.softplus import IDENTITY, Softplus
from cobaya_pps.inference.hmc.tuning import Tuning
from cobaya_pps.inference.hmc.warm_up import tune
from cobaya_pps.posteriors.monomials import Monomials

SEEDS = st.integers(0, 2**32 - 1)


def random_space(rng, wiggle):
    """Two outer parameters, three curved modes and perhaps a wiggle, between close walls."""
    count, modes = 5 + wiggle, np.zeros((5 + wiggle, 5))
    modes[:2, :2], modes[2:5, 2:] = (np.eye(n) + 0.2 * rng.normal(size=(n, n)) for n in (2, 3))
    means, rows = 0.15 * rng.normal(size=(3, 3, 3)), np.zeros((1, count))
    rows[0, 2:5] = 1, 1, -1
    walls = Constraints(np.full(count, 0.2), np.full(count, 2.5), rows)
    own = np.array([0, 0.3, 0.99]), 0.3 * rng.normal(size=3), means + means.mT, walls
    softplus = IDENTITY if wiggle else Softplus(np.array([2, 4]), np.array([2.0, 5]))
    learnt = rng.uniform(0.5, 2, 5), np.eye(3) + 0.2 * rng.normal(size=(3, 3))
    return Whitening(
        np.ones(count),
        modes,
        np.linalg.pinv(modes),
        *own,
        5 if wiggle else None,
        *learnt,
        0.7,
        softplus,
    )


def jacobian(function, at):
    steps = 1e-7 * np.eye(len(at))
    return np.array([function(at + step) - function(at - step) for step in steps]).T / 2e-7


@given(SEEDS, st.booleans())
def test_coordinates_invert_and_carry_a_density_with_its_jacobian(seed, wiggle):
    rng = np.random.default_rng(seed)
    space, q = random_space(rng, wiggle), rng.normal(size=(3, 5 + wiggle))
    np.testing.assert_allclose(space.coordinates(x := space.point(q)), q, atol=1e-8)

    def point(at):
        return space.point(at[None])[0]

    def ln_volume(at):
        return np.squeeze(space.ln_volume(at[None], space.point(at[None])))

    slope = rng.normal(size=q.shape)
    expected = jacobian(lambda at: slope[1] @ point(at) + ln_volume(at), q[1])
    np.testing.assert_allclose(space.force(q, x, slope)[1], expected, 1e-5, 1e-5)
    here, there = (np.linalg.slogdet(jacobian(point, at))[1] for at in q[:2])
    assert here - there == pytest.approx(ln_volume(q[0]) - ln_volume(q[1]), abs=1e-4)


@given(SEEDS, st.booleans())
def test_a_drift_keeps_inside_retraces_itself_and_keeps_volume(seed, wiggle):
    rng = np.random.default_rng(seed)
    space = random_space(rng, wiggle)
    x = space.softplus(rng.uniform(0.9, 1.7, (4, 5 + wiggle)))
    others = np.hstack([space.coordinates(x), rng.normal(size=x.shape)])

    def drifted(state):
        """As one of a batch."""
        q, p = np.hsplit(np.vstack([others[1:], state]), 2)
        with np.errstate(all="ignore"):
            q, p, x = space.drift(q, p, space.point(q), np.ones((4, 1)))
        np.testing.assert_allclose(x, space.point(q), atol=1e-9)
        assert space.holds(x).all()
        return np.append(q[-1], p[-1])

    end, count = drifted(start := others[0]), x.shape[1]
    assume(not np.allclose(end[count:], start[count:]))  # It has met a wall.
    backwards = np.repeat([1, -1], count)
    np.testing.assert_allclose(drifted(end * backwards) * backwards, start, atol=1e-6)
    assert np.linalg.norm(end[count:]) == pytest.approx(np.linalg.norm(start[count:]))
    assert abs(np.linalg.det(jacobian(drifted, start))) == pytest.approx(1, abs=1e-3)


def sampled(density, exact, lowest, moves=125):
    """Chains in two dimensions: the first has the bound `lowest`."""
    walls = Constraints(np.array([lowest, -9]), np.array([9.0, 9]), np.empty((0, 2)))
    modes = np.eye(2), np.eye(2), np.zeros(2), np.zeros(2), np.zeros((2, 1, 1))
    space, x = Whitening(np.zeros(2), *modes, walls, None, np.ones(2), np.eye(0)), np.zeros((32, 2))
    chains = Chains(density, exact, space, x, np.random.default_rng(0))
    tuning = replace(tune(chains, Tuning(space, 0.5, 2, 1, 0, x, x, x, x), 200)[0], thin=2)
    chains.tally, draws = Tally(), []
    for _ in range(moves):
        chains.move(tuning, np.arange(32))
        draws.append(chains.state.x.copy())
    errors = effective_samples(list(np.swapaxes(draws, 0, 1))) ** -0.5
    for values, law, error in zip(
        np.vstack(draws).T, (stats.truncnorm(-0.5, 9), stats.norm()), errors, strict=True
    ):
        assert values.mean() == pytest.approx(law.mean(), abs=4 * error * law.std())
        assert values.std() == pytest.approx(law.std(), rel=4 * error)
    return np.vstack(draws), errors, chains.tally


def gaussian(x):
    return -np.vecdot(x, x) / 2


def test_a_wrong_density_still_gives_the_true_posterior():
    """A Gaussian cut by a wall, from trajectories in one that is shifted and too wide."""
    draws, errors, tally = sampled(
        lambda x: (gaussian(x - 0.5) / 1.5, (0.5 - x) / 1.5), gaussian, -0.5
    )
    assert abs(draws[:, 1].mean() - 0.5) > 4 * errors[1]
    assert tally.refused > 400


@pytest.mark.parametrize("beyond", [np.nan, -np.inf])
def test_a_region_that_is_zero_or_nan_acts_as_a_bound(beyond):
    def exact(x):
        return np.where(x[:, 0] > -0.5, gaussian(x), beyond)

    _, errors, tally = sampled(lambda x: (exact(x), -x + 0 * exact(x)[:, None]), exact, -9)
    assert (tally.divergent, tally.refused) == (0, 0)
    assert errors.max() < 1000**-0.5  # The step has not shrunk to keep clear of it.


def test_one_chain_of_a_file_that_is_stuck_is_not_hidden_by_the_others():
    rows = np.random.default_rng(0).standard_normal((10_240, 1))
    assert assess(["a"], 1, [rows], [Tally()]).ess > 8000
    rows[layout.chain_of(np.arange(len(rows))) == 5] = 2
    assert assess(["a"], 1, [rows], [Tally()]).ess < 1500 < effective_samples([rows])


@given(SEEDS, st.integers(1, 4), st.integers(0, 4))
def test_monomials_interpolate_a_polynomial_and_give_its_gradient(seed, count, degree):
    rng, monomials = np.random.default_rng(seed), Monomials(count, degree, [([0], degree + 2)])
    z, rates = rng.normal(size=(20 * monomials.size, count)), rng.normal(size=count)

    def function(z):
        return (z @ rates + 1) ** degree + z[..., 0] ** (degree + 2)

    nodes = z[monomials.nodes(z)]
    weights = np.linalg.solve(monomials(nodes), function(nodes))
    np.testing.assert_allclose(monomials(z) @ weights, function(z), 1e-6, 1e-6)
    found = monomials.vjp(monomials(z[:1]), weights[None])[0]
    np.testing.assert_allclose(found, jacobian(function, z[0]), 1e-4, 1e-4)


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
