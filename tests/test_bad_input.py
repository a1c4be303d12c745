"""Bad input stops at set-up, with its cause."""

import cobaya
import pytest
from cobaya.log import LoggedError
from cobaya.theories.classy import classy
from helpers import fast_cl, small_input, stock_camb

PROBE = {"probe": {"external": lambda _self: 0.0, "requires": {"unlensed_Cl": {"tt": 900}}}}
BUMP = {"amplitude": 0.1, "k": 0.01, "width": 0.2}


def refused(message, **parts):
    parts["likelihood"] = parts.get("likelihood") or PROBE
    with pytest.raises(LoggedError, match=message):
        cobaya.get_model(small_input(**parts))


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("Spline", {"n_knot": 7}, "'n_knot'.*did you mean 'n_knots'"),
        ("Spline", {"n_knots": 0}, "`n_knots` must be a whole number from 1"),
        ("Spline", {"n_knots": 5.5}, "`n_knots` must be a whole number"),
        ("Spline", {"n_knots": 10**9}, "`n_knots` must be a whole number from 1 to 1000"),
        ("Spline", {"k_min": 0.5}, r"`k_min` \(0.5\) must be below `k_max`"),
        ("Spline", {"k_min": 0}, "`k_min` must be above 0"),
        ("Spline", {"k_knots": [0.001, 0.1, 0.01]}, "must ascend, but 0.1 is followed by 0.01"),
        ("Spline", {"k_knots": [0.001, 0.1], "n_knots": 5}, "`n_knots` disagrees with `k_knots`"),
        ("Spline", {"k_knots": 0.1}, "`k_knots` must be a list"),
        ("Spline", {"quantity": "logP"}, "`quantity` must be one of lnP, P"),
        ("Spline", {"boundary": "clamped"}, "`boundary` must be one of"),
        ("Spline", {"extrapolate": "linear"}, "`extrapolate` must be one of"),
        ("Spline", {"bounds": [100, 10]}, "`bounds` must be .* low below high"),
        ("Spline", {"bounds": [0, 10]}, "`bounds` must be above 0"),
        ("Spline", {"bounds": [[1, 100]] * 3}, "`bounds` has 3 pairs"),
        ("Spline", {"bounds": [1e-10, 1e-8]}, "`bounds` is in units of `unit`"),
        ("Spline", {"fiducial": {"ns": 0.96}}, "`fiducial` has no entry `ns`. Did you mean `n_s`"),
        ("Spline", {"fiducial": {"n_s": [0.9, 1]}}, "`n_s` cannot be a range"),
        ("Spline", {"params": {"pps_1": 3}}, "The `params` inside this block"),
        ("Binned", {"n_bins": 10**6}, "`n_bins` must be a whole number from 2 to 5000"),
        ("Binned", {"spacing": "lin"}, "`spacing` must be one of"),
        ("Binned", {"interpolation": "top_hat", "extrapolate": "power_law"}, "top hats lack"),
        ("Template", {"amplitude": 2.1e-9}, "`amplitude` is in units of `unit`"),
        ("Template", {"bump": {"amplitude": 0.1, "k": 0.01}}, "`bump.width` is needed"),
        ("Template", {"bump": BUMP | {"sigma": 1}}, "`bump` has no entry `sigma`"),
        ("Template", {"bump": BUMP | {"k": [1e-4, 1], "width": 1e-5}}, "limit of 20000 nodes"),
    ],
)
def test_spectrum(kind, options, message):
    refused(message, spectrum={f"cobaya_pps.{kind}PPS": options})


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("Smoothness", {"strength": -1}, "`strength` must be at least 0"),
        ("Smoothness", {"strength": "evidence"}, "Only `cobaya-pps deconvolve` can choose"),
        ("Smoothness", {"strength": 1, "order": 3}, "`order` must be a whole number from 1 to 2"),
        ("WMAP1", {"spectra": ["ee"]}, "`spectra` must be one of tt, te"),
        ("WMAP1", {"lmax": 1200}, "`lmax` must be a whole number from 2 to 900"),
        ("WMAP1", {"spectra": ["te"], "lmin": 500}, "select no data"),
        ("WMAP1", {"replace_tt": {2: -5}}, "`replace_tt.2` must be above"),
        ("WMAP1", {"lensed": True, "spectra": "te"}, "Remove `DoLensing: false`"),
        ("Simulated", {"experiment": "act"}, "`experiment` must be one of wmap, planck"),
        ("Simulated", {"experiment": {"lmax": 100}}, "needs a `preset`, or else beam_fwhm"),
        ("Simulated", {"experiment": {"preset": "wmap", "lmax": 10**5}}, "from 2 to 12000"),
        ("Simulated", {"spectra": ["tt", "te"]}, r"must be \[tt\] or \[tt, te, ee\]"),
        ("Simulated", {"cosmology": {"ns": 1}}, "`cosmology` cannot set `ns`"),
        ("Simulated", {"cosmology": {"tua": 0.1}}, "CAMB does not know an argument.*tua"),
        ("Simulated", {"cosmology": {"omegab": 0.05}}, "CAMB cannot take.*'omegab' .* no setter"),
        ("Simulated", {"spectrum": {"amplitude": 2e-9}}, "`spectrum.amplitude` is in units"),
    ],
)
def test_likelihood(mock_wmap, kind, options, message):
    path = {"path": str(mock_wmap.folder)} if kind == "WMAP1" else {}
    refused(message, likelihood={f"cobaya_pps.{kind}": options | path, **PROBE})


