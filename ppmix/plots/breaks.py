"""Axes that skip the empty space between far-apart clusters, which would otherwise be a pixel wide."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ppmix.plots.style import PALE

MOST_BREAKS = 7
EMPTINESS = 3.0  # a gap is skipped if it is this many times as wide as all that stays in view
BREAK = 0.06  # its width on the page, in windows


@dataclass(frozen=True)
class Windows:
    """Stretches of an axis. Each is linear, and all are equally wide on the page."""

    bounds: np.ndarray  # (W, 2)
    whole: bool  # the values are whole numbers, so the bounds lie half way between two

    @classmethod
    def around(cls, lows: np.ndarray, highs: np.ndarray, whole: bool) -> "Windows":
        """Windows that cover all these intervals."""
        lows, highs = np.sort(lows), np.sort(highs)
        gaps = np.maximum(lows[1:] - highs[:-1], 0)
        widest = np.argsort(-gaps)[:MOST_BREAKS]
        kept = highs[-1] - lows[0] - gaps[widest].cumsum() + 10 * whole
        worthwhile = np.flatnonzero((gaps[widest] > EMPTINESS * kept) & (kept > 1e-14 * gaps.sum()))
        cuts = np.sort(widest[: worthwhile.max(initial=-1) + 1])
        lows, highs = lows[np.append(0, cuts + 1)], highs[np.append(cuts, -1)]
        if whole:
            return cls(np.column_stack([np.floor(lows) - 0.5, np.ceil(highs) + 0.5]), whole)
        lone = max((highs - lows).max(), 1e-12 * np.abs(highs).max()) if len(cuts) else abs(highs[0]) or 1.0
        margin = np.where(highs > lows, 0.03 * (highs - lows), 0.5 * lone)
        return cls(np.column_stack([lows - margin, highs + margin]), whole)

    @property
    def broken(self) -> bool:
        return len(self.bounds) > 1

    def edges(self, bins: int) -> list[np.ndarray]:
        """For each window, the edges of up to `bins` equal bins. Those of whole numbers hold equally many."""
        if not self.whole:
            return [np.linspace(low, high, bins + 1) for low, high in self.bounds]
        widths = np.ceil(np.diff(self.bounds)[:, 0] / bins)
        return [np.arange(low, high + w - 0.5, w) for (low, high), w in zip(self.bounds, widths, strict=True)]

    def apply(self, ax: Axes, axis: str, ticks: int = 8) -> None:
        """Show these windows along the "x" or "y" axis."""
        knots, line = self.bounds.ravel(), getattr(ax, f"{axis}axis")
        if self.broken:
            places = np.add.outer((1 + BREAK) * np.arange(len(self.bounds)), [0.0, 1.0]).ravel()
            scale = (lambda x: np.interp(x, knots, places), lambda place: np.interp(place, places, knots))
            getattr(ax, f"set_{axis}scale")("function", functions=scale)
            marks = np.concatenate([self._ticks(a, b, ticks // len(self.bounds) - 1) for a, b in self.bounds])
            line.set_ticks(marks, [f"{mark:.12g}" for mark in marks])
            for gap in knots[1:-1].reshape(-1, 2):
                (ax.axvspan if axis == "x" else ax.axhspan)(*gap, color=PALE, linewidth=0, zorder=2.6)
        else:
            line.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10], integer=self.whole, min_n_ticks=1))
        getattr(ax, f"set_{axis}lim")(knots[0], knots[-1])

    def _ticks(self, low: float, high: float, count: int) -> np.ndarray:
        """A round number near the middle, and one on each side of it if there is room for their digits."""
        unit = max(10.0 ** np.floor(np.log10((high - low) / 2)), float(self.whole))
        middle = np.round((low + high) / 2 / unit) * unit + 0.0
        step = unit * np.floor(0.8 * min(middle - low, high - middle) / unit)
        return middle + step * np.array([-1, 0, 1] if count >= 3 and step and abs(middle) < 1e6 else [0])
