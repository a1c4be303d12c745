"""Copying the example input files out of the installed package."""

from importlib import resources
from pathlib import Path

from cobaya_pps.io import files


def copy_examples(folder: str | Path = ".", *, force: bool = False) -> list[Path]:
    """Copy the example YAML files into `folder`, and return their paths.

    Nothing is copied if that would overwrite a file that differs, unless `force`.
    """
    source = Path(str(resources.files("cobaya_pps.input_yaml")))
    texts = {
        Path(folder) / path.relative_to(source): path.read_text(encoding="utf-8")
        for path in sorted(source.rglob("*.yaml"))
    }
    changed = [
        path
        for path, text in texts.items()
        if not path.is_file() or path.read_text(encoding="utf-8", errors="replace") != text
    ]
    files.refuse_overwrite(changed, force)
    for path in changed:
        files.write_text(path, texts[path])
    return list(texts)
