"""Pictures of a comparison: each method's margins, a pair of parameters, and bounds against time."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.ndimage import gaussian_filter

from ppmix.checks.approximations import mirror_part
from ppmix.checks.bounds import bound_curves
from ppmix.plots.style import GREY, INK, colour, literal, new_figure, panels, show_nats_below
from ppmix.results import summary
from ppmix.results.layout import scalars

if TYPE_CHECKING:
    from ppmix.checks.comparison import Comparison

COLOURED = ("vb", "advi", "fullrank_advi", "gibbs", "collapsed")  # the same colour in every picture
MOST_PANELS, MOST_POINTS, BINS = 16, 2000, 120
MASSES = (0.9, 0.5)  # inside the contours


def _colour(comparison: "Comparison", name: str) -> str:
    names = list(
        dict.fromkeys([*COLOURED, *(each for each in comparison.fits if each != comparison.reference)])
    )
    return colour(names.index(name))


def _values(comparison: "Comparison", name: str, rows: Any) -> np.ndarray:
    """(parameters, draws); a point estimate is one draw."""
    fit = comparison.fits[name]
    named = scalars(fit.estimate, fit.model, fit.data) if fit.kind == "point" else fit.posterior.scalars
    return named.values[rows].reshape(len(rows), -1)


def _shown_rows(comparison: "Comparison") -> np.ndarray:
    """The parameters that vary and mean something, less a weight that repeats the other. Failing that, all."""
    posterior = comparison.fits[comparison.reference].posterior
    varies = np.ptp(posterior.scalars.values, axis=(1, 2)) > 0
    if comparison.model.k == 2:
        varies[posterior.scalars.names.index("weights[1]")] = False
    rows = next(filter(np.any, (varies & posterior.meaningful, varies)), np.ones_like(varies))
    return np.flatnonzero(rows)


def _limits(samples: list[np.ndarray]) -> tuple[float, float]:
    """All the methods' bulk, but no further than twice the first's own width beyond it."""
    (low, high), *others = (np.quantile(each, [0.002, 0.998]) for each in samples)
    width = (high - low) or abs(high) or 1.0
    least, most = min([low, *(each[0] for each in others)]), max([high, *(each[1] for each in others)])
    return max(least, low - 2 * width) - 0.1 * width, min(most, high + 2 * width) + 0.1 * width


def _density(values: np.ndarray, limits: list[tuple[float, float]]) -> tuple[list[np.ndarray], np.ndarray]:
    """A binned kernel estimate for (dimensions, draws) values: each axis's grid, and each cell's share of the draws."""
    counts, edges = np.histogramdd(values.T, BINS, limits)
    spread = np.diff(np.quantile(values, [0.16, 0.84], axis=1), axis=0)[0] / 2
    width = spread * values.shape[1] ** (-1 / (len(values) + 4)) * BINS / np.ptp(limits, axis=1)
    shares = gaussian_filter(counts, width.clip(0.5, BINS), mode="constant") / values.shape[1]
    return [(each[1:] + each[:-1]) / 2 for each in edges], shares


def _label(comparison: "Comparison", row: int) -> str:
    return literal(summary.short(comparison.fits[comparison.reference].posterior.scalars.names[row]))


def _others(comparison: "Comparison") -> list[str]:
    return [name for name in comparison.fits if name != comparison.reference]


def plot_margins(comparison: "Comparison") -> Figure:
    """Each method's density of each parameter, over the reference's. Samplers are dashed, and estimates upright."""
    every = _shown_rows(comparison)
    rows, names = every[:MOST_PANELS], [comparison.reference, *_others(comparison)]
    values = [_values(comparison, name, rows) for name in names]
    columns = len(rows) if len(rows) <= 3 else 3 if len(rows) in (5, 6, 9) else 4
    lines = -(-len(rows) // columns)
    figure, axes = panels(len(rows), columns, size=(max(2.7 * columns, 6), 1.9 * lines + 1))
    for panel, (ax, row) in enumerate(zip(axes, rows, strict=True)):
        limits = _limits([each[panel] for each in values])
        for name, each in zip(names, values, strict=True):
            (grid,), shares = _density(each[[panel]], [limits])
            density, kind = shares * BINS / np.ptp(limits), comparison.fits[name].kind
            if name == comparison.reference:
                ax.fill_between(grid, density, color=GREY, alpha=0.35, linewidth=0, label=name)
                continue
            style: dict[str, Any] = {"color": _colour(comparison, name), "label": literal(name)}
            if kind == "point":
                ax.axvline(each[panel, 0], **style)
            else:
                ax.plot(grid, density, linewidth=1.4, linestyle="--" if kind == "sampler" else "-", **style)
        ax.set(xlabel=_label(comparison, row), yticks=[], ylim=(0, None))
        ax.locator_params(axis="x", nbins=4)
        ax.spines["left"].set_visible(False)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    figure.suptitle("Marginal densities" + f", first {len(rows)} of {len(every)}" * (len(rows) < len(every)))
    return figure


def _pair(comparison: "Comparison", a: str | None, b: str | None) -> list[int]:
    """The rows of the parameters named. One left open is chosen to show the largest error in a correlation."""
    names = comparison.fits[comparison.reference].posterior.scalars.names
    known = {spelling: row for row, name in enumerate(names) for spelling in (name, summary.short(name))}
    for argument, name in (("a", a), ("b", b)):
        if name is not None and name not in known:
            raise ValueError(f"{argument}={name!r} is no parameter; they are {', '.join(names[:12])}, ...")
    given = [known[name] for name in (a, b) if name is not None]
    assessed = [each for each in comparison.assessed.values() if each.correlation_pair]
    worst = max(assessed, key=lambda each: each.correlation_lost).correlation_pair if assessed else None
    rows = list(dict.fromkeys([*given, *(known[name] for name in worst or ()), *_shown_rows(comparison)]))
    if len(rows) < 2 or (a is not None and b is not None and given[0] == given[1]):
        raise ValueError("plot_pair needs two different parameters; use plot() for one")
    return rows[1::-1] if a is None and b is not None else rows[:2]


def plot_pair(comparison: "Comparison", a: str | None, b: str | None) -> Figure:
    """Contours that hold 50% and 90% of each approximation (or else each other method), over the reference's draws."""
    rows, drawn = _pair(comparison, a, b), list(comparison.assessed) or _others(comparison)
    reference, *values = (_values(comparison, name, rows) for name in [comparison.reference, *drawn])
    limits = [_limits([each[axis] for each in (reference, *values)]) for axis in range(2)]
    figure, ax = new_figure(size=(7.0, 5.0))
    ax.scatter(
        *reference[:, :: 1 + reference.shape[1] // MOST_POINTS], s=5, color=GREY, alpha=0.4, linewidths=0
    )
    handles = [Line2D([], [], color=GREY, marker=".", linestyle="", label=comparison.reference)]
    for name, each in zip(drawn, values, strict=True):
        grid, shares = _density(each, limits)
        ranked, ink = np.sort(shares.ravel())[::-1], _colour(comparison, name)
        levels = np.unique(ranked[ranked.cumsum().searchsorted(MASSES).clip(max=len(ranked) - 1)])
        if each.shape[1] == 1:
            ax.plot(*each, "x", color=ink)
        elif shares.any():
            ax.contour(*grid, shares.T, levels, colors=[ink], linewidths=1.5)
        handles.append(Line2D([], [], color=ink, label=literal(name)))
    ax.set(
        xlabel=_label(comparison, rows[0]), ylabel=_label(comparison, rows[1]), xlim=limits[0], ylim=limits[1]
    )
    ax.set_title(f"50% and 90% contours, over draws from {comparison.reference}")
    figure.legend(handles=handles, loc="outside right center", frameon=False)
    return figure


def plot_bounds(comparison: "Comparison") -> Figure:
    """Each method's ELBO against wall time, measured down from the evidence, or failing that from the highest."""
    reference, truth = comparison.fits[comparison.reference], comparison.evidence
    curves = bound_curves(comparison.fits, reference)
    known = truth is not None and truth.usable
    top = truth.value if truth and known else max(np.nanmax(each.bound) for each in curves.values())
    figure, ax = new_figure(size=(8.5, 5.0))
    for name, (seconds, bound) in curves.items():
        ax.plot(seconds, bound - top, ".-", ms=4, linewidth=1.2, color=_colour(comparison, name), label=name)
    ax.lines[0].set_zorder(3)  # VB's few points would be hidden by the samplers'
    if known:
        ax.axhline(0, color=INK, linewidth=1, label="evidence")
        ax.axhline(-mirror_part(reference), color=INK, linewidth=1, linestyle=":", label="one mirror mode")
    ax.set(xscale="log", xlabel="seconds, compilation apart")
    ax.set_ylabel(f"ELBO less {'the evidence' if known else 'the highest'}, {top:.2f}")
    show_nats_below(ax, min(np.nanmin(each.bound) for each in curves.values()) - top)
    figure.suptitle("Bounds on the evidence against time")
    ax.set_title(
        "Samplers: the mean-field ELBO with q(parameters) = p(parameters | x, their labels).\n"
        "VB and the samplers share one random start; ADVI begins near the best mode.",
        fontsize="small",
    )
    figure.legend(loc="outside right center", frameon=False)
    return figure
