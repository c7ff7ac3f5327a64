"""Find the table in a text file or a worksheet: its separator, its cells, and how it writes numbers.

Where a file can be read in two ways, nothing is guessed: the error names the option that settles it.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, zip_longest
from typing import Any, ClassVar

import numpy as np

from ppmix.data.cells import Notation
from ppmix.data.frames import Grid, listed
from ppmix.data.header import Row, filled, find_header

HEAD = 300  # rows that the layout is judged by
LARGE = 200_000  # characters, past which Arrow's parser is worth its import
_CODE = re.compile(r"0\d|\d{16}")  # digits that a float would not give back
_NOTATION_OPTIONS = "pass --decimal , for decimal commas, or --thousands with the mark between thousands"


@dataclass(frozen=True)
class Layout:
    """What the user says about a file. None leaves it to be worked out."""

    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    missing: Sequence[str] = ()
    header: bool | None = None
    skip: int = 0
    skip_last: int | None = None
    sheet: str | None = None
    encoding: str = "utf-8"


@dataclass
class Sheet(Grid):
    """A file's columns. Its rows are numbered from 1, as a spreadsheet shows them."""

    rows: Any = ()
    named: bool = True  # without a header, the columns are called 0, 1, ...
    notes: list[str] = field(default_factory=list)

    subject: ClassVar[str] = "the file"
    remedy_for_empty: ClassVar[str] = "fill them, or pass --drop-incomplete to leave those rows out"

    def row_name(self, row: int) -> int:
        return int(self.rows[row])

    def remedy_for(self, row: int, cell: Any) -> str:
        if self.notation.is_numeric(cell):
            return f"{_NOTATION_OPTIONS}; remove any other sign, or choose other --columns"
        if row < 3:
            return "correct the cell, delete a row of units, or pass --skip with the number of rows above the header"
        if row >= len(self.rows) - 3:
            return (
                f"correct the cell, or pass --skip-last {len(self.rows) - row} if it is a total or a footnote"
            )
        return "correct the cell, name it with --missing if it means empty, or choose other --columns"


def from_text(text: str, layout: Layout) -> Sheet:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.removeprefix("\N{BYTE ORDER MARK}").rstrip("\n")
    if "\0\0" in text[:1000] or text[:1000].count("\0") > len(text[:1000]) / 4:
        raise ValueError(
            "the file is not plain text; pass --encoding utf-16 if it is that, or export it as CSV"
        )
    *above, text = text.split("\n", layout.skip)
    if len(above) < layout.skip:
        raise ValueError(f"the file has no rows below the {layout.skip:,} that --skip passes over")
    separator = layout.separator or _separator(text, layout)
    head = list(islice(_records(text, separator, layout), HEAD))
    sheet, start = _heading(head, layout, separator)
    if separator == "," and not layout.separator:
        _require_plain_commas(sheet, head[start:], text)
    if len(text) > LARGE and _fill_quickly(sheet, text, separator, head, start, layout):
        return sheet
    return _fill(sheet, islice(_records(text, separator, layout), start, None), start, layout)


def from_cells(rows: list[Row], layout: Layout) -> Sheet:
    rows = [row if filled(row) else [] for row in rows[layout.skip :]]
    sheet, start = _heading(rows[:HEAD], layout, None)
    return _fill(sheet, rows[start:], start, layout)


def _records(text: str, separator: str, layout: Layout) -> Iterator[Row]:
    """Strictly, because a quotation mark left open would otherwise swallow the rows below it."""
    lines, number = (line[0].rstrip(" ") + "\n" for line in re.finditer(r"(?m)^.*", text)), layout.skip + 1
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            yield row
            number += 1
    except csv.Error as error:
        raise ValueError(f"row {number} cannot be split ({error}); look for a stray quotation mark") from None


