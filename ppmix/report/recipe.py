"""What it takes to reproduce a result: the code that made it, the data's shape, and the libraries' versions."""

import platform
from dataclasses import fields
from importlib.metadata import version
from typing import Any

import numpy as np

from ppmix.data import Data
from ppmix.spec import Mixture

LIBRARIES = ("ppmix", "numpy", "scipy", "numba", "pymc", "pytensor", "nutpie", "arviz")
MOST_NUMBERS = 10_000  # in one array that is written out


def source(value: Any) -> str:
    """Python that gives this value back, to the last digit."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name!r}: {source(part)}" for name, part in value.items()) + "}"
    if isinstance(value, np.ndarray | np.generic):
        return repr(value.tolist()) if value.size <= MOST_NUMBERS else f"<an array of shape {value.shape}>"
    return repr(value)


def model_code(model: Mixture) -> str:
    given = {each.name: source(getattr(model, each.name)) for each in fields(model) if each.name != "prior"}
    lines = ["import ppmix", ""]
    if model.prior is not None:
        arguments = (f"    {name}={source(value)}," for name, value in vars(model.prior).items())
        lines += [f"prior = ppmix.{type(model.prior).__name__}(", *arguments, ")"]
        given["prior"] = "prior"
    listed = ", ".join(f"{name}={value}" for name, value in given.items())
    return "\n".join([*lines, f"model = ppmix.{type(model).__name__}({listed})"])


def call_code(function: str, model: Mixture, data: Data, options: dict[str, Any]) -> str:
    """The call of `ppmix.<function>`, in which `x` and any `sample_weight` and `exposure` are the reader's."""
    beside = {"sample_weight": data.weight, "exposure": data.exposure}
    arguments = [f"{name}={name}" for name, value in beside.items() if value is not None]
    arguments += [f"{name}={source(value)}" for name, value in options.items()]
    return f"{model_code(model)}\nresult = ppmix.{function}(model, x, {', '.join(arguments)})"


def data_facts(data: Data) -> dict[str, str]:
    weights = "" if data.total == data.n else f", of total weight {data.total:,.10g}"
    exposures = "" if data.exposure is None else ", with exposures"
    columns = ", ".join(data.names) if data.names else f"{data.d}, unnamed"
    return {"rows": f"{data.n:,}{weights}{exposures}", "columns": columns}


def run_facts(seed: int) -> dict[str, str]:
    versions = [f"{name} {version(name)}" for name in LIBRARIES]
    return {"seed": str(seed), "versions": ", ".join([*versions, f"Python {platform.python_version()}"])}
