"""Copy the example input files into a folder."""

from argparse import ArgumentParser, Namespace
from importlib import resources
from pathlib import Path

from cobaya_pps.commands.arguments import Outcome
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


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", default=".", metavar="DIR", help="default: here")


def run(args: Namespace) -> Outcome:
    paths = [str(path) for path in copy_examples(args.folder, force=args.force)]
    return {"files": paths}, "\n".join([*paths, "Start by giving quickstart.yaml to cobaya-run."])
