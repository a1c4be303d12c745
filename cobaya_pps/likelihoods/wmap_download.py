"""Fetching and verifying the WMAP first-year likelihood files."""

import hashlib
from pathlib import Path

import requests

from cobaya_pps.io.files import replacing

# A third party's copy of NASA's files, at a fixed commit. Each is known by its git blob id.
SOURCE = (
    "https://raw.githubusercontent.com/EdoardoCarlesi/cmbeasy/"
    "1d8db0a0448b2dd29513d089f3b9ecc47b64b61c/resources/wmap/WMAP1"
)
BLOB_IDS = {
    "tt_diag.dat": "342bac3b8a38e86f17ec841dfc4f9b0fe7be28cc",
    "te_diag.dat": "17094f9db5a119fccb6bbc4dc0076c6714062bdf",
    "te_offdiag.dat": "29f8839ba9c01bbe6ef8524ea14b339629d7a131",
    "tt_offdiag.dat": "f1b29062dd3c4efcc91b882ccc87381051590807",
}


def blob_id(content: bytes) -> str:
    """The name that git gives to a file with this content."""
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def unverified(folder: Path) -> list[str]:
    """The files that are missing from `folder` or differ from the originals."""
    return [
        name
        for name, expected in BLOB_IDS.items()
        if not (folder / name).is_file() or blob_id((folder / name).read_bytes()) != expected
    ]


def fetch(name: str, folder: Path) -> None:
    """Download one file into `folder`, where it appears only once verified.

    A different file of that name is kept beside it, with its own blob id added to its name.
    """
    url = f"{SOURCE}/{name}"
    response = requests.get(url, timeout=60)
    response.raise_for_status()
    if blob_id(response.content) != BLOB_IDS[name]:
        raise ValueError(f"{url} did not give the original file: its checksum differs.")
    target = folder / name
    with replacing(target) as scratch:
        scratch.write_bytes(response.content)
        if target.exists():
            target.replace(folder / f"{name}.{blob_id(target.read_bytes())[:8]}")
