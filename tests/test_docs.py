"""The manual's examples run."""

import re
from pathlib import Path

from helpers import INPUTS

ROOT = INPUTS.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_the_python_example_runs_on_the_example_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The same model, with CAMB spared the work of lensing.
    model = blocks("docs/components.md", "yaml")[0].replace("200}", "200, seed: 0}")
    Path("model.yaml").write_text(model.replace("true}", "true, extra_args: {DoLensing: false}}"))
    found = {}
    exec(blocks("docs/commands.md", "python")[0], found)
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
    low, high = found["curve"].interval
    assert low < found["result"].strength < high


def test_links_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [
        page.parent / target
        for page in pages
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
