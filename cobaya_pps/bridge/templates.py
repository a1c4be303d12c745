"""Templates in users' options, wherever they stand."""

from collections.abc import Mapping
from typing import Any

from cobaya.tools import PythonPath, get_external_function

from cobaya_pps import checks
from cobaya_pps.bridge.bases.spectrum import check_plausible
from cobaya_pps.io import provenance
from cobaya_pps.spectrum.scale import Scale
from cobaya_pps.spectrum.template import POWER_LAW, SHAPE_OPTIONS, TemplateOptions

TEMPLATE_OPTIONS = ("amplitude", *SHAPE_OPTIONS)


def read_template(
    name: str, options: Any, defaults: Mapping[str, Any], scale: Scale | None = None
) -> TemplateOptions:
    """The template in the option `name`, whose amplitude is by default in units of 1e-10."""
    prefix, scale = f"{name}." if name else "", scale or Scale()
    given = checks.mapping(name, options, TEMPLATE_OPTIONS)
    function = given.get("function")
    block = function if isinstance(function, Mapping) else {"value": function}
    if block.get("value") is not None:
        with PythonPath(provenance.origin()):  # Cobaya looks in the current folder first.
            value = get_external_function(block["value"], f"{prefix}function")
        given["function"] = {**block, "value": value}
    template = TemplateOptions.read(given, scale, defaults, prefix)
    if given.get("amplitude") is not None:
        where = f"{prefix}amplitude"
        check_plausible(where, *POWER_LAW[0].read(where, given["amplitude"]), scale)
    return template
