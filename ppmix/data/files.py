"""Read rows from CSV, TSV, Parquet, Excel and .npy files, for the command line."""

import gzip
import re
import sys
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ppmix.data import sheets
from ppmix.data.checked import Data
from ppmix.data.frames import frame_grid, listed
from ppmix.data.sheets import Layout, Sheet

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """A file's features, not yet checked against a model, and what else is known about its rows."""

    x: Data | np.ndarray  # an array is a memory map of a whole .npy file
    rows: Any  # (N,): each row's number in the file, from 1
    weight: np.ndarray | None = None
    exposure: np.ndarray | None = None
    others: list[tuple[str, np.ndarray]] = field(default_factory=list)  # the columns that are not features
    notes: list[str] = field(default_factory=list)  # whatever was passed over or assumed


def read_table(
    path: Path,
    layout: Layout,
    columns: Sequence[str] | None = None,
    weight: str | None = None,
    exposure: str | None = None,
    drop_incomplete: bool = False,
    features: Sequence[str] | None = None,
) -> Table:
    """`columns` are the user's choice, where "a,b" is two names unless it is one. `features` are a fit's.

    Those are matched by name, or by position where the file or the fit has no names.
    """
    if path.suffix.lower() == ".npy":
        array = _read_array(path)
        picked = columns or weight or exposure or array.dtype.names or any(map(str.isdigit, features or ()))
        if not (picked or drop_incomplete or layout != Layout()):
            return Table(array, range(1, len(array) + 1))
        sheet = _array_sheet(array, layout)
    else:
        sheet = _read_sheet(path, layout)
    wanted = [
        name.strip()
        for text in columns or ()
        for name in ([text] if text in sheet.names else text.split(","))
    ]
    if len(set(wanted)) < len(wanted):
        raise ValueError("--columns names a column twice")
    if features:
        wanted = [_spelled(name, sheet) for name in features]
        unnamed = [str(at) for at in range(len(wanted))] == wanted if sheet.named else not wanted[0].isdigit()
        if unnamed and not {*wanted} <= {*sheet.names}:
            sheet.notes.append("Columns were matched to the fit's by position.")
            wanted = []
    beside = {role: name for role, name in (("weight", weight), ("exposure", exposure)) if name is not None}
    return _choose(
        sheet, wanted or None, beside, drop_incomplete, layout.skip_last is None and features is None
    )


def _spelled(name: str, sheet: Sheet) -> str:
    """A text file's names lose the spaces round them, which a frame's keep."""
    return name if name in sheet.names else name.strip()


def _choose(
    sheet: Sheet, columns: Sequence[str] | None, beside: dict[str, str], drop: bool, check_totals: bool
) -> Table:
    for role, name in beside.items():
        if name in (columns or ()):
            raise ValueError(f"column {name!r} cannot be both a feature and the {role}")
    places = {role: sheet.place(name) for role, name in beside.items()}
    values, names, left_out = replace(
        sheet, not_features={at: role for role, at in places.items()} | sheet.not_features
    ).features(columns)
    extra = {role: sheet.numbers(at).astype(np.float64) for role, at in places.items()}
    others = [
        (name, cells) for name, cells in zip(sheet.names, sheet.columns, strict=True) if name not in names
    ]
    others = [(name, cells) for name, cells in others if left_out.get(name) != "empty"]
    everything = np.column_stack([values, *extra.values()]) if extra else values
    if check_totals:
        _refuse_totals(sheet, everything, [cells for _, cells in others if cells.dtype.kind == "O"])
    kept: Any = slice(None)
    if not drop:
        sheet.require_complete(everything, [*names, *beside.values()])
    elif (incomplete := np.isnan(everything).any(axis=1)).any():
        if incomplete.all():
            raise ValueError("every row has an empty cell; choose other --columns")
        kept = ~incomplete
        sheet.notes.append(f"Dropped incomplete {listed(sheet.rows[incomplete].tolist(), 'row')}.")
    left_out = {
        name: why for name, why in left_out.items() if not (why == "empty" and name.startswith("Unnamed: "))
    }
    return Table(
        Data(values[kept], names=names, left_out=left_out),
        sheet.rows[kept],
        others=[(name, cells[kept]) for name, cells in others],
        notes=sheet.notes,
        **{role: column[kept] for role, column in extra.items()},
    )


