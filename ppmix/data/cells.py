"""What one cell of a table holds: a number, nothing, or text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from math import nan
from numbers import Real
from typing import Any

import numpy as np

EMPTY_WORDS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none"})
# A number in anyone's notation. A column of these is meant as numbers, so it is never passed over as text.
_WRITTEN_NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}(]?[$€£¥]? ?(\d+|\d{1,3}([.,'\s]\d{2,3})*[.,'\s]\d{3})([.,]\d+)?([eE][-+]?\d+)?\s?[%$€£)]?"
)
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T].*)?")


@dataclass(frozen=True)
class Notation:
    """How numbers are written in text."""

    decimal: str = "."
    thousands: str | None = None
    missing: Sequence[str] = ()  # more words that stand for an empty cell

    def number(self, cell: Any) -> float | None:
        """The cell's value: NaN if it is empty, and None if it is not a number."""
        value = self._read(cell)
        return nan if value in self._missing_numbers else value

    @cached_property
    def _missing_numbers(self) -> set[float | None]:
        """A code such as -999 may be written -999.0, or stored as a number in a workbook."""
        return set(map(replace(self, missing=())._read, self.missing)) - {None}

    def _read(self, cell: Any) -> float | None:
        if not isinstance(cell, str):
            if isinstance(cell, Real | Decimal) and not isinstance(cell, bool):
                return float(cell)
            return nan if str(cell).lower() in EMPTY_WORDS else None
        cell = cell.strip()
        if (cell.lower() in EMPTY_WORDS and cell != "Na") or cell in self.missing:  # Na is sodium
            return nan
        if self.thousands:
            mark = r"\s" if self.thousands.isspace() else re.escape(self.thousands)
            if re.fullmatch(rf"[-+]?\d{{1,3}}({mark}\d{{3}})+({re.escape(self.decimal)}\d*)?", cell):
                cell = re.sub(mark, "", cell)
        if "_" in cell or (self.decimal != "." and "." in cell):  # Python would read 2024_01 as 202401
            return None
        try:
            return float(cell.replace(self.decimal, ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            return None

    def is_empty(self, cell: Any) -> bool:
        value = self.number(cell)
        return value is not None and value != value

    def is_numeric(self, cell: Any) -> bool:
        """Whether the cell is meant as a number, even one that this notation cannot read."""
        value = self.number(cell)
        if value is None:
            return isinstance(cell, str) and _WRITTEN_NUMBER.fullmatch(cell.strip()) is not None
        return value == value

    def kind(self, cells: np.ndarray) -> str:
        """What most of a column's filled cells are: "numbers", "dates", "true or false", "text" or "empty"."""
        spread = (cells[:: max(len(cells) // 50, 1)], cells)
        samples = ([cell for cell in some if not self.is_empty(cell)] for some in spread)
        if not (filled := next(filter(None, samples), None)):
            return "empty" if len(cells) else "text"
        if 2 * sum(map(self.is_numeric, filled)) >= len(filled):
            return "numbers"
        first = str(filled[0]).strip()
        if _DATE.fullmatch(first):
            return "dates"
        return "true or false" if first.lower() in ("true", "false") else "text"
