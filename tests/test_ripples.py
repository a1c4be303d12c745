"""Fine features: their lensing over all angles, and their matter spectrum under stock ``camb``."""

import numpy as np
import pytest
from cobaya import get_model
from cobaya.log import LoggedError
from helpers import both_theories, evaluated, recent_camb, small_input

from cobaya_pps.commands.verify import reference_input

LENSED = {"Cl": {"tt": 2000, "pp": 2000}}
OSCILLATIONS = {
    "log": {"log_oscillation": {"amplitude": 0.03, "frequency": 100}},
    "linear": {"linear_oscillation": {"amplitude": 0.03, "frequency": 2000}},
}


def cosmic_variance(found, expected):
    """Of TT and EE together, to l = 2000."""
    ratios = np.array([found[name][2:2001] / expected[name][2:2001] for name in ("tt", "ee")])
    return np.sum((np.arange(2, 2001) + 0.5) * (ratios - 1) ** 2)


@recent_camb
@pytest.mark.parametrize("kind", OSCILLATIONS)
def test_a_lensed_oscillation_is_the_sum_over_all_angles(kind):
    from camb import correlations

    template, settings = OSCILLATIONS[kind], {"lens_potential_accuracy": 0}
    probe = {"probe": {"external": lambda _self: 0.0, "requires": LENSED}}
    spectrum = {"cobaya_pps.TemplatePPS": {"amplitude": 21, "n_s": 0.965, **template}}
    info = small_input(spectrum, both_theories(settings)[0], probe)
    ours, reference = get_model(info), get_model(reference_input(info, {}))
    reference.add_requirements({"CAMBdata": None})
    for model in (ours, reference):
        model.logposterior({})
    results = reference.provider.get_CAMBdata()
    sources = results.get_unlensed_scalar_cls(2200) * 2.7255e6**2
    potential = results.get_lens_potential_cls(2200)[:, 0]

    def summed(widest):
        options = {"lmax": 3400, "use_lensing_template": True, "lmax_phi": 20_000}
        cls = correlations.lensed_cls(sources, potential, theta_max=widest, **options)
        return {"tt": cls[:, 0], "ee": cls[:, 1]}

    whole = summed(None)
    assert cosmic_variance(ours.provider.get_Cl(True), whole) < 0.1
    assert cosmic_variance(reference.provider.get_Cl(True), whole) < 0.1
    assert cosmic_variance(summed(np.pi / 32), whole) > 0.5


def test_the_derivatives_hold_with_ripples():
    ripple = {"linear_oscillation": {"amplitude": 0.1, "frequency": 2000}}
    theory = both_theories({"lens_potential_accuracy": 0})[0]
    state = evaluated(theory, {"Cl": {"tt": 500}}, ripple).model.theory["cobaya_pps.FastCl"]
    kernel, nodes = (state.current_state[name] for name in ("kernel", "coefficients"))
    rng = np.random.default_rng(0)
    dl = kernel.spectra(nodes)
    weights = rng.normal(size=dl.shape) / np.abs(dl).max(axis=1, keepdims=True)
    for step in 1e-5 * nodes * rng.normal(size=(3, len(nodes))):
        change = (kernel.spectra(nodes + step) - kernel.spectra(nodes - step)) / 2
        assert kernel.vjp(nodes, weights) @ step == pytest.approx(
            np.sum(weights * change), rel=1e-4
        )


def matter(template, nonlinear=False, **settings):
    wanted = {"Pk_interpolator": {"z": [0, 0.5, 1, 2], "k_max": 10, "nonlinear": nonlinear}}
    provider = evaluated(both_theories(settings)[1], wanted, template)
    return provider.get_Pk_interpolator(nonlinear=nonlinear)


@pytest.fixture(scope="module")
def smooth():
    return matter({}, k_per_logint=50)


@pytest.mark.parametrize(
    ("template", "factor"),
    [
        (
            {"log_oscillation": {"amplitude": 0.05, "frequency": 30}},
            lambda k: 1 + 0.05 * np.cos(30 * np.log(k)),
        ),
        (
            {"log_oscillation": {"amplitude": 0.05, "frequency": 80}},
            lambda k: 1 + 0.05 * np.cos(80 * np.log(k)),
        ),
        (
            {"bump": {"amplitude": 5, "k": 10, "width": 0.5}},
            lambda k: 1 + 5 * np.exp(-2 * np.log(k / 10) ** 2),
        ),
        ({"running": 0.05}, lambda k: np.exp(0.025 * np.log(k / 0.05) ** 2)),
    ],
    ids=["30", "80", "bump", "running"],
)
def test_the_linear_matter_spectrum_follows_the_primordial_one(smooth, template, factor):
    k = np.append(np.geomspace(1e-3, 9.5, 500), [0.48, 9.4])
    np.testing.assert_allclose(matter(template).P(0, k) / smooth.P(0, k), factor(k), rtol=2e-3)


def test_a_matter_spectrum_too_fine_to_resolve_is_refused():
    with pytest.raises(LoggedError, match="values in each e-fold"):
        matter({"linear_oscillation": {"amplitude": 0.05, "frequency": 1000}})