def _refuse_totals(sheet: Sheet, values: np.ndarray, texts: list[np.ndarray]) -> None:
    """The first row, or one of the last, is labelled as a total or is the others' sum: it would become a cluster."""
    n = len(values)
    for row in [*range(max(n - 3, 3), n), 0] if n > 3 else ():
        rest = slice(row) if row else slice(1, None)
        labelled = (
            _TOTAL.fullmatch(str(cells[row]).strip()) and cells[row] not in cells[rest] for cells in texts
        )
        if any(labelled) or _is_sum(values[row], values[rest]):
            remedy = f"pass --skip-last {n - row} to leave it out" if row else "delete it"
            raise ValueError(
                f"row {sheet.row_name(row)} looks like a total of the others; "
                f"{remedy}, or pass --skip-last 0 if it is data"
            )


def _is_sum(row: np.ndarray, rest: np.ndarray) -> bool:
    """In half of the columns or more, and of enough numbers to be no accident."""
    with np.errstate(all="ignore"):
        if np.isnan(sums := np.ones(len(rest)) @ rest).any():
            sums = np.nansum(rest, axis=0)
        summed = np.isclose(row, sums, rtol=1e-4, atol=0) & (sums != 0) & np.isfinite(sums)
    return bool(2 * summed.sum() >= len(sums) and np.count_nonzero(rest[:, summed.argmax()]) >= 5)


def _read_sheet(path: Path, layout: Layout) -> Sheet:
    suffix = path.suffix.lower()
    if suffix in WORKBOOKS:
        return _read_workbook(path, layout)
    if layout.sheet is not None:
        raise ValueError(f"--sheet is for workbooks ({', '.join(WORKBOOKS)})")
    if suffix in (".parquet", ".pq"):
        return _read_parquet(path, layout)
    raw = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    try:
        text = (gzip.decompress(raw) if suffix == ".gz" else raw).decode(layout.encoding)
    except UnicodeError:
        raise ValueError(
            f"the file is not {layout.encoding} text; pass its --encoding, such as cp1252 or utf-16"
        ) from None
    except LookupError:
        raise ValueError(f"--encoding {layout.encoding} is not known; try cp1252 or utf-16") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"the file cannot be unpacked: {error}") from None
    return sheets.from_text(text, layout)


def _read_workbook(path: Path, layout: Layout) -> Sheet:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        names = book.sheet_names
        if layout.sheet not in (None, *names):
            raise ValueError(f"the workbook has no sheet {layout.sheet!r}; it has {listed(names)}")
        name = layout.sheet or names[0]
        rows: Any = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise ValueError(f"the file cannot be read as a workbook: {error}") from None
    if layout.sheet is not None or len(names) == 1:
        return sheets.from_cells(rows, layout)
    which = f"{name!r} is the first of the sheets {listed(names)}, and --sheet chooses another"
    try:
        sheet = sheets.from_cells(rows, layout)
    except ValueError as error:
        raise ValueError(f"{error} ({which})") from None
    sheet.notes.append(f"Read one sheet: {which}.")
    return sheet


def _read_parquet(path: Path, layout: Layout) -> Sheet:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        with path.open("rb") as file:
            grid = frame_grid(parquet.ParquetFile(file).read().to_pandas())
    except pa.ArrowException as error:
        raise ValueError(f"the file cannot be read as Parquet: {error}") from None
    return _typed_sheet(Sheet(grid.names, grid.columns, grid.not_features), layout)


def _read_array(path: Path) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, SyntaxError) as error:
        raise ValueError(f"the file cannot be read as a NumPy array of numbers: {error}") from None
    if array.ndim not in ((1,) if array.dtype.names else (1, 2)):
        raise ValueError(f"the file must hold a vector or a matrix of rows, got shape {array.shape}")
    return array


def _array_sheet(array: np.ndarray, layout: Layout) -> Sheet:
    if names := array.dtype.names:
        return _typed_sheet(Sheet(list(names), [array[name] for name in names]), layout)
    columns = list(array.T if array.ndim == 2 else [array])
    return _typed_sheet(Sheet([str(at) for at in range(len(columns))], columns, named=False), layout)


def _typed_sheet(sheet: Sheet, layout: Layout) -> Sheet:
    """Parquet and NumPy files say what their columns hold, so of a layout only the rows to skip apply."""
    if replace(layout, skip=0, skip_last=None) != Layout():
        raise ValueError(
            "of the options for reading text, only --skip and --skip-last apply to this kind of file"
        )
    count = len(sheet.columns[0]) if sheet.columns else 0
    kept = slice(layout.skip, max(count - (layout.skip_last or 0), 0))
    return replace(
        sheet, columns=[cells[kept] for cells in sheet.columns], rows=np.arange(1, count + 1)[kept]
    )
