"""Among a file's first rows, find the titles, the header and the first row of data."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from ppmix.data.cells import Notation

type Row = Sequence[Any]

_PLAIN = Notation()


class Header(NamedTuple):
    names: list[str]  # without a header: "0", "1", ...
    named: bool
    top: int  # the place of the table's first row, which is the header if there is one
    doubtful: bool  # that row could be names or data


def filled(row: Row) -> int:
    return sum(bool(str(cell).strip()) for cell in row)


def find_header(head: list[Row], named: bool | None) -> Header:
    """The lower rows show which columns hold numbers, and the header lies above the first row that has them."""
    if not (places := [at for at, row in enumerate(head) if filled(row)]):
        raise ValueError("the file is empty")
    body = [head[at] for at in places[len(places) // 2 :]]
    width = Counter(map(len, body)).most_common(1)[0][0]
    columns = (np.array(cells, object) for cells in zip_longest(*body[:30], fillvalue=""))
    numeric = [at for at, cells in enumerate(columns) if _PLAIN.kind(cells) == "numbers"]
    first = next((at for at in places if _is_data(head[at], numeric)), places[0] + 1)
    above = [at for at in places if at < first and not all(map(_PLAIN.is_empty, head[at]))]
    while above and _is_title(head, above, width):
        above.pop(0)
    if above:
        doubtful = any(map(_PLAIN.is_numeric, _picked(head[above[0]], numeric)))
    else:
        doubtful = first < len(head) and _could_be_names(head[first:], numeric)
    doubtful, named = doubtful and named is None, bool(above) if named is None else named
    top = above[0] if above and named else next((at for at in places if not _is_remark(head[at])), places[0])
    names = _names(head[top], head[top + 1 :]) if named else [str(at) for at in range(width)]
    return Header(names, named, top, doubtful)


def _picked(row: Row, places: list[int]) -> list[Any]:
    """The cells at these places that are not empty."""
    return [row[at] for at in places if at < len(row) and not _PLAIN.is_empty(row[at])]


def _is_remark(row: Row) -> bool:
    return re.match(r"# (?!of )|##|sep=", str(row[0])) is not None


def _is_data(row: Row, numeric: list[int]) -> bool:
    """A row with more numbers than words where numbers belong."""
    cells = _picked(row, numeric)
    return not _is_remark(row) and 2 * sum(map(_PLAIN.is_numeric, cells)) > len(cells)


def _is_title(head: list[Row], above: list[int], width: int) -> bool:
    """Whether the first of the rows above the numbers is plainly not the header.

    In doubt it is the header, and the next row's words are then errors: a spoilt first row is never passed over.
    """
    row = head[above[0]]
    if len(above) == 1:
        return _is_remark(row) and len(row) != width
    apart, narrow = not filled(head[above[0] + 1]), 2 * filled(row) <= max(filled(head[at]) for at in above)
    return _is_remark(row) or row[0] == "#" or apart or narrow


def _could_be_names(rows: list[Row], numeric: list[int]) -> bool:
    """Numbers that count (0, 1, 2; years) or climb (wavelengths), or words that never come again."""
    values = np.array([_PLAIN.number(cell) for cell in _picked(rows[0], numeric)], np.float64)
    steps = np.diff(values)
    counted = (values % 1 == 0).all() and set(steps) in ({1}, {5}, {10}, {100})
    climbing = len(steps) >= 5 and ((steps > 0).all() or (steps < 0).all())
    words = [(at, cell) for at, cell in enumerate(rows[0]) if at not in numeric and str(cell).strip()]
    recurs = any(row[at : at + 1] == [cell] for row in rows[1:] for at, cell in words)
    return bool(values.tolist() == [0] or counted or climbing or (words and not recurs))


def _names(header: Row, below: list[Row]) -> list[str]:
    names = [f"{cell:.15g}" if isinstance(cell, float) else str(cell).strip() for cell in header]
    if _is_remark(header):  # as NumPy's savetxt writes a header
        names[0] = names[0].lstrip("# ")
    elif names[0] == "#" and below and len(names) > len(below[0]):  # the same, between spaces
        del names[0]
    counted = all(len(row) == len(names) + 1 and row[0] == str(at + 1) for at, row in enumerate(below))
    names = [""] * (counted and len(below) > 3) + names  # R's write.table gives the row names no heading
    return [name or (f"Unnamed: {at}" if len(names) > 1 else "0") for at, name in enumerate(names)]
