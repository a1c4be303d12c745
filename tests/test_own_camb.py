"""`FastCl` is the user's CAMB: their build of it, their settings, and Cobaya's contract for it."""

import json
import shutil
import sys
from pathlib import Path

import cobaya
import numpy as np
import pytest
from cobaya import get_model
from cobaya.likelihood import Likelihood
from cobaya.log import LoggedError
from cobaya.yaml import yaml_dump_file
from helpers import (
    AS_THE_SKY,
    SKY,
    both_theories,
    command,
    evaluated,
    fast_cl,
    recent_camb,
    small_input,
)

from cobaya_pps import fit
from cobaya_pps.boltzmann import library
from cobaya_pps.response import check, transfers
from cobaya_pps.response.lensing import correlations as lensing

POWER_LAW = {"cobaya_pps.TemplatePPS": {"n_s": 0.965}}
DENSE = {"lSampleBoost": 2, "Accuracy.IntkAccuracyBoost": 2}


def edited_camb(packages, line, edited):
    """Put a copy of CAMB in the folder `packages`, with one line of its Python changed."""
    copy = shutil.copytree(library.folder(), packages / "code/CAMB/camb")
    for bundled in library.folder().parent.glob("camb.libs"):  # Of a wheel.
        (copy.parent / bundled.name).symlink_to(bundled)
    source = (copy / "model.py").read_text("utf-8")
    assert line in source
    (copy / "model.py").write_text(source.replace(line, edited), "utf-8")


@recent_camb
def test_the_camb_in_the_packages_folder_is_the_one_that_runs(real_planck, tmp_path):
    edited_camb(tmp_path, "self.Alens = Alens", "self.Alens = 2.0")
    (tmp_path / "data").symlink_to(real_planck)
    template = {"cobaya_pps.TemplatePPS": {"amplitude": 21, "n_s": 0.965}}
    likelihood, params = {"planck_2018_lensing.native": None}, {"tau": 0.055, "A_planck": 1}
    info = small_input(template, both_theories()[0], likelihood, params)
    yaml_dump_file(str(tmp_path / "in.yaml"), info | {"sampler": {"evaluate": None}})
    command("cobaya-run", "in.yaml", "-o", "a", "-p", ".", cwd=tmp_path)
    assert np.loadtxt(tmp_path / "a.1.txt")[-1] == pytest.approx(1336.7, abs=0.3)  # Stock camb's.


def test_so_is_the_camb_at_a_path(tmp_path, monkeypatch):
    def model(omch2, **options):
        likelihood = {"cobaya_pps.BandPowers": {"data": {"tt": "tt.txt"}, "lensed": False}}
        return small_input(POWER_LAW, fast_cl(**options), likelihood, {"omch2": omch2})

    monkeypatch.chdir(tmp_path)
    edited_camb(tmp_path, "self.omch2 = omch2", "self.omch2 = 1.2 * omch2")
    dl = evaluated(fast_cl(), {"unlensed_Cl": {"tt": 300}}).get_unlensed_Cl(True)["tt"][2:301]
    np.savetxt("tt.txt", np.column_stack([np.arange(2, 301), dl, 0.1 * dl]))
    yaml_dump_file("in.yaml", model(0.12, path=str(tmp_path / "code/CAMB")))
    done = command("cobaya-pps", "fit", "in.yaml", "-o", "a", "--json", cwd=tmp_path)
    chi2 = json.loads(done.stdout)["chi2"]
    assert chi2 == pytest.approx(fit(model(0.144)).chi2, abs=1e-3)
    assert fit(model(0.12)).chi2 < 1e-3 < 1 < chi2


def test_importing_the_components_loads_no_camb():
    script = "import sys, cobaya_pps as c; [getattr(c, x) for x in c.__all__]; "
    command(Path(sys.executable).name, "-c", script + "assert 'camb' not in sys.modules", cwd=".")


