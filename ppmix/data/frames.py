"""Choose a table's feature columns, by one set of rules for data frames and for files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ppmix.data.cells import Notation

# As pandas, R and Arrow export an index.
_NO_NAME = re.compile(r"|Unnamed: 0(\.\d+)?|\.\.\.1|__index_level_\d+__")
_INDEX_NAME = re.compile(
    r"index|level_0|row[ ._]?(names?|n[or]|number)?|(.*[ ._])?id|#|Unnamed: \d+", re.IGNORECASE
)
LEAST_COUNTED = 20  # rows: in fewer, a first column of 1, 2, 3, ... may well be data
_KINDS = {"b": "true or false", "M": "dates", "m": "durations", "c": "complex numbers"}


class Columns(NamedTuple):
    values: np.ndarray  # (N, D)
    names: tuple[str, ...]
    left_out: dict[str, str]  # column name: why it is not a feature


@dataclass
class Grid:
    """Named columns. Each is an array of numbers, or of cells that have yet to be read."""

    names: list[str]
    columns: list[np.ndarray]
    not_features: dict[int, str] = field(default_factory=dict)  # position: why, whatever the column holds
    notation: Notation = field(default_factory=Notation)

    subject: ClassVar[str] = "x"
    remedy_for_empty: ClassVar[str] = "fill them, or drop those rows first (dropna, drop_nulls)"

    def row_name(self, row: int) -> int:
        return row

    def remedy_for(self, row: int, cell: Any) -> str:
        if self.notation.is_numeric(cell):
            return "convert the column to plain numbers, or drop it"
        return "correct the cell, or drop the column"

    def features(self, wanted: Sequence[str] | None = None) -> Columns:
        """The `wanted` columns, by default those that hold measurements. Empty cells are NaN."""
        left_out = {}
        if wanted is None:
            reasons = [self._why_not(at) for at in range(len(self.names))]
            left_out = {name: why for name, why in zip(self.names, reasons, strict=True) if why}
            places = [at for at, why in enumerate(reasons) if not why]
            self._require_features(places, left_out)
        else:
            places = [self.place(name) for name in wanted]
        values = np.empty((len(self.columns[0]), len(places)))
        columns = [self.numbers(at) for at in places]
        step = max(2**16 // len(places), 256)  # rows that stay in the cache while their columns are filled
        for start in range(0, len(values), step):
            for at, column in enumerate(columns):
                values[start : start + step, at] = column[start : start + step]
        return Columns(values, tuple(self.names[at] for at in places), left_out)

    def place(self, name: str) -> int:
        if name not in self.names:
            raise ValueError(f"{self.subject} has no column {name!r}; it has {listed(self.names)}")
        if (count := self.names.count(name)) > 1:
            raise ValueError(f"{self.subject} has {count} columns named {name!r}; give each its own name")
        return self.names.index(name)

    def numbers(self, at: int) -> np.ndarray:
        cells = self.columns[at]
        if cells.dtype.kind in "iufb":
            return cells
        if cells.dtype.kind in _KINDS:
            raise ValueError(
                f"column {self.names[at]!r} holds {_KINDS[cells.dtype.kind]}; convert it to numbers"
            )
        values = list(map(self.notation.number, cells))
        if None in values:
            row, more = values.index(None), values.count(None) - 1
            raise ValueError(
                f"row {self.row_name(row)}, column {self.names[at]!r} is {str(cells[row])[:40]!r}, not a plain number"
                f"{f' (like {more:,} more below it)' if more else ''}; {self.remedy_for(row, cells[row])}"
            )
        return np.array(values, np.float64)

    def require_complete(self, values: np.ndarray, names: Sequence[str]) -> None:
        if values.size == 0 or not np.isnan(values.min()):
            return
        empty = np.isnan(values)
        rows = [self.row_name(row) for row in np.flatnonzero(empty.any(axis=1)).tolist()]
        columns = [names[at] for at in np.flatnonzero(empty.any(axis=0)).tolist()]
        raise ValueError(
            f"{self.subject} has empty (NaN) cells in {listed(rows, 'row')}, {listed(columns, 'column')}; "
            f"{self.remedy_for_empty}"
        )

    def _require_features(self, places: list[int], left_out: dict[str, str]) -> None:
        if not self.columns or not (places or len(self.columns[0])):
            raise ValueError(f"{self.subject} has no {'rows' if self.columns else 'columns'}")
        if not places:
            raise ValueError(f"{self.subject} has no numeric columns: {described(left_out)}")
        if len(set(self.names)) < len(self.names):
            for at in places:
                self.place(self.names[at])

    def _why_not(self, at: int) -> str | None:
        """Why a column is not a feature, if it is not."""
        cells = self.columns[at]
        if at in self.not_features:
            return self.not_features[at]
        if cells.ndim > 1:
            return "lists"
        if cells.dtype.kind not in "iuf":
            if (kind := _KINDS.get(cells.dtype.kind) or self.notation.kind(cells)) != "numbers":
                return kind
        elif len(cells) and cells[0] != cells[0] and np.isnan(cells).all():
            return "empty"
        return "row index" if len(self.names) > 1 and self._is_index(at) else None

    def _is_index(self, at: int) -> bool:
        """It has no name; or an index's name and distinct whole numbers; or it comes first and counts the rows."""
        name, cells = self.names[at], self.columns[at]
        if _NO_NAME.fullmatch(name):
            return True
        if _INDEX_NAME.fullmatch(name):
            if cells.dtype.kind not in "iuf":
                cells = np.array(list(map(self.notation.number, cells)), np.float64)
            ordered = np.sort(cells[np.isfinite(cells)])
            return bool((ordered % 1 == 0).all() and (ordered[1:] != ordered[:-1]).all())
        if at or len(cells) < LEAST_COUNTED or (first := self.notation.number(cells[0])) not in (0, 1):
            return False
        return all(
            self.notation.number(cells[row]) == first + row for row in (1, 2, len(cells) - 1)
        ) and bool((np.diff(self.numbers(at)) == 1).all())


