"""Results as text for an 80-column terminal."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

WIDTH = 79


def printable(text: Any) -> str:
    """Users' text with its control characters spelled out, so that a terminal shows it and does not obey it."""
    if (text := str(text)).isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def listed(items: Iterable[Any]) -> str:
    *rest, last = map(str, items)
    return f"{', '.join(rest)} and {last}" if rest else last


def paragraph(text: str, lead: str = "") -> str:
    """Wrapped, with later lines indented past `lead`."""
    return textwrap.fill(printable(text), WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead))


def number(value: Any, error: float = float("nan")) -> str:
    """Four digits, or as many more as it takes to show a change of the size of `error`."""
    if not isinstance(value, float):
        return printable(value)
    if value != value:
        return "-"
    digits = 4
    while error > 0 and digits < 15 and abs(value) * 10 ** (2 - digits) > error:
        digits += 1
    return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e7 else f"{value:#.{digits}g}"


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """The first column is set left and the rest right. A first cell that does not fit gets its own line."""
    cells = [[number(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    gap = "  " if sum(widths) + 2 * len(widths[1:]) <= WIDTH else " "
    widths[0] = min(widths[0], max(WIDTH - sum(widths[1:]) - len(gap) * len(widths[1:]), 0))
    lines = []
    for first, *rest in cells:
        if len(first) > widths[0]:
            lines.append(paragraph(first))
            first = ""
        padded = [cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True)]
        lines.append(gap.join([first.ljust(widths[0]), *padded]).rstrip())
    return "\n".join(lines)
