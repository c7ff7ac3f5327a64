"""Validate a hand-derived sampler against PyMC. `run.py` is the way in, and docs/validation.md the map."""

from typing import Any

from ppmix.checks.validation.result import Crash, Validation

__all__ = ["Crash", "Validation", "validate"]


def __getattr__(name: str) -> Any:
    """`validate` brings PyMC with it, which a report that only names `Validation` need not pay for."""
    if name != "validate":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ppmix.checks.validation.run import validate

    return validate