@recent_camb
@pytest.mark.parametrize(
    "settings",
    [
        {"NonLinear": "NonLinear_none"},
        {"nonlinear": False},
        {"NonLinear": "NonLinear_pk"},
        {"Alens": 2},
    ],
    ids=str,
)
def test_settings_of_the_lensing_act_as_in_stock_camb(settings):
    wanted, template = {"Cl": {"tt": 1200, "pp": 1200}}, {"amplitude": 25}
    ours, stock = (
        evaluated(theory, wanted, template).get_Cl(True)
        for theory in both_theories(DENSE | {"lens_potential_accuracy": 1} | settings)
    )
    np.testing.assert_allclose(ours["pp"][2:1201], stock["pp"][2:1201], rtol=3e-3)
    np.testing.assert_allclose(ours["tt"][2:1201], stock["tt"][2:1201], rtol=1e-3)


@pytest.mark.parametrize("redshifts", [[0.5], [2, 1]])
def test_sigma8_is_todays_whatever_redshifts_are_asked_for(redshifts):
    ours, stock = (
        evaluated(theory, {"unlensed_Cl": {"tt": 30}, "sigma8": None}).get_param("sigma8")
        for theory in (
            fast_cl({"redshifts": redshifts, "mnu": 0.06}),
            both_theories({"DoLensing": False})[1],
        )
    )
    assert ours == pytest.approx(stock, rel=5e-4)


@pytest.mark.parametrize(
    "settings", [{"OutputNormalization": 2}, {"WantScalars": False}, {"InitPower.ns": 0.9}], ids=str
)
def test_a_setting_that_we_cannot_follow_is_refused(settings):
    with pytest.raises(LoggedError, match="extra_args"):
        evaluated(fast_cl(settings), {"unlensed_Cl": {"tt": 100}})


@recent_camb
@pytest.mark.parametrize(
    ("module", "name", "changed"),
    [
        (lensing, "_RANGE", lambda rule: rule / 4),
        (transfers, "grid_weights", lambda rule: lambda *args: 1.001 * rule(*args)),
    ],
    ids=["the angles of lensing", "the weights in k"],
)
def test_the_check_at_set_up_catches_a_changed_rule(module, name, changed, monkeypatch):
    arguments = both_theories({"lens_potential_accuracy": 0})[0], {"Cl": {"tt": 1000}}
    monkeypatch.setattr(check, "_passed", set())
    with monkeypatch.context() as patch:
        patch.setattr(module, name, changed(getattr(module, name)))
        with pytest.raises(LoggedError, match="differs from that of CAMB"):
            evaluated(*arguments)
    assert evaluated(*arguments).get_Cl()["tt"][2] > 0


@pytest.mark.parametrize("emulate", [False, True])
def test_distances_are_right_beyond_the_redshifts_that_were_required(emulate):
    wanted = {"unlensed_Cl": {"tt": 30}, "Hubble": {"z": [0.5]}}
    wanted["angular_diameter_distance"] = {"z": [0.5]}
    ours = evaluated(fast_cl(emulate=emulate), wanted)
    exact = library.module().get_background(
        library.module().set_params(ombh2=0.0224, omch2=0.12, H0=67.4, mnu=0)
    )
    z = np.array([0.5, 30, 1000])
    np.testing.assert_allclose(ours.get_Hubble(z), exact.hubble_parameter(z), rtol=1e-4)
    distances = ours.get_angular_diameter_distance(z)
    np.testing.assert_allclose(distances, exact.angular_diameter_distance(z), rtol=1e-4)


class FirstPeak(Likelihood):
    """D_220 is 6000 +- 1 in these units."""

    units = "muK2"

    def get_requirements(self):
        return {"unlensed_Cl": {"tt": 220}}

    def logp(self, **params):
        peak = self.provider.get_unlensed_Cl(True, self.units)["tt"][220]
        return -((peak * (1e12 if self.units == "K2" else 1) - 6000) ** 2) / 2


@pytest.mark.parametrize("units", ["muK2", "K2"])
def test_a_fit_gives_other_likelihoods_the_models_own_temperature(units):
    likelihood = {"peak": {"external": FirstPeak, "units": units}}
    best = fit(info := small_input(POWER_LAW, None, likelihood, {"TCMB": 2.8}))
    assert -2 * get_model(info).loglike([best.params["pps_amplitude"]])[0] < 0.01


