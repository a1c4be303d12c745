"""Cobaya inputs: loading them, and rewriting them for another way of computing the spectra."""

import logging
import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from cobaya.component import get_component_class
from cobaya.input import load_input_dict
from cobaya.model import Model, get_model
from cobaya.theories.camb import CAMB

from cobaya_pps import checks
from cobaya_pps.components.fast_cl import FastCl
from cobaya_pps.response.boltzmann import as_installed

Info: TypeAlias = dict[str, Any]
Source: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]

_MODEL_KEYS = ("params", "prior", "theory", "likelihood", "packages_path", "stop_at_error", "debug")
_COBAYAS_OPTIONS = ("class", "external", "python_path")


def load(source: Source) -> Info:
    """A copy of the input given as a dictionary, a YAML file, YAML text or a chain's root."""
    info = load_input_dict(source)
    if not isinstance(info.get("likelihood"), Mapping):
        raise ValueError("The input has no `likelihood` block, so it does not describe a model.")
    return info


def build_model(info: Info, packages_path: str | None = None, quiet: bool = False) -> Model:
    """The model of `info`, whatever else it holds."""
    model_info = {key: info[key] for key in _MODEL_KEYS if key in info}
    level = logging.root.level
    try:
        debug = logging.WARNING if quiet else None
        return get_model(model_info, packages_path=packages_path, debug=debug)
    finally:
        if quiet:
            logging.root.setLevel(level)


def without_emulator(info: Info) -> Info:
    """`info` with an exact `FastCl`, for when only a few cosmologies are needed."""
    changed = {
        name: {**options, "emulate": False, "version": None}
        for name, options in blocks(info, "theory", FastCl).items()
    }
    return {**info, "theory": {**info["theory"], **changed}}


def emulates(info: Info) -> bool:
    """Whether `info` asks for the emulator."""
    return any(options.get("emulate") for options in blocks(info, "theory", FastCl).values())


def with_stock_camb(
    info: Info, defaults: Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> Info:
    """`info` with Cobaya's own ``camb`` in place of any `FastCl`, and with changed settings.

    `defaults` are those of `FastCl` that ``camb`` lacks. `overrides` replace the input's.
    """
    theories = dict(info["theory"])
    for name, options in blocks(info, "theory", FastCl).items():
        del theories[name]
        settings = {**defaults, **(options.get("extra_args") or {})}
        theories["camb"] = {"external_primordial_pk": True, "extra_args": settings}
    for name, options in blocks({"theory": theories}, "theory", CAMB).items():
        settings = dict(options.get("extra_args") or {})
        settings.pop("Accuracy.lSampleBoost", None)
        settings = as_installed({**settings, **(overrides or {})})
        theories[name] = {**options, "extra_args": settings}
    return {**info, "theory": theories}


def blocks(info: Info, kind: str, base: type) -> dict[str, Info]:
    """The entries under ``theory`` or ``likelihood`` whose class derives from `base`."""
    found = {}
    for name, entry in checks.mapping(kind, info.get(kind)).items():
        options = entry if isinstance(entry, Mapping) else {"external": entry} if entry else {}
        cls = component_class(name, kind, options)
        if isinstance(cls, type) and issubclass(cls, base):
            found[name] = dict(options)
    return found


def component_class(name: str, kind: str, options: Mapping[str, Any]) -> Any:
    """What Cobaya would load for this entry: a class, or a user's function."""
    return options.get("external") or get_component_class(
        name, kind, options.get("python_path"), options.get("class")
    )


def own_options(name: str, options: Mapping[str, Any], cls: Any) -> Info:
    """The entries of a block that Cobaya will not see, checked as it would check them."""
    return checks.mapping(name, options, [*cls.get_defaults(), *_COBAYAS_OPTIONS])
