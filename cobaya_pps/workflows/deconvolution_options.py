"""What an input file asks of a deconvolution."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cobaya_pps import checks
from cobaya_pps.analysis.strength import CAPPED_EVIDENCE, RULES
from cobaya_pps.analysis.windows import ScanOptions
from cobaya_pps.arrays import MAX_MULTIPOLE, Array
from cobaya_pps.bridge.bases.smoothness import SAMPLED
from cobaya_pps.bridge.templates import TEMPLATE_OPTIONS, read_template
from cobaya_pps.models import inputs
from cobaya_pps.models.fiducial import over_power_law
from cobaya_pps.models.node_model import NodeModel
from cobaya_pps.spectrum.coverage import FEATURE_WIDTH, check_strength
from cobaya_pps.spectrum.resolution import Resolution
from cobaya_pps.spectrum.template import FREE_POWER_LAW, Template

HOLD = "hold"
DEFAULTS: dict[str, Any] = {
    "feature_width": FEATURE_WIDTH,
    "mocks": 1000,
    "seed": 0,
    "mock_strength": "choose",
    "nulls": [{}],
    "ranges": [],
    "scan": True,
    "inject": [],
    "cosmology": {},
    "fit_cosmology": True,
    "variants": {},
}
LEAST_MOCKS, MAX_MOCKS = 20, 1_000_000
MAX_ENTRIES = 12
MAX_RANGES = 50


@dataclass(frozen=True)
class Variant:
    """The same reconstruction with something changed."""

    name: str
    cosmology: dict[str, Any]
    replace_tt: dict[int, float]
    replace_by_model: list[int]
    strength: float | str


class Options:
    """The spectrum, the penalty and the ``deconvolve`` block of `info`, checked before any work.

    `changes` replace entries of that block, and ``strength`` among them that of `Smoothness`.

    Attributes
    ----------
    info
        The input, with the changes made and the block's defaults filled in.
    """

    def __init__(self, info: inputs.Info, changes: Mapping[str, Any]) -> None:
        if "strength" in checks.mapping("deconvolve", info.get("deconvolve")):
            raise ValueError("`strength` belongs under `cobaya_pps.Smoothness`, not `deconvolve`.")
        block = checks.settings("deconvolve", DEFAULTS, info.get("deconvolve"))
        block = checks.settings("deconvolve", block | {"strength": None}, changes)
        self.model = model = NodeModel(info, True, block["feature_width"])
        own = CAPPED_EVIDENCE if model.strength in (None, SAMPLED) else model.strength
        given = block.pop("strength")
        self.strength = _strength("strength", own if given is None else given)
        self.info = model.with_strength(self.strength) | {"deconvolve": block}

        self.mocks = checks.integer("mocks", block["mocks"], 0, MAX_MOCKS)
        if 0 < self.mocks < LEAST_MOCKS:
            raise ValueError(f"`mocks` must be 0 or at least {LEAST_MOCKS}, not {self.mocks}.")
        self.seed = checks.integer("seed", block["seed"], 0)
        held = checks.choice("mock_strength", block["mock_strength"], (HOLD, "choose")) == HOLD
        self.rule = None if held or not isinstance(self.strength, str) else self.strength
        self.cosmology = checks.mapping("cosmology", block["cosmology"])
        self.fit_cosmology = checks.flag("fit_cosmology", block["fit_cosmology"])
        self.ranges = _ranges(block["ranges"], np.exp(model.spectrum.curve.edges[[0, -1]]))
        self.scan = _scan(block["scan"])
        self.nulls = {
            name: Template(read_template("nulls", options, FREE_POWER_LAW))
            for name, options in _templates("nulls", block["nulls"] or [{}]).items()
        }
        self.injections = _templates("inject", block["inject"])
        self.resolutions: list[Resolution] = [
            *(null.basis.resolution for null in self.nulls.values()),
            *(over_power_law("inject", one).resolution for one in self.injections.values()),
        ]
        variants = _limited("variants", list(checks.mapping("variants", block["variants"]).items()))
        self.variants = [_variant(str(name), one, self.strength) for name, one in variants]
        for strength in (self.strength, *(variant.strength for variant in self.variants)):
            if not isinstance(strength, str):
                check_strength(strength, model.spectrum, model.penalty)


def _strength(name: str, value: Any, rules: Sequence[str] = RULES) -> float | str:
    if not isinstance(value, str):
        return checks.number(name, value, at_least=0)
    if value not in rules:
        raise ValueError(f"`{name}` must be a number or one of {', '.join(rules)}; not {value!r}.")
    return value


def _limited(name: str, entries: Any, limit: int = MAX_ENTRIES) -> list[Any]:
    if not checks.is_list(entries):
        raise ValueError(f"`{name}` must be a list, not {entries!r}.")
    if len(entries) > limit:
        raise ValueError(f"`{name}` has {len(entries)} entries; the limit is {limit}.")
    return list(entries)


def _ranges(value: Any, covered: Array) -> list[tuple[float, float]]:
    entries = [value] if checks.is_list(value) and len(value) and np.ndim(value[0]) == 0 else value
    ranges = [
        checks.interval("ranges", x, above=0) for x in _limited("ranges", entries, MAX_RANGES)
    ]
    for low, high in ranges:
        if high <= covered[0] or low >= covered[1]:
            raise ValueError(
                f"`ranges` has [{low:g}, {high:g}], outside the spectrum's k of {covered[0]:g} to "
                f"{covered[1]:g} per Mpc."
            )
    return ranges


def _scan(value: Any) -> ScanOptions | None:
    if isinstance(value, bool):
        return ScanOptions() if value else None
    given = checks.mapping("scan", value, ["dof", "k_min", "k_max"])
    options: dict[str, Any] = {
        name: checks.number(f"scan.{name}", given[name], above=0) for name in given if name != "dof"
    }
    if "dof" in given:
        ladder = _limited("scan.dof", checks.sequence("scan.dof", given["dof"]))
        options["dof"] = [checks.number("scan.dof", dof, above=0) for dof in ladder]
    return ScanOptions(**options)


def _templates(where: str, value: Any) -> dict[str, dict[str, Any]]:
    """Each template's options, under its own ``name`` or one that describes it."""
    named: dict[str, dict[str, Any]] = {}
    for entry in _limited(where, [value] if isinstance(value, Mapping) else value):
        options = checks.mapping(where, entry, ["name", *TEMPLATE_OPTIONS])
        words = [
            f"{key} = {option:g}" if isinstance(option, int | float) else key.replace("_", " ")
            for key, option in options.items()
            if key not in ("name", "k_pivot")
            and (key not in FREE_POWER_LAW or np.ndim(option) == 0)
        ]
        name = " ".join(str(options.pop("name", ", ".join(words) or "power law")).split())
        named[f"{name} ({len(named) + 1})" if name in named else name] = options
    return named