def _separator(text: str, layout: Layout) -> str:
    """The one that sets most numbers apart. Spaces, which text is full of, are tried last."""
    lines, notation = text[:200_000].split("\n")[:40], Notation()

    def numbers(separator: str) -> int:
        rows = csv.reader((line[:50_000] for line in lines), delimiter=separator, skipinitialspace=True)
        return sum(notation.is_numeric(cell) for row in rows for cell in row)

    marks = [mark for mark in "\t;|," if mark not in (layout.decimal, layout.thousands)]
    if layout.decimal == "," or layout.thousands == ",":
        marks += [","] * any('"' in line for line in lines[1:][-5:])  # such numbers must then be quoted
    best = max(marks, key=lambda mark: (numbers(mark), sum(mark in line for line in lines) > len(lines) / 2))
    return " " if 2 * numbers(best) < min(len(lines), numbers(" ")) else best


def _width(row: Row) -> int:
    """Without the empty cells at its end."""
    return next((at + 1 for at in reversed(range(len(row))) if str(row[at]).strip()), 0)


def _heading(head: list[Row], layout: Layout, separator: str | None) -> tuple[Sheet, int]:
    """A sheet with names but no cells yet, and the place in `head` where its cells begin."""
    names, named, top, doubtful = find_header(head, layout.header)
    if doubtful:
        raise ValueError(
            f"row {top + layout.skip + 1} could be column names or data; pass --header or --no-header, "
            "or --skip with the number of rows above the table"
        )
    sheet = Sheet(names, [], notation=_notation(head[top + named :], layout, separator), named=named)
    if skipped := [at + layout.skip + 1 for at in range(top) if filled(head[at])]:
        sheet.notes.append(f"Passed over {listed(skipped, 'row')}, above the table.")
    if not named:
        sheet.notes.append("The file has no header, so its columns are called 0, 1, ...")
    return sheet, top + named


def _require_plain_commas(sheet: Sheet, rows: list[Row], text: str) -> None:
    """Lines such as 3,6 are two columns only under two names. "time, min" above them may be a single name."""
    one_name = len(sheet.names) == 2 and ", ".join(sheet.names) in text[:10_000] and ", " not in text[-10:]
    if len(sheet.names) > 1 and (one_name or not sheet.named):
        lines = [",".join(row) for row in rows if row]
        if lines and all(map(sheet.notation.is_numeric, lines)):
            raise ValueError(
                f"the commas in {lines[0]!r} and below could be inside numbers or between them; "
                f"{_NOTATION_OPTIONS}, or --separator , for columns"
            )


def _notation(rows: list[Row], layout: Layout, separator: str | None) -> Notation:
    """Commas are decimal only on the evidence of a number such as 3,6 that cannot be read otherwise."""
    notation = Notation(
        layout.decimal or ("," if layout.thousands == "." else "."), layout.thousands, layout.missing
    )
    if layout.decimal or layout.thousands:
        return notation
    cells = {cell.strip() for row in rows for cell in row[:100] if isinstance(cell, str)}
    marked = {cell for cell in cells if re.fullmatch(r"[-+]?\d+[.,]\d+([eE][-+]?\d+)?", cell)}
    doubtful = {cell for cell in marked if re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell)}
    sure = {"," if "," in cell else "." for cell in marked - doubtful}
    if separator == ";" and doubtful and not sure:
        raise ValueError(
            f"{min(doubtful)!r} could have a decimal mark or a mark between thousands; "
            "pass --decimal or --thousands with that mark"
        )
    return replace(notation, decimal=",") if sure == {","} else notation


