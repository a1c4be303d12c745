import re
import subprocess
import sys
from pathlib import Path

import cobaya_pps

LAYERS = ["spectrum", "likelihoods", "response", "inference", "components", "report", "cli"]


def test_imports_point_down():
    for level, layer in enumerate(LAYERS):
        sources = [path.read_text() for path in Path(cobaya_pps.__path__[0], layer).glob("*.py")]
        imported = set(re.findall(r"(?:from|import) cobaya_pps\.(\w+)", "".join(sources)))
        assert imported
        assert not imported & set(LAYERS[level + 1 :]), layer


def test_the_numerical_layers_load_without_cobaya_camb_or_matplotlib():
    modules = ["cli", "inference.search", "likelihoods.wmap", "spectrum.nodes"]
    code = (
        "".join(f"import cobaya_pps.{name};" for name in modules)
        + "import sys; print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not {"cobaya", "camb", "matplotlib"} & set(done.stdout.split())
