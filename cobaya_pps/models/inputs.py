"""Cobaya inputs: loading them, and rewriting them for another way of computing the spectra."""

import logging
import os
import traceback
from collections.abc import Mapping
from typing import Any, TypeAlias

from cobaya.component import get_component_class
from cobaya.input import load_input_dict, update_info
from cobaya.log import logger_setup
from cobaya.model import Model
from cobaya.theories.camb import CAMB

from cobaya_pps import checks
from cobaya_pps.boltzmann.runs import as_installed
from cobaya_pps.bridge.run import record
from cobaya_pps.bridge.run.blocks import check_blocks
from cobaya_pps.components.fast_cl import FastCl

Info: TypeAlias = dict[str, Any]
Input: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]

_MODEL_KEYS = ("params", "likelihood", "prior", "theory", "auto_params")
_AS_IN_CAMB = ("path", "ignore_obsolete", "renames")
_COBAYAS_OPTIONS = ("class", "external", "python_path")


def load(source: Input, is_model: bool = True) -> Info:
    """A copy of the input given as a dictionary, a YAML file, YAML text or a chain's root."""
    try:
        info = load_input_dict(source)
    except (AttributeError, TypeError):  # Cobaya takes whatever a file holds for a block.
        info = None
    if not isinstance(info, Mapping):
        where = "The input" if "\n" in str(source) else source
        raise ValueError(f"{where} must be blocks such as `theory:` and `likelihood:`, not a list.")
    if is_model:
        check_blocks(info)
        if not isinstance(info.get("likelihood"), Mapping):
            raise ValueError(
                "The input has no `likelihood` block, so it does not describe a model."
            )
        for name in ("theory", "params", "prior", "sampler"):
            checks.mapping(name, info.get(name))
        for name in ("output", "packages_path"):
            if not isinstance(info.get(name) or "", str | os.PathLike):
                raise ValueError(f"`{name}` must be a path, not {info[name]!r}.")
    return dict(info)


def build_model(info: Info, packages_path: str | None = None, quiet: bool = False) -> Model:
    """The model of `info`, whatever else it holds. It logs as the caller has arranged."""
    if isinstance(debug := info.get("debug"), str) or not logging.root.handlers:
        logger_setup(debug)
    elif debug:
        logging.root.setLevel(logging.DEBUG if debug is True else debug)
    level = logging.root.level
    if quiet:
        logging.root.setLevel(max(level, logging.WARNING))
    try:
        full = update_info({key: info[key] for key in _MODEL_KEYS if info.get(key) is not None})
        return Model(
            *(full.get(key) for key in _MODEL_KEYS[:4]),
            packages_path=packages_path or info.get("packages_path"),
            stop_at_error=info.get("stop_at_error", False),
        )
    except (AttributeError, TypeError) as error:
        frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
        if not frame.f_globals["__name__"].startswith(("cobaya.", "camb.")):
            raise
        raise ValueError(
            f"An option of the input has a value of the wrong type: {error}"
        ) from error
    finally:
        logging.root.setLevel(level)


def without_emulator(info: Info) -> Info:
    """`info` with an exact `FastCl`, for when only a few cosmologies are needed, in any CAMB."""
    changed = {name: {**own, "version": None} for name, own in blocks(info, "theory", CAMB).items()}
    changed |= {
        name: {**options, "emulate": False, "version": record.unchecked(options.get("version"))}
        for name, options in blocks(info, "theory", FastCl).items()
    }
    return {**info, "theory": {**info["theory"], **changed}}


def emulates(info: Info) -> bool:
    """Whether `info` asks for the emulator."""
    found = blocks(info, "theory", FastCl).values()
    return any(checks.flag("emulate", options.get("emulate", False)) for options in found)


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
        theories["camb"] |= {key: options[key] for key in _AS_IN_CAMB if options.get(key)}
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
