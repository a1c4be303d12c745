"""The result file: a NumPy archive of arrays, and one JSON text that says what each of them is."""

import json
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from cobaya_pps.analysis import results
from cobaya_pps.analysis.goodness import DataSet, assess
from cobaya_pps.analysis.results import Deconvolution
from cobaya_pps.arrays import Array
from cobaya_pps.io import archives, files

FORMAT = "cobaya_pps deconvolution"
FORMAT_VERSION = 2

_CLASSES: dict[str, Any] = {name: cls for name, cls in vars(results).items() if is_dataclass(cls)}


def save_deconvolution(result: Deconvolution, path: Path) -> None:
    """Write `result` to `path`, whole or not at all."""
    arrays: dict[str, Any] = {}
    tree = _encode(result, "", arrays)
    header = json.dumps({"format": FORMAT, "version": FORMAT_VERSION, "result": tree})
    archives.write(path, {"header": np.array(header.encode()), **arrays})


def load_deconvolution(path: str | Path) -> Deconvolution:
    """Read a result back, from its file or from the ``output`` prefix that it was written under.

    Nothing in the file is executed.
    """
    if not Path(path).is_file() and not str(path).endswith(".npz"):
        path = files.output_path(path, "deconvolve.npz")
    try:
        with archives.reading(Path(path)) as read:
            header = json.loads(read("header").item())
            if header["format"] == FORMAT and header["version"] in (1, FORMAT_VERSION):
                if header["version"] == 1:
                    _migrate_format_1(header["result"]["fields"])
                return _decode(header["result"], read)
    except archives.Damaged as error:
        raise ValueError(f"{path} is damaged, or is not a deconvolution: {error}") from error
    raise ValueError(
        f"{path} is a {header['format']} of format {header['version']}, and this release reads "
        f"formats 1 to {FORMAT_VERSION}. Upgrade cobaya_pps."
    )


def _migrate_format_1(stored: dict[str, Any]) -> None:
    data = DataSet("the data", stored["chi2"], stored["n_data"])
    stored["warnings"], stored["feature_width"] = assess([data], stored["dof"]).warnings, None
    stored["provenance"] = {"mapping": {"cobaya_pps": stored["version"]}}


def _encode(value: Any, name: str, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name[1:]] = value
        return {"array": name[1:]}
    if sparse.issparse(value):
        rows = value.tocsr()
        parts = _encode([rows.data, rows.indices, rows.indptr], name, arrays)
        return {"csr": parts, "shape": rows.shape}
    if is_dataclass(value):
        own = {
            f.name: _encode(getattr(value, f.name), f"{name}.{f.name}", arrays)
            for f in fields(value)
        }
        return {"class": type(value).__name__, "fields": own}
    if isinstance(value, list):
        return [_encode(entry, f"{name}.{i}", arrays) for i, entry in enumerate(value)]
    return {"mapping": value} if isinstance(value, dict) else value


def _decode(node: Any, read: Callable[[str], Array]) -> Any:
    if isinstance(node, list):
        return [_decode(entry, read) for entry in node]
    if not isinstance(node, dict):
        return node
    if "csr" in node:
        matrix = sparse.csr_array(tuple(_decode(node["csr"], read)), shape=node["shape"])
        matrix.check_format()
        return matrix
    if "class" in node:
        own = {name: _decode(value, read) for name, value in node["fields"].items()}
        return _CLASSES[node["class"]](**own)
    return read(node["array"]) if "array" in node else node["mapping"]