def _variant(name: str, value: Any, strength: float | str) -> Variant:
    where, keys = f"variants.{name}", ["cosmology", "replace_tt", "replace_by_model", "strength"]
    given = {k: v for k, v in checks.mapping(where, value, keys).items() if v is not None}
    if not given:
        raise ValueError(f"`{where}` changes nothing. It takes {', '.join(keys)}.")

    def multipole(option: str, ell: Any) -> int:
        return checks.integer(f"{where}.{option}", ell, 2, MAX_MULTIPOLE)

    replaced = []
    if (span := given.get("replace_by_model")) is not None:
        limits = checks.mapping(f"{where}.replace_by_model", span, ["lmin", "lmax"])
        first = multipole("replace_by_model.lmin", limits.get("lmin", 2))
        last = checks.integer(
            f"{where}.replace_by_model.lmax", limits.get("lmax"), first, MAX_MULTIPOLE
        )
        replaced = list(range(first, last + 1))
    values = checks.mapping(f"{where}.replace_tt", given.get("replace_tt"))
    # Noiseless multipoles lower chi-squared, so a rule would smooth more for no reason in the sky.
    strength = given.get("strength", HOLD if replaced else strength)
    return Variant(
        name=" ".join(name.split()),
        cosmology=checks.mapping(f"{where}.cosmology", given.get("cosmology")),
        replace_tt={
            multipole("replace_tt", ell): checks.number(f"{where}.replace_tt.{ell}", power)
            for ell, power in values.items()
        },
        replace_by_model=replaced,
        strength=_strength(f"{where}.strength", strength, (*RULES, HOLD)),
    )
