"""What every picture shares: the components' colours, and figures that leave the user's settings alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ppmix.text import printable

# Okabe and Ito's colours for colour-blind readers, with wine in place of their black, which is for totals here.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#882255", "#f0e442")
INK, GREY, PALE = "#222222", "#8a8a8a", "#d9d9d9"
LONGEST_LABEL, LONGEST_KEY = 40, 12

_offscreen = ContextVar("offscreen", default=False)


@cache
def colour(index: int) -> str:
    """The colour of a component, or of a method. After eight, the hues come round darker, then lighter."""
    lap, place = divmod(int(index), len(PALETTE))
    towards, share = [(0, 0.0), (0, 0.45), (1, 0.5), (0, 0.7)][lap % 4]
    red, green, blue = (1 - share) * np.array(to_rgb(PALETTE[place])) + share * towards
    return to_hex((red, green, blue))


def blend(responsibilities: np.ndarray) -> np.ndarray:
    """(N, 3): the components' colours, mixed for each row in the proportions (N, K)."""
    colours = np.array([to_rgb(colour(k)) for k in range(responsibilities.shape[1])])
    return np.clip(responsibilities @ colours, 0, 1)


def literal(name: Any) -> str:
    """A user's text, for a label: `$` starts no mathematics, and a very long name is cut short."""
    text = printable(name)
    return (text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…").replace("$", r"\$")


class Picture(Figure):
    def _repr_mimebundle_(self, **_: Any) -> None:
        """A notebook shows a cell's value and then every open figure, which would be this one twice."""
        if "inline" in matplotlib.get_backend():
            from matplotlib import pyplot

            pyplot.close(self)


@contextmanager
def offscreen() -> Iterator[None]:
    """Figures made in here are unknown to pyplot: they open no window and need no closing."""
    token = _offscreen.set(True)
    try:
        yield
    finally:
        _offscreen.reset(token)


def blank_figure(size: tuple[float, float]) -> Figure:
    if _offscreen.get():
        return Figure(figsize=size, layout="constrained")
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained", FigureClass=Picture)


def new_figure(
    rows: int = 1, columns: int = 1, *, size: tuple[float, float] | None = None, **options: Any
) -> tuple[Figure, Any]:
    """A figure of `size` inches and its axes. The axes and `options` are those of `pyplot.subplots`."""
    figure = blank_figure(size or (min(3.0 + 3.6 * columns, 11.0), 1.6 + 2.4 * rows))
    axes = figure.subplots(rows, columns, **options)
    for ax in figure.axes:
        unframed(ax)
    return figure, axes


def panels(
    count: int, across: int, *, size: tuple[float, float] | None = None, **options: Any
) -> tuple[Figure, list[Axes]]:
    """`count` axes, in rows of `across`."""
    figure, axes = new_figure(-(-count // across), across, size=size, squeeze=False, **options)
    for ax in axes.flat[count:]:
        ax.remove()
    return figure, list(axes.flat[:count])


def show_nats_below(ax: Axes, lowest: float) -> None:
    """A y axis from 0 down past `lowest`: linear for the first ten nats, and then logarithmic."""
    bottom = 1.3 * min(lowest, -3.0)
    ticks = [tick for tick in (0, -2, -5, -10, -30, *(-(10.0**p) for p in range(2, 16))) if tick >= bottom]
    ax.set_yscale("symlog", linthresh=10, linscale=2)
    ax.set(ylim=(bottom, 1.0), yticks=ticks)
    ax.yaxis.set_major_formatter("{x:,.0f}")


def unframed(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set_in_layout(False)  # each would work out all the ticks again to find its own size
    return ax


def drop_marks(axis: Axis) -> None:
    """No ticks and no label. Hidden ones would take as long to lay out as those that show."""
    axis.set_ticks([])
    axis.set_visible(False)


def add_key(figure: Figure, components: np.ndarray, weights: np.ndarray) -> None:
    """A legend of these components with their weights: the heaviest, if they are many."""
    listed = np.sort(components[np.argsort(-weights[components])[:LONGEST_KEY]])
    handles = [Patch(color=colour(k), label=f"{k}: {weights[k]:#.2g}") for k in listed]
    if len(listed) < len(components):
        handles.append(Patch(color="none", label=f"{len(components) - len(listed)} more"))
    figure.legend(handles=handles, title="weights", loc="outside right center", frameon=False, handlelength=1)
