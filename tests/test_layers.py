"""Each layer imports only those below it, and only the libraries that it may."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cobaya_pps

PACKAGE = Path(cobaya_pps.__path__[0])
NUMERICS = ["io", "spectrum", "likelihoods", "boltzmann", "response", "posteriors", "inference"]
NUMERICS += ["analysis"]
WITH_COBAYA = ["bridge", "components", "models", "chains", "workflows"]
LAYERS = ["", *NUMERICS, *WITH_COBAYA, "plots", "commands"]
FIRST_IN = {"cobaya": "bridge", "getdist": "plots", "matplotlib": "plots"}
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, path
            for alias in node.names:
                yield name if (name := f"{node.module}.{alias.name}") in MODULES else node.module


def layer_of(name):
    package, _, rest = name.partition(".")
    if package != "cobaya_pps":
        return FIRST_IN.get(package, "")
    return folder if (folder := rest.split(".")[0]) in LAYERS else ""


def modules_in(*layers):
    return [name for name in MODULES if layer_of(name) in layers]


def test_every_folder_is_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS[1:])


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    above = LAYERS[LAYERS.index(layer) + 1 :]
    for module in modules_in(layer):
        assert [name for name in imports(MODULES[module]) if layer_of(name) in above] == [], module


def test_there_is_no_import_cycle():
    """Imports within a function, or only for annotations, count too."""
    graph = {name: set(imports(path)) & set(MODULES) for name, path in MODULES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        (modules_in(*NUMERICS), {"cobaya", "matplotlib", "getdist"}),
        (list(MODULES), {"camb", "getdist.plots"}),
        (["cobaya_pps.commands.init"], {"cobaya", "matplotlib", "camb", "numpy"}),
        (["cobaya_pps.commands.overlay"], {"cobaya"}),
    ],
)
def test_what_a_layer_does_not_load(modules, absent):
    line = [sys.executable, "-c", f"import sys, {', '.join(modules)}; print(*sys.modules)"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert not absent & set(done.stdout.split())


def test_one_module_reads_what_other_packages_keep_private():
    def private(path):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        names = [node for node in nodes if isinstance(node, ast.Attribute)]
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        own |= {node.id for node in nodes if isinstance(node, ast.Name)}
        own |= {node.attr for node in names if isinstance(node.ctx, ast.Store)}
        return {node.attr for node in names if re.fullmatch(r"_[a-z]\w*", node.attr)}, own

    found = {name: private(path) for name, path in MODULES.items()}
    del found["cobaya_pps.bridge.internals"]
    ours = {"_asdict", "_replace", "_exit", "_fields_"}.union(*(own for _, own in found.values()))
    assert {name: read - ours for name, (read, _) in found.items() if read - ours} == {}
