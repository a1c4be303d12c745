"""As a guest in a Python program: threads, global state, and errors that name their cause."""

import sys
from pathlib import Path

import cobaya
import pytest
from cobaya.log import LoggedError
from cobaya.yaml import yaml_dump_file
from helpers import command, deconvolution_input, fast_cl, small_input

from cobaya_pps import cross_validate, deconvolve, fit, make_report

PYTHON = Path(sys.executable).name
THREADS = """
from concurrent.futures import ThreadPoolExecutor
import cobaya_pps
from cobaya.yaml import yaml_load_file

def chi2(tau):
    info = yaml_load_file("in.yaml")
    info["params"]["tau"] = tau
    if tau > 0.07:
        return cobaya_pps.deconvolve(info, mocks=0).chi2
    return cobaya_pps.fit(info).chi2

taus = [0.04, 0.05, 0.08, 0.09]
with ThreadPoolExecutor(4) as pool:
    together = list(pool.map(chi2, taus))
assert together == list(map(chi2, taus)) and len(set(together)) == 4
"""
HOST = """
import logging, sys
import matplotlib
import cobaya_pps

matplotlib.use("svg")
def state():
    return logging.root.level, logging.root.handlers[:], sys.excepthook, matplotlib.get_backend()

before = state()
cobaya_pps.fit("in.yaml")
cobaya_pps.make_report("run")
assert state() == before, (state(), before)
logging.basicConfig(format="HOST %(message)s", level=logging.INFO)
before = state()
cobaya_pps.fit("in.yaml")
assert state() == before, (state(), before)
"""
SCRIPT = """
import cobaya, numpy as np
from cobaya.yaml import yaml_load_file

CENTRE = 0.01
def shape(k):
    return np.exp(-np.log(k / CENTRE) ** 2)
def bump(k, a):
    return 1 + a * shape(k)

info = yaml_load_file("in.yaml")
function = {"value": bump, "params": {"a": [-0.5, 0.5]}, "factor": True}
info["theory"]["cobaya_pps.TemplatePPS"] = {"function": function}
cobaya.run(info, output="run")
"""
SHORT = {"cobaya_pps.HMC": {"min_ess": 30, "seed": 1}}


def test_calls_from_threads_give_what_they_give_in_turn(tmp_path):
    yaml_dump_file(str(tmp_path / "in.yaml"), small_input())
    command(PYTHON, "-c", THREADS, cwd=tmp_path)


def test_a_program_keeps_its_logging_and_its_backend(tmp_path):
    info = small_input({"cobaya_pps.TemplatePPS": {}}, sampler=SHORT)
    cobaya.run(info, output=str(tmp_path / "run"))
    yaml_dump_file(str(tmp_path / "in.yaml"), info | {"debug": 20})
    done = command(PYTHON, "-c", HOST, cwd=tmp_path)
    said = [line for line in (done.stdout + done.stderr).splitlines() if "SIMULATED" in line]
    assert [line.startswith("HOST") for line in said] == [False, True]


def test_a_chain_with_a_scripts_own_function_is_reported_by_another_program(tmp_path):
    yaml_dump_file(
        str(tmp_path / "in.yaml"), small_input({"cobaya_pps.TemplatePPS": {}}, sampler=SHORT)
    )
    command(PYTHON, "-c", SCRIPT, cwd=tmp_path)
    found = make_report(tmp_path / "run").summary()["params"]["pps_function_a"]
    assert abs(found["mean"]) < 4 * found["sd"] < 0.5


def test_a_function_may_change_its_argument(tmp_path):
    def in_place(k, a):
        k /= 0.05
        return k**a

    def best(value):
        function = {"value": value, "params": {"a": [-0.5, 0.5]}, "factor": True}
        result = fit(small_input({"cobaya_pps.TemplatePPS": {"function": function, "n_s": 1}}))
        return result.params["pps_function_a"], result.sd["pps_function_a"]

    assert best(in_place) == pytest.approx(best(lambda k, a: (k / 0.05) ** a), rel=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- theory\n- likelihood\n", "in.yaml"),
        ("just words", "in.yaml"),
        ("theory: [camb]\nlikelihood: {one: }", "`theory`"),
        (small_input(None, fast_cl(emulate="false")), "`emulate`"),
        (small_input(None, {"camb": {"external_primordial_pk": "yes"}}), "True or"),
        (small_input(params={"tau": {"prior": {"min": "low"}}}), "tau"),
        (small_input(priors={"low": "lambda tau: 0"}), "Did you mean `prior`"),
    ],
    ids=range(7),
)
def test_the_command_names_the_cause_of_bad_input(text, cause, tmp_path, monkeypatch, capfd):
    from cobaya_pps.commands import main

    monkeypatch.chdir(tmp_path)
    if isinstance(text, str):
        Path("in.yaml").write_text(text)
    else:
        yaml_dump_file("in.yaml", text)
    assert main(["fit", "in.yaml", "-o", "a"]) == 1
    assert cause in capfd.readouterr().err


@pytest.mark.parametrize("function", [fit, deconvolve, cross_validate, cobaya.run])
@pytest.mark.parametrize(("block", "meant"), [("deconvolution", "deconvolve"), ("priors", "prior")])
def test_a_misspelt_block_is_refused(function, block, meant):
    info = small_input(sampler={"evaluate": None}, **{block: {"mocks": 20}})
    with pytest.raises((ValueError, LoggedError), match=f"`{block}`.*Did you mean `{meant}`"):
        function(info)


def test_notes_and_anchors_are_no_misspelt_blocks(tmp_path):
    yaml_dump_file(str(path := tmp_path / "in.yaml"), small_input(params={"tau": "ANCHOR"}))
    text = "title: A trial\n_old: {a: 1}\nmy_tau: &tau {prior: [0.03, 0.1]}\n" + path.read_text()
    path.write_text(text.replace("ANCHOR", "*tau"))
    assert "tau" in fit(path).sampled


@pytest.mark.parametrize("function", [fit, deconvolve])
@pytest.mark.parametrize("strength", [1e30, 1e300])
def test_an_absurd_strength_is_refused_as_too_large(function, strength):
    with pytest.raises((ValueError, LoggedError), match="is too large"):
        function(deconvolution_input(None, {"strength": strength}, mocks=0))
