"""Find the table in a text file or a worksheet: its separator, its header, and how it writes numbers.

Where a file can be read in two ways, nothing is guessed: the error names the option that settles it.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, zip_longest
from typing import Any, ClassVar

import numpy as np

from ppmix.data.cells import Notation
from ppmix.data.frames import Grid, listed

type Row = Sequence[Any]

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
    text = text.removeprefix("\N{BYTE ORDER MARK}").replace("\r\n", "\n").replace("\r", "\n").rstrip("\n")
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
    if len(text) > LARGE and _fill_quickly(sheet, text, separator, head, start, layout):
        return sheet
    return _fill(sheet, islice(_records(text, separator, layout), start, None), start, layout)


def from_cells(rows: list[Row], layout: Layout) -> Sheet:
    rows = [row if _filled(row) else [] for row in rows[layout.skip :]]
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
        raise ValueError(f"row {number} has a quotation mark out of place ({error}); correct it") from None


def _separator(text: str, layout: Layout) -> str:
    """The one that sets most numbers apart. Spaces, which text is full of, are tried last."""
    lines, notation = text[:200_000].split("\n")[:40], Notation()

    def numbers(separator: str) -> int:
        rows = csv.reader((line[:50_000] for line in lines), delimiter=separator, skipinitialspace=True)
        return sum(notation.is_numeric(cell) for row in rows for cell in row)

    marks = [mark for mark in "\t;|," if mark not in (layout.decimal, layout.thousands)]
    if layout.decimal == "," or layout.thousands == ",":
        marks += [","] * any('"' in line for line in lines[-5:])  # such numbers must then be quoted
    best = max(marks, key=lambda mark: (numbers(mark), sum(mark in line for line in lines) > len(lines) / 2))
    return " " if 2 * numbers(best) < min(len(lines), numbers(" ")) else best


def _filled(row: Row) -> int:
    return sum(bool(str(cell).strip()) for cell in row)


def _width(row: Row) -> int:
    """Without the empty cells at its end."""
    return next((at + 1 for at in reversed(range(len(row))) if str(row[at]).strip()), 0)


def _heading(head: list[Row], layout: Layout, separator: str | None) -> tuple[Sheet, int]:
    """A sheet with names but no cells yet, and the place in `head` where its cells begin."""
    if not (filled := [at for at, row in enumerate(head) if _filled(row)]):
        raise ValueError("the file is empty")
    plain = Notation(missing=layout.missing)
    body = [head[at] for at in filled[len(filled) // 2 :]]
    width = Counter(map(len, body)).most_common(1)[0][0]
    numeric = [
        at
        for at, cells in enumerate(zip_longest(*body[:30], fillvalue=""))
        if plain.kind(np.array(cells, object)) == "numbers"
    ]
    first = next((at for at in filled if _is_data(head[at], numeric)), filled[0] + 1)
    above = [at for at in filled if at < first and not all(map(plain.is_empty, head[at]))]
    while above and _is_title(head, above, width):
        above.pop(0)
    if layout.header is None and not above and first < len(head):
        _require_headless(head[first:], numeric, first + layout.skip + 1, separator, layout)
    named = bool(above) if layout.header is None else layout.header
    top = above[0] if above and named else next((at for at in filled if not _is_remark(head[at])), filled[0])
    start = top + named
    names = _names(head[top], head[start:]) if named else [str(at) for at in range(width)]
    sheet = Sheet(names, [], notation=_notation(head[start:], layout, separator), named=named)
    if skipped := [at + layout.skip + 1 for at in filled if at < top]:
        sheet.notes.append(f"Passed over {listed(skipped, 'row')}, above the table.")
    if not named:
        sheet.notes.append("The file has no header, so its columns are called 0, 1, ...")
    return sheet, start


def _is_remark(row: Row) -> bool:
    return str(row[0]).startswith(("# ", "##", "sep=")) and _filled(row) > 0


def _is_data(row: Row, numeric: list[int]) -> bool:
    """A row with numbers where numbers belong, and more of them than words."""
    cells, notation = [row[at] for at in numeric if at < len(row)], Notation()
    numbers = sum(map(notation.is_numeric, cells))
    return not _is_remark(row) and numbers > 0 and 2 * numbers > sum(not notation.is_empty(c) for c in cells)


def _is_title(head: list[Row], above: list[int], width: int) -> bool:
    """Whether the first of the rows above the numbers is plainly not the header.

    In doubt it is the header, and the next row's words are then errors: a spoilt first row is never passed over.
    """
    row = head[above[0]]
    if len(above) == 1:
        return _is_remark(row) and len(row) - (row[0] == "#") != width
    apart = not _filled(head[above[0] + 1])
    return (
        _is_remark(row)
        or row[0] == "#" == str(head[above[1]][0])[:1]
        or apart
        or (2 * _filled(row) <= max(_filled(head[at]) for at in above))
    )


def _require_headless(
    rows: list[Row], numeric: list[int], number: int, separator: Any, layout: Layout
) -> None:
    """The first row holds numbers. Refuse if they could be names, or halves of numbers with decimal commas."""
    first, notation = rows[0], Notation()
    values = [
        notation.number(first[at]) for at in numeric if at < len(first) and not notation.is_empty(first[at])
    ]
    steps = set(np.diff(np.array(values, np.float64)))
    whole = all(value is not None and value % 1 == 0 for value in values)
    counted = values == list(range(len(values))) or (whole and len(steps) == 1 and steps <= {1, 5, 10, 100})
    words = [(at, cell) for at, cell in enumerate(first) if at not in numeric and str(cell).strip()]
    recurs = any(row[at : at + 1] == [cell] for row in rows[1:] for at, cell in words)
    if counted or (words and not recurs):
        raise ValueError(f"row {number} could be column names or data; pass --header or --no-header")
    guessed = separator == "," and not layout.separator
    if guessed and len(numeric) > 1 and all(notation.is_numeric(",".join(row)) for row in rows if row):
        raise ValueError(
            f"the commas from row {number} on could be inside numbers or between them; "
            f"{_NOTATION_OPTIONS}, or --separator , for columns"
        )


def _names(header: Row, below: list[Row]) -> list[str]:
    names = [f"{cell:.15g}" if isinstance(cell, float) else str(cell).strip() for cell in header]
    if _is_remark(header) or (
        names[0] == "#" and below and len(names) > len(below[0])
    ):  # as NumPy writes one
        names = [names[0].lstrip("# "), *names[1:]][names[0] == "#" :]
    counted = all(len(row) == len(names) + 1 and row[0] == str(at + 1) for at, row in enumerate(below))
    names = [""] * (counted and len(below) > 3) + names  # R's write.table gives the row names no heading
    return [name or (f"Unnamed: {at}" if len(names) > 1 else "0") for at, name in enumerate(names)]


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
        if _filled(row) or (width == 1 and row == [""]):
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
        remedy = "complete the row" + f", or pass --skip-last {from_end} if it is a footnote" * (
            from_end <= 10
        )
    above = "the header has" if sheet.named else "the others have"
    raise ValueError(f"row {number} has {len(row)} cell(s), but {above} {len(sheet.names)}; {remedy}")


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
    try:
        table = arrow.read_csv(
            pa.py_buffer(text.encode()),
            arrow.ReadOptions(skip_rows=start, column_names=list(types)),
            arrow.ParseOptions(delimiter=separator),
            arrow.ConvertOptions(
                column_types=types, decimal_point=sheet.notation.decimal, null_values=["", "NA"]
            ),
        )
    except pa.ArrowInvalid:
        return False
    columns = [column.to_numpy() for column in table.columns]
    blank = np.logical_and.reduce([np.isnan(column) for column in columns if column.dtype.kind == "f"])
    if len(table) != text.count("\n") + 1 - start or blank.any():
        return False
    sheet.columns, sheet.rows = columns, np.arange(len(table)) + (start + layout.skip + 1)
    return True
