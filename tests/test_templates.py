"""The features of a template, and users' own tables and functions."""

import numpy as np
import pytest
from cobaya import get_model
from cobaya.log import LoggedError
from helpers import (
    AS_THE_SKY,
    SKY,
    cosmic_variance_chi2,
    fast_cl,
    fixed_spectrum,
    small_input,
    spectra_at,
    spectra_model,
    stock_camb,
)
from hypothesis import given
from hypothesis import strategies as st

from cobaya_pps import fit

K = np.geomspace(1e-5, 0.9, 5001)
LAW = {"amplitude": 21, "n_s": 0.96}
POWER = 21e-10 * (K / 0.05) ** -0.04


def ringing(k, size=0.2):
    return 1 + size * np.abs(np.sinc(8 * np.log(k / 0.01))) ** 3


FEATURES = {
    "step": ({"amplitude": -0.3, "k": 0.01, "width": 0.05}, 0.7 + 0.3 / (1 + (K / 0.01) ** 40)),
    "cutoff": ({"k": 2e-3, "steepness": 3.35}, 1 - np.exp(-((K / 2e-3) ** 3.35))),
    "linear_oscillation": (
        {"amplitude": 0.1, "frequency": 900, "phase": np.pi / 2},
        1 - 0.1 * np.sin(900 * K),
    ),
    "log_oscillation": ({"amplitude": 0.1, "frequency": 30}, 1 + 0.1 * (K**30j).real),
    "function": ({"value": ringing, "factor": True, "params": {"size": 0.2}}, ringing(K)),
}


@pytest.mark.parametrize("name", FEATURES)
def test_a_feature_has_its_formula_and_its_derivatives(name):
    options, factor = FEATURES[name]
    fixed = fixed_spectrum(LAW | {name: options})
    template, y = fixed.template, fixed.params
    np.testing.assert_allclose(fixed(np.log(K)), POWER * factor, 1e-9, 1e-22)
    through_basis = template.basis.matrix(np.log(K)) @ template.coefficients(y)
    np.testing.assert_allclose(through_basis / POWER, factor, atol=1e-4)
    steps = 1e-6 * np.eye(len(y))
    differences = (template.coefficients(y + steps) - template.coefficients(y - steps)).T / 2e-6
    np.testing.assert_allclose(template.jacobian(y), differences, 1e-5, 1e-15)


def test_the_features_together_give_cambs_spectra():
    spectrum = {"cobaya_pps.TemplatePPS": LAW | {name: one[0] for name, one in FEATURES.items()}}
    exact = {"lSampleBoost": 50, "Accuracy.IntkAccuracyBoost": 5}
    ours, camb = (
        spectra_at(spectra_model(spectrum, x), {}) for x in (fast_cl(), stock_camb(exact))
    )
    assert cosmic_variance_chi2(ours, camb) < 0.01


@given(st.floats(-8.5, -1.5), st.floats(-4.6, 0), st.floats(-0.9, 3))
def test_a_functions_detail_is_found_without_being_told(centre, ln_width, height):
    def shape(k):
        return 1 + height / (1 + ((np.log(k) - centre) / np.exp(ln_width)) ** 2) ** 2

    fixed = fixed_spectrum(LAW | {"function": {"value": shape, "factor": True}})
    through_basis = fixed.template.basis.matrix(np.log(K)) @ fixed.template.coefficients(
        fixed.params
    )
    np.testing.assert_allclose(through_basis, POWER * shape(K), rtol=1e-3)


def test_a_functions_own_parameters_are_fitted():
    bump = {"amplitude": 0.3, "k": 0.012, "width": 0.3}
    sky = {"cobaya_pps.Simulated": SKY | {"spectrum": {"bump": bump}, "scatter": False}}
    function = {
        "value": "lambda k, a, k0: 1 + abs(a) * np.exp(-np.log(k / k0) ** 2 / 0.18)",
        "factor": True,
        "params": {"a": [0.01, 1], "k0": [0.005, 0.02]},
    }
    best = fit(
        small_input({"cobaya_pps.TemplatePPS": {"function": function}}, fast_cl(AS_THE_SKY), sky)
    )
    assert best.params["pps_function_a"] == pytest.approx(0.3, rel=0.01)
    assert best.params["pps_function_k0"] == pytest.approx(0.012, rel=0.01)


@pytest.mark.parametrize(
    ("header", "row", "order"),
    [
        ("", "{} {}\n", 1),
        ("\ufeffMy model\r\nk;P\r\n\r\n", "{};{}\r\n", -1),
        ("# k,P\n", "{},{}\n", 1),
    ],
)
def test_a_table_of_p_is_taken_as_it_stands(header, row, order, tmp_path):
    rows = np.column_stack([K, POWER * FEATURES["cutoff"][1]])[::10][::order].tolist()
    (path := tmp_path / "pk.csv").write_bytes(
        (header + "".join(row.format(*r) for r in rows)).encode()
    )
    model = spectra_model({"cobaya_pps.TemplatePPS": {"table": str(path)}}, fast_cl())
    assert model.prior.d() == 0
    spectrum = model.theory["cobaya_pps.TemplatePPS"].spectrum(model)
    found = spectrum.power(spectrum.options.start, K)
    np.testing.assert_allclose(found, POWER * FEATURES["cutoff"][1], rtol=1e-4)
    tilted = fixed_spectrum({"table": path, "amplitude": 42, "n_s": 1.04})(np.log(K[K > 0.01]))
    np.testing.assert_allclose(tilted, 42e-10, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "table", "message"),
    [
        ({"table": "absent.txt"}, None, "absent.txt, which does not exist"),
        ({}, "1e-3 21\n0.1 20", "the dimensionless P is near 2e-9"),
        ({}, "-7 2e-9\n-2 2e-9", "must be k, not a logarithm"),
        ({}, "2 2e-9\n900 2e-9", "which the CMB does not see"),
        ({}, "1e-3 2e-9\n1e-3 3e-9\n0.1 2e-9", "two values at k = 0.001"),
        ({}, "1e-3 -2e-9\n0.1 2e-9", "P must be positive"),
        ({}, "1e-3 2e-9 1\n0.1 2e-9 1", "line 1, has 3 values, not 2"),
        ({"function": "lambda k: 2e-9"}, "1e-3 2e-9\n0.1 2e-9", "cannot both be P itself"),
        ({"function": {"value": "lambda k: 2e-9", "factor": True}}, None, "remove `factor: true`"),
        ({"function": "lambda k: 2e-9 if k > 1 else 0"}, None, "must take an array of k"),
        ({"function": {"factor": True}}, None, "needs a `value`"),
        ({"cutoff": {"k": 1e-3}}, None, "`cutoff.steepness` is needed"),
        ({"log_oscillation": {"amplitude": 0.1, "frequency": 1e4}}, None, "limit of 20000 nodes"),
    ],
)
def test_bad_templates_are_refused_with_the_cause(options, table, message, tmp_path):
    if table:
        (tmp_path / "pk.txt").write_text(table)
        options = options | {"table": str(tmp_path / "pk.txt")}
    with pytest.raises((ValueError, LoggedError), match=message):
        get_model(small_input({"cobaya_pps.TemplatePPS": options}))
