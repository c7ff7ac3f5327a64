"""Choose a data frame's feature columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Columns(NamedTuple):
    values: np.ndarray  # (N, D)
    names: tuple[str, ...]
    left_out: dict[str, str]  # column name: why it is not a feature


def feature_columns(frame: Any, wanted: Sequence[str] | None = None) -> Columns:
    """The `wanted` columns of a pandas or Polars frame or series, by default all the numeric ones."""
    frame = frame.to_frame() if hasattr(frame, "to_frame") else frame
    by_name = {str(name): frame[name].to_numpy() for name in frame.columns}
    names = tuple(wanted or (name for name, values in by_name.items() if values.dtype.kind in "iuf"))
    left_out = {name: "text" for name in by_name if name not in names and wanted is None}
    return Columns(np.column_stack([by_name[name] for name in names]), names, left_out)
