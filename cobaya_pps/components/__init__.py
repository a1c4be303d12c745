"""The classes that users name in an input file."""

from cobaya_pps.bridge.run.guest import logging_as_found

# This module logs as it loads, which gives the root logger a handler. Cobaya then adds its own, and
# every line would print twice.
with logging_as_found():
    import cobaya.functions  # noqa: F401