@pytest.mark.parametrize("nt", [-5, 3])
def test_steep_tensors_are_cambs(nt):
    settings = DENSE | {"DoLensing": False, "WantTensors": True}
    ours, stock = (
        evaluated(theory, {"unlensed_Cl": {"bb": 100}}, params={"r": 0.02, "nt": nt})
        for theory in both_theories(settings)
    )
    found, expected = (one.get_unlensed_Cl(True)["bb"][2:30] for one in (ours, stock))
    np.testing.assert_allclose(found, expected, rtol=3e-3)


@recent_camb
def test_spectra_reach_past_l_of_9000():
    ours, stock = (
        evaluated(theory, {"Cl": {"tt": 9001}}).get_Cl(True)["tt"]
        for theory in both_theories({"lens_potential_accuracy": 0})
    )
    np.testing.assert_allclose(ours[2:5000], stock[2:5000], rtol=3e-3)
    assert ours[9001] == pytest.approx(stock[9001], rel=0.02)


def proposal(folder, theory=None, params=None, **options):
    """The widths of the proposal that `MCMC` starts with."""
    params = {"ombh2": {"prior": [0.005, 0.1]}} | (params or {})
    sampler = {"cobaya_pps.MCMC": {"max_samples": 1, "measure_speeds": False, **options}}
    info = small_input(POWER_LAW, theory or fast_cl(AS_THE_SKY), None, params, sampler=sampler)
    found = cobaya.run(info | {"packages_path": str(folder)}, test=False, stop_at_error=True)[1]
    widths = np.sqrt(np.diag(found._initial_covmat))
    return dict(zip(found.model.prior.params, widths, strict=True)), fit(info).sd


@pytest.mark.parametrize(
    ("alias", "options"), [("omegabh2", {}), ("baryons", {"renames": {"baryons": "ombh2"}})]
)
def test_a_proposal_matrix_is_matched_by_another_name(alias, options, tmp_path):
    np.savetxt(tmp_path / "a.covmat", [[1.5e-4**2, 0], [0, 1]], header=f"{alias} other")
    theory = fast_cl(AS_THE_SKY, **options)
    widths, sd = proposal(tmp_path, theory, covmat=str(tmp_path / "a.covmat"), burn_in=0)
    assert widths["ombh2"] == pytest.approx(1.5e-4)
    assert widths["pps_amplitude"] == pytest.approx(sd["pps_amplitude"], rel=0.05)


def test_an_automatic_proposal_matrix_is_the_fits(tmp_path):
    widths, sd = proposal(tmp_path, covmat="auto", burn_in=0)
    assert widths == pytest.approx(sd, rel=0.05)


@pytest.mark.parametrize("emulate", [False, True])
def test_a_function_takes_a_derived_parameter_as_an_argument(emulate):
    def best(likelihood):
        params = {"H0": None, "thetastar": {"prior": [0.0100, 0.0108]}}
        likelihoods = {"cobaya_pps.Simulated": SKY, "local": likelihood}
        return fit(small_input(POWER_LAW, fast_cl(emulate=emulate), likelihoods, params))

    def by_argument(H0, _self):
        return -((H0 - 68) ** 2) * 50 - (_self.provider.get_Hubble(0.5)[0] - 90) ** 2 / 2

    def by_requirement(_self):
        return by_argument(_self.provider.get_param("H0"), _self)

    hubble = {"Hubble": {"z": [0.5]}}
    found = best({"external": by_argument, "requires": hubble})
    expected = best({"external": by_requirement, "requires": hubble | {"H0": None}})
    assert found.params["thetastar"] == pytest.approx(expected.params["thetastar"], rel=1e-5)
    assert found.sd["thetastar"] == pytest.approx(expected.sd["thetastar"], rel=0.01)


def test_the_amplitude_and_tilt_are_there_for_derived_parameters():
    params = {
        "A": {"derived": "lambda As: 1e9 * As"},
        "clamp": {"derived": "lambda As, tau: 1e9 * As * np.exp(-2 * tau)"},
        "ns": None,
    }
    found = get_model(small_input(POWER_LAW, params=params)).logposterior([3.0], as_dict=True)
    amplitude = 0.1 * np.exp(3)
    expected = {"A": amplitude, "clamp": amplitude * np.exp(-0.12), "ns": 0.965}
    assert {name: found["derived"][name] for name in expected} == pytest.approx(expected, rel=1e-4)