def listed(items: Sequence[Any], noun: str = "", most: int = 8) -> str:
    """Such as "rows 3, 339", with a long list cut short."""
    shown = ", ".join(map(repr, items[:most])) + (
        f" and {len(items) - most:,} more" if len(items) > most else ""
    )
    return f"{noun}{'s' * (len(items) > 1)} {shown}" if noun else shown


def described(left_out: dict[str, str]) -> str:
    """Such as "'species', 'sex' (text); 'day' (dates)"."""
    reasons = dict.fromkeys(left_out.values())
    return "; ".join(
        f"{listed([name for name in left_out if left_out[name] == why])} ({why})" for why in reasons
    )


def column_notes(names: Sequence[str] | None, left_out: dict[str, str]) -> list[str]:
    """Which columns were used, if any were not."""
    return [f"Used {listed(names or (), 'column')}. Left out {described(left_out)}."] if left_out else []


def frame_grid(frame: Any) -> Grid:
    """A pandas or Polars frame's columns: views of them, where they are plain numbers."""
    if hasattr(type(frame), "get_columns"):
        series = [each.cast(float) if each.dtype.is_decimal() else each for each in frame.get_columns()]
        coded = [at for at, each in enumerate(series) if type(each.dtype).__name__ in ("Categorical", "Enum")]
        return Grid(frame.columns, [each.to_numpy() for each in series], dict.fromkeys(coded, "categories"))
    if not hasattr(type(frame), "iloc"):
        raise TypeError(f"x must be an array, or a pandas or Polars DataFrame, got {type(frame).__name__}")
    labels = frame.columns.tolist()
    names = [
        " ".join(map(str, label)).strip() if isinstance(label, tuple) else str(label) for label in labels
    ]
    # The public way builds a Series for each column, which takes longer than scoring a small frame does.
    arrays = getattr(frame, "_iter_column_arrays", lambda: (each.values for _, each in frame.items()))()
    columns, categorical = [], {}
    for at, each in enumerate(arrays):
        if isinstance(each.dtype, np.dtype):
            columns.append(np.asarray(each))
        else:  # pandas' own types, each with its own mark for an empty cell
            columns.append(each.to_numpy(np.float64 if each.dtype.kind in "iuf" else object, na_value=np.nan))
            if each.dtype.name == "category":
                categorical[at] = "categories"
    return Grid(names, columns, categorical)


def feature_columns(frame: Any, wanted: Sequence[str] | None = None) -> Columns:
    """The `wanted` columns of a pandas or Polars frame or series, by default all that hold measurements."""
    series = hasattr(type(frame), "to_frame")
    grid = frame_grid(frame.to_frame() if series else frame)
    if series and wanted is not None and len(wanted) == 1 and {grid.names[0], wanted[0]} & {"0", ""}:
        grid.names = list(wanted)  # a series without a name is a plain vector
    columns = grid.features(wanted)
    grid.require_complete(columns.values, columns.names)
    return columns
