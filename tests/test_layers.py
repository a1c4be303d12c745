"""Each layer imports only those below it, and only the libraries that it may."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import cobaya_pps

PACKAGE = Path(cobaya_pps.__path__[0])
NUMERICS = ["io", "spectrum", "likelihoods", "boltzmann", "response", "inference"]
LAYERS = ["", *NUMERICS, "bridge", "components", "report", "cli"]
FIRST_IN = {"cobaya": "bridge", "getdist": "report", "matplotlib": "report"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, path
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def layer_of(name):
    if name[0] != "cobaya_pps":
        return FIRST_IN.get(name[0], "")
    module = cobaya_pps._MODULES.get(name[1], name[1]).split(".")[0]
    return module if module in LAYERS else ""


def test_every_folder_is_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS[1:])


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    for path in (PACKAGE / layer).glob("*.py"):
        above = LAYERS[LAYERS.index(layer) + 1 :]
        assert [name for name in imports(path) if layer_of(name) in above] == [], path


@pytest.mark.parametrize(
    ("layers", "absent"),
    [
        (NUMERICS, {"cobaya", "matplotlib", "getdist"}),
        (LAYERS[1:], {"camb", "getdist.plots"}),
        (["cli"], {"cobaya", "matplotlib", "camb", "numpy"}),
    ],
)
def test_what_a_layer_does_not_load(layers, absent):
    paths = [path for layer in layers for path in (PACKAGE / layer).glob("[!_]*.py")]
    code = "".join(f"import cobaya_pps.{path.parent.name}.{path.stem};" for path in paths)
    line = [sys.executable, "-c", f"{code}import sys; print(*sys.modules)"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert not absent & set(done.stdout.split())