def _fill(sheet: Sheet, records: Iterable[Row], start: int, layout: Layout) -> Sheet:
    """Take the rows one by one. In a single column, a quoted "" is an empty cell and a bare line is a blank row."""
    width, kept, numbers, blank = len(sheet.names), [], [], []
    for number, row in enumerate(records, start + layout.skip + 1):
        if filled(row) or (width == 1 and row == [""]):
            kept.append(row)
            numbers.append(number)
        else:
            blank.append(number)
    end = max(len(kept) - (layout.skip_last or 0), 0)
    kept, sheet.rows = kept[:end], np.array(numbers[:end])
    if not kept:
        raise ValueError("the file has no rows of data")
    for number, row in zip(numbers, kept, strict=False):
        if len(row) != width and not (
            _width(row) <= width < len(row) or _is_padding(sheet.names[len(row) :])
        ):
            _refuse_ragged(sheet, row, number, len(kept) - numbers.index(number))
    if inside := [number for number in blank if number < sheet.rows[-1]]:
        sheet.notes.append(f"Passed over blank {listed(inside, 'row')}.")
    columns = list(islice(zip_longest(*kept, fillvalue=""), width))
    sheet.columns = [
        np.array(cells, object) for cells in columns + [("",) * len(kept)] * (width - len(columns))
    ]
    return sheet


def _is_padding(names: list[str]) -> bool:
    return bool(names) and all(name.startswith("Unnamed: ") for name in names)


def _refuse_ragged(sheet: Sheet, row: Row, number: int, from_end: int) -> None:
    if len(row) > len(sheet.names):
        remedy = f"{_NOTATION_OPTIONS}; or name the --separator, or --skip a title"
    else:
        remedy = "complete the row" + ", or pass --skip if it is a title" * (number <= 10)
        remedy += f", or pass --skip-last {from_end} if it is a footnote" * (from_end <= 10)
    above = "the header has" if sheet.named else "the others have"
    raise ValueError(f"row {number} has {len(row)} cell(s), but {above} {len(sheet.names)}; {remedy}")


def _as_array(column: Any) -> np.ndarray:
    """`to_numpy` imports pandas, which plain numbers can do without."""
    if column.type == "double" and not column.null_count:
        return np.concatenate([np.from_dlpack(chunk) for chunk in column.chunks])
    return column.to_numpy()


def _fill_quickly(
    sheet: Sheet, text: str, separator: str, head: list[Row], start: int, layout: Layout
) -> bool:
    """Let Arrow read a regular file, with one line to a row. Anything else is left to `_fill`, which explains."""
    import pyarrow as pa
    from pyarrow import csv as arrow

    if (
        layout.missing
        or layout.thousands
        or layout.skip_last
        or any(len(r) != len(sheet.names) for r in head[start:])
    ):
        return False
    cells = [np.array(column, object) for column in zip(*head[start:], strict=True)]
    numeric = [
        sheet.notation.kind(column) == "numbers" and not any(map(_CODE.match, column)) for column in cells
    ]
    types = {str(at): pa.float64() if each else pa.string() for at, each in enumerate(numeric)}
    encoded = pa.py_buffer(text.encode())

    def read(types: dict[str, Any]) -> Any:
        return arrow.read_csv(
            encoded,
            arrow.ReadOptions(skip_rows=start, column_names=list(map(str, range(len(cells))))),
            arrow.ParseOptions(delimiter=separator),
            arrow.ConvertOptions(
                column_types=types, include_columns=list(types), decimal_point=sheet.notation.decimal,
                null_values=["", "NA"],
            ),
        )  # fmt: skip

    try:
        table = read(types)
    except pa.ArrowInvalid:
        return False
    columns = list(map(_as_array, table.columns))
    # A code such as 00123 may first appear below the head, in any column of whole numbers.
    for at in (
        at for at, each in enumerate(numeric) if each and not (np.floor(columns[at]) < columns[at]).any()
    ):
        from pyarrow import compute

        written = read({str(at): pa.string()}).column(0)
        if compute.any(compute.match_substring_regex(written, f"^(?:{_CODE.pattern})")).as_py():
            columns[at] = written.to_numpy()
    blank = np.logical_and.reduce([np.isnan(column) for column in columns if column.dtype.kind == "f"])
    if len(table) != text.count("\n") + 1 - start or blank.any():
        return False
    sheet.columns, sheet.rows = columns, np.arange(len(table)) + (start + layout.skip + 1)
    return True
