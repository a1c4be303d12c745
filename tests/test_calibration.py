"""The check of an emulator at samples of the posterior, and the limit on the cache."""

import os
from functools import partial

import numpy as np
import pytest
from toy import Toy

from cobaya_pps.boltzmann import cache
from cobaya_pps.inference.calibration import checked_emulator
from cobaya_pps.likelihoods.bands import Bands
from cobaya_pps.posteriors.parameters import Inputs, Parameters
from cobaya_pps.posteriors.posterior import Posterior
from cobaya_pps.response import nonlinear
from cobaya_pps.response.emulator.runs import compute_runs
from cobaya_pps.response.observed import Response
from cobaya_pps.spectrum.nodes import NodeSpectrum
from cobaya_pps.spectrum.scale import Scale
from cobaya_pps.spectrum.spline import Spline


class Cornered(Toy):
    """It has a bump, of this `width`, at an edge of the domain that the held-out runs miss."""

    def __init__(self, width):
        super().__init__()
        self.width = width

    def compute(self, args):
        kernel = super().compute(args)
        kernel.matrix *= 1 + 0.02 * np.exp(-(((args["wa"] + 0.5) / self.width) ** 2))
        return kernel


def errors_at_samples(train, exact):
    """In chi-squared, before the check and after it; and the emulator after it."""
    kernels = train(exact, 1e-2).response
    rng, spectrum = (
        np.random.default_rng(0),
        NodeSpectrum(Spline(np.geomspace(1e-4, 0.1, 3)), Scale("P", 1)),
    )
    cosmologies = np.column_stack(
        [rng.uniform(-1.01, -0.99, 200), -0.5 + rng.exponential(0.05, 200)]
    )
    samples, bounds = np.hstack([np.ones((200, 3)), cosmologies]), np.full(5, 9.0)
    parameters = Parameters(
        list("abcde"), samples[0], -bounds, bounds, bounds, Inputs(3, 2, 0, 0, 0)
    )
    data = exact.at(np.array([-1, -0.45])).spectra(np.ones(3))[0, 10:11]
    sky = Bands({0: np.eye(1, 11, 10)}, data, (0.01 * data) ** 2, np.zeros(1, int), np.array([10]))

    def chi2(own):
        return Posterior(parameters, spectrum, Response(own), sky).objective(samples)

    posterior = Posterior(parameters, spectrum, Response(kernels.emulator), sky)
    checked = checked_emulator(posterior, kernels, samples, 0.05, partial(compute_runs, exact))
    return *(np.abs(chi2(own) - chi2(exact)) for own in (kernels, checked)), checked


@pytest.mark.parametrize("width", [0.15, 0.004])
def test_an_emulator_that_is_wrong_in_a_tail_is_refitted_or_gives_way(train, width):
    before, after, _ = errors_at_samples(train, Cornered(width))
    assert before.max() > 1 > 0.3 > after.max()


def test_an_emulator_that_holds_is_left_alone(train):
    before, after, checked = errors_at_samples(train, Toy())
    np.testing.assert_array_equal(before, after)
    assert checked.exact_calls == 0


def test_the_cache_drops_what_was_used_longest_ago_and_nothing_of_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.SIZE_VARIABLE, "0.00028")
    paths, block = [tmp_path / f"{i:032x}.npz" for i in range(4)], {"a": np.zeros(10_000)}
    np.savez(tmp_path / "mine.npz", **block)
    for age, path in enumerate([tmp_path / "mine.npz", *paths[:3]]):
        cache.write(path, block)
        os.utime(path, (1e9 + age, 1e9 + age))
    assert cache.read(paths[0], {"a"})
    cache.write(paths[3], block)
    assert [path.exists() for path in paths] == [True, False, True, True]
    assert (tmp_path / "mine.npz").exists()
    monkeypatch.setenv(cache.SIZE_VARIABLE, "5 GB")
    with pytest.raises(ValueError, match=cache.SIZE_VARIABLE):
        cache.write(paths[1], block)


def test_an_edited_file_among_cambs_arguments_has_another_digest(tmp_path):
    (table := tmp_path / "bbn.dat").write_text("0.24")
    before = cache.digest([{"bbn_predictor": str(table)}])
    assert cache.digest([{"bbn_predictor": str(table)}]) == before
    table.write_text("0.25")
    assert cache.digest([{"bbn_predictor": str(table)}]) != before


def test_where_hmcode_fails_a_run_nearer_the_reference_stands_in():
    reference = nonlinear._REFERENCE

    def halofit(power, keep=False):
        """It fails beyond a steep drop."""
        ratios = power / reference
        return np.array([np.nan if ratios[-1] < 0.3 else 0.2 * np.log(ratios.mean())])

    surrogate = nonlinear.HalofitSurrogate.of(halofit, np.zeros(2))
    ratios = np.where(nonlinear._K > 0.4, 1e-3, 4)
    assert surrogate.computed(ratios * reference) == pytest.approx(
        0.2 * np.log(ratios.mean()), abs=0.1
    )
    assert np.isnan(surrogate.computed(np.where(ratios < 1, -1, 4) * reference))
