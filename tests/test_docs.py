"""The manual's examples run, and its references are complete."""

import dataclasses
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from cobaya.yaml import yaml_load_file
from helpers import INPUTS

import cobaya_pps

ROOT = INPUTS.parent
COBAYAS_OWN = {"params", "sampler_type", "speed", "type"}


def page(name):
    return (ROOT / name).read_text("utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


@pytest.fixture
def tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = blocks("docs/tutorial.md", "yaml")[0]
    Path("model.yaml").write_text(model.replace("200}", "200, seed: 0}"))


def test_the_tutorials_commands_find_its_bump(tutorial, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for block in blocks("docs/tutorial.md", "bash")[1:-1]:  # The first and last need the network.
        subprocess.run(["bash", "-ec", block], check=True)
    cv, check, bins = (
        json.loads(Path(f"chains/bump.{name}.json").read_text())
        for name in ("cv", "verify", "deconvolve")
    )
    assert cv["band_strength"] < cv["interval"][0] < 0.5 < cv["interval"][1]
    assert check["delta_chi2_sd"] < 0.15
    assert bins["global_p"] < 0.01
    named = re.findall(r"`(chains/\S+)`", page("docs/tutorial.md"))
    assert named
    assert all(Path(name).is_file() for name in named)


def test_the_python_example_runs_on_the_tutorials_model(tutorial):
    found = {}
    exec(blocks("docs/python.md", "python")[0], found)
    best, band = found["best"], found["band"]
    assert abs(best.params["tau"] - 0.06) < 4 * best.sd["tau"]
    assert abs(found["samples"].mean("pps_5") - best.params["pps_5"]) < best.sd["pps_5"]
    assert ((band.power[0] < band.truth[0]) & (band.truth[0] < band.power[4])).mean() > 0.7
    assert found["check"].delta_chi2_sd < 0.15


def test_the_deconvolution_and_smoothing_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.yaml").write_text(blocks("docs/deconvolution.md", "yaml")[0])
    found = {}
    exec(blocks("docs/deconvolution.md", "python")[0], found)
    assert found["stored"].global_p == found["result"].global_p < 0.05
    exec(blocks("docs/smoothing.md", "python")[0], found)
    assert found["curve"].band_strength == pytest.approx(found["result"].strength, rel=0.05)


def test_the_python_reference_has_each_function_as_it_is():
    rows = re.findall(r"\| `(\w+)\((.*?)\)` \| (.*) \|", page("docs/python.md"))
    public = {name for name in cobaya_pps.__all__ if name.islower()}
    assert {name for name, *_ in rows} == public
    for name, arguments, result in rows:
        signature = inspect.signature(getattr(cobaya_pps, name))
        assert re.findall(r"\w+", arguments) == list(signature.parameters)
        if listed := re.findall(r"`(\w+)(?:\(\))?`", result):
            kind = signature.return_annotation
            assert set(listed) <= {*dir(kind), *(field.name for field in dataclasses.fields(kind))}


def test_every_option_of_a_component_is_described():
    text = page("docs/components.md") + page("docs/sampling.md")
    files = list((ROOT / "cobaya_pps" / "components").glob("*.yaml"))
    options = {name for path in files for name in yaml_load_file(str(path))}
    assert len(options) > 50
    assert {name for name in options if f"`{name}`" not in text} <= COBAYAS_OWN


def test_links_lead_somewhere():
    def headings(path):
        titles = re.findall(r"^#+ (.*)", page(path), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]

    links = [
        (path.parent / target if target else path, anchor)
        for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page(path))
    ]
    assert links
    assert [path for path, _ in links if not path.exists()] == []
    assert [
        (path, anchor) for path, anchor in links if anchor and anchor not in headings(path)
    ] == []
