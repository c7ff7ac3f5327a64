"""What a report is made of, and how it becomes HTML."""

import base64
import io
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import jinja2
import markupsafe

from ppmix.files import replacing
from ppmix.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Tone = Literal["good", "doubt", "bad", "plain"]

MOST_ROWS, MOST_NOTEBOOK_ROWS = 1000, 40


class Remark(NamedTuple):
    tone: Tone
    tag: str
    text: str


class Picture(NamedTuple):
    title: str
    draw: Callable[[], "Figure"]  # not called for a notebook


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1  # the leading columns that name a row
    caption: str = ""
    folded: bool = False  # shut until the reader opens it, and left out of a notebook


@dataclass
class Page:
    """In the order in which it is read."""

    title: str
    tone: Tone
    verdict: str
    remarks: list[Remark]
    pictures: list[Picture] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    facts: Callable[[], dict[str, str]] = dict  # what it takes to reproduce the result
    code: Callable[[], str] = str

    def fragment(self) -> str:
        """The verdict and the main tables, with styles that reach nothing else in a notebook."""
        tables = [table for table in self.tables if not table.folded]
        return _template("fragment.html").render(page=self, tables=tables, most=MOST_NOTEBOOK_ROWS)

    def write(self, path: str | os.PathLike[str]) -> None:
        with replacing(path) as draft:
            html = _template("page.html").render(page=self, tables=self.tables, most=MOST_ROWS, image=image)
            draft.write_text(html, encoding="utf-8")


def _shown(value: Any) -> Any:
    """Control characters are spelled out; jinja2 then escapes the rest."""
    return value if isinstance(value, markupsafe.Markup) else printable(value)


@cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ppmix.report", "."),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name)


def image(picture: Picture) -> str:
    """An SVG data address. Its text is left to the browser, which has fonts for every script."""
    from matplotlib import style
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    from ppmix.plots.style import offscreen

    svg, settings = io.BytesIO(), {"svg.fonttype": "none", "svg.hashsalt": "ppmix"}
    with style.context(["default", settings]), offscreen(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = picture.draw()
        # With a layout still to be done, `savefig` would draw everything twice.
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(svg, format="svg", dpi=130, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
