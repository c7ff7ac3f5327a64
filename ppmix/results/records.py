"""Results as plain values that any JSON reader accepts."""

from collections.abc import Mapping
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np

from ppmix.data import Data
from ppmix.results import summary
from ppmix.spec import spec_to_dict

if TYPE_CHECKING:
    from ppmix.results.fit import Fit


def plain(value: Any) -> Any:
    """Dicts, lists, text and finite numbers. JSON has no NaN or infinity, so they become None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return None if isinstance(value, float) and not isfinite(value) else value


def data_record(data: Data) -> dict[str, Any]:
    return {"rows": data.n, "total_weight": data.total, "features": data.features, "left_out": data.left_out}


def fit_record(fit: "Fit") -> dict[str, Any]:
    names, columns = summary.columns(fit)
    record = {
        "headline": fit.headline,
        "converged": fit.converged,
        "method": fit.method,
        "model": spec_to_dict(fit.model),
        "data": data_record(fit.data),
        "seed": fit.seed,
        "options": fit.options,
        "seconds": fit.seconds,
        "objective": fit.objective,
        "occupied": fit.occupied,
        "params": fit.params,
        "summary": {name: {key: a[row] for key, a in columns.items()} for row, name in enumerate(names)},
        "diagnostics": fit.diagnostics.to_dict(),
    }
    return plain(record)