@pytest.mark.parametrize(
    ("theory", "params", "message"),
    [
        ({"camb": None}, {}, "Add `external_primordial_pk: true`"),
        (fast_cl({"YHee": 0.2}), {}, "CAMB does not know an argument.*YHee"),
        (fast_cl({"ns": 0.9}), {}, "`extra_args` cannot set `ns`"),
        (fast_cl({"tau": 0.1}), {}, "`tau` is in both"),
        (fast_cl({"WantTensors": True}), {}, "`WantTensors` needs `r`"),
        (fast_cl(), {"omk": {"prior": [-0.1, 0.1]}}, "curved universe"),
        (stock_camb({"WantTensors": True}), {}, "`WantTensors` needs `r`"),
        (stock_camb(), {"r": 0.1}, "`camb` would ignore `r`.*WantTensors: true"),
        (fast_cl(), {"nt": 0.1}, "`nt` needs `r`"),
        (fast_cl(), {"H0": ...}, "No cosmology tried in the prior works.*H0"),
        (fast_cl(), {"ns": 0.96}, "Could not find anything to use.*ns"),
        (fast_cl({"YHe": 0.24}), {"DH": None}, "`DH` only if"),
        (fast_cl(tolerance=0), {}, "`tolerance` must be above 0"),
        (
            fast_cl(emulate=True, domain={"H0": [60, 70]}),
            {"tau": {"prior": [0.1, 0.2]}},
            "It takes tau",
        ),
    ],
)
def test_theory(theory, params, message):
    refused(message, theory=theory, params=params)


def test_a_spectrum_that_only_the_penalty_or_distances_meet():
    smooth = {"cobaya_pps.Smoothness": {"strength": 1}}
    bao = {"bao": {"external": lambda _self: 0.0, "requires": {"Hubble": {"z": [1]}}}}
    for theory in (fast_cl(), stock_camb()):
        refused("Nothing reads this spectrum", theory=theory, likelihood=smooth | bao)


@pytest.mark.parametrize(
    ("wanted", "theory", "message"),
    [
        ({"fsigma8": {"z": [0.5]}}, fast_cl(), "does not compute `fsigma8`: use `camb`"),
        ({"Pk_grid": {"z": [0], "k_max": 1}}, fast_cl(), "does not compute `Pk_grid`"),
        ({"Cl": {"tt": 12001}}, fast_cl(), "l = 12001; the limit is 12000"),
        ({"Cl": {"tb": 100}}, fast_cl(), "`Cl` has no spectrum `tb`"),
        (
            {"Cl": {"bb": 99}},
            fast_cl({"DoLensing": True, "Accuracy.AccurateBB": True}),
            "`AccurateBB` is not",
        ),
    ],
)
def test_what_fast_cl_cannot_give(wanted, theory, message):
    probe = {"probe": {"external": lambda _self: 0.0, "requires": wanted}}
    refused(message, theory=theory, likelihood=probe)


def test_classy_is_not_supported():
    class Installed(classy):
        def initialize(self):
            self.extra_args, self.collectors, self._must_provide = {}, {}, {}

        def must_provide(self, **requirements):
            pass

        def get_can_provide_params(self):
            return []

        def close(self, *args):
            pass

    refused("`classy` is not supported", theory={"classy": {"external": Installed}})


def test_a_template_takes_no_penalty():
    likelihood = PROBE | {"cobaya_pps.Smoothness": {"strength": 1}}
    refused(
        "has no nodes to smooth", spectrum={"cobaya_pps.TemplatePPS": None}, likelihood=likelihood
    )


def test_a_spectrum_too_fine_to_emulate(monkeypatch):
    monkeypatch.setattr("cobaya_pps.response.emulator.training.MAX_BYTES", 2**22)
    spectrum, params = {"cobaya_pps.BinnedPPS": {"n_bins": 200}}, {"tau": {"prior": [0.05, 0.1]}}
    with pytest.raises(LoggedError, match="too fine to emulate"):
        cobaya.get_model(small_input(spectrum, fast_cl(emulate=True), params=params))


def test_a_sampler_without_a_goal():
    with pytest.raises(LoggedError, match="`min_ess` must be above 0"):
        cobaya.run(small_input(likelihood=PROBE, sampler={"cobaya_pps.MCMC": {"min_ess": 0}}))
