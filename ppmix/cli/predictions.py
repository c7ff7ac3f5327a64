"""Predictions as CSV, a block of rows at a time."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from ppmix import progress
from ppmix.data import Data
from ppmix.data.cells import Notation
from ppmix.data.files import Table
from ppmix.files import replacing
from ppmix.results.fit import Fit
from ppmix.text import printable

MOST_VALUES = 2**20  # in one block


def write_predictions(fit: Fit, data: Data, table: Table, out: Path | None) -> None:
    if out is None:
        sys.stdout.buffer.writelines(_blocks(fit, data, table))
        return
    with replacing(out) as draft, draft.open("wb") as file:
        file.writelines(_blocks(fit, data, table))


def _blocks(fit: Fit, data: Data, table: Table) -> Iterator[Any]:
    """The row's number, the file's other columns, and the results."""
    results = ["label", *(f"probability_{k}" for k in range(fit.model.k)), "log_density"]
    others = [f"input_{name}" if name in ("row", *results) else as_text(name) for name, _ in table.others]
    size = max(MOST_VALUES // (data.d + len(results) + len(others)), 1)
    with progress.reporting(True), progress.bar("predict", data.n, "row") as advance:
        for start in range(0, data.n, size):
            rows = slice(start, start + size)
            some = data.take(rows)
            shares = fit.predict_proba(some)
            columns = [
                _numbers(np.asarray(table.rows[rows])),
                *(_copied(cells[rows]) for _, cells in table.others),
            ]
            columns += map(_numbers, [shares.argmax(axis=1), *shares.T, fit.score_samples(some)])
            sink = pa.BufferOutputStream()
            block = pa.Table.from_arrays(columns, names=["row", *others, *results])
            csv.write_csv(block, sink, csv.WriteOptions(include_header=start == 0))
            yield sink.getvalue()
            advance(some.n)


def _numbers(values: np.ndarray) -> Any:
    """`pa.array` imports pandas, which takes longer than most predictions do."""
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def _copied(cells: np.ndarray) -> Any:
    if cells.ndim > 1 or cells.dtype.kind not in "iufb":
        return pa.array(map(as_text, cells), pa.string())
    array = pa.array(np.array(cells, cells.dtype.newbyteorder("=")), from_pandas=True)
    whole = (
        cells.dtype == np.float64
        and ((cells == np.floor(cells)) & (abs(cells) < 2**53) | np.isnan(cells)).all()
    )
    return array.cast(pa.int64()) if whole else array


def as_text(cell: Any) -> str | None:
    """A cell that a spreadsheet shows and does not run, and that a terminal does not obey."""
    if cell is None or (isinstance(cell, float) and cell != cell):
        return None
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    if not text.isprintable():
        text = "".join(
            printable(c) if c not in "\n\t" and (c < " " or "\x7f" <= c <= "\x9f") else c for c in text
        )
    formula = text.lstrip().startswith(("=", "+", "-", "@")) and not Notation().is_numeric(text)
    return f"'{text}" if formula else text
