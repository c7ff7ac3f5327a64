"""Bayesian mixtures from one spec: hand-written inference, checked against PyMC."""

from importlib import import_module
from typing import Any

from ppmix.spec import Gamma, GaussianMixture, NormalWishart, PoissonMixture

# Imported on first use, so that `import ppmix` costs no more than NumPy does.
_HOMES = {
    "Comparison": "ppmix.checks.comparison",
    "Fit": "ppmix.results.fit",
    "Validation": "ppmix.checks.validation",
    "calibrate": "ppmix.checks.calibration",
    "compare": "ppmix.checks.comparison",
    "diagnose": "ppmix.results.diagnostics",
    "evidence": "ppmix.checks.evidence",
    "fit": "ppmix.results.fitting",
    "load": "ppmix.results.storage",
    "select": "ppmix.checks.selection",
    "to_pymc": "ppmix.inference.reference",
    "validate": "ppmix.checks.validation",
}

__all__ = ["Gamma", "GaussianMixture", "NormalWishart", "PoissonMixture", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module("ppmix.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'ppmix' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(_HOMES[name]), name))


def __dir__() -> list[str]:
    return __all__
