"""Pictures of a `Validation`."""

import numpy as np
from matplotlib.figure import Figure

from ppmix.checks.validation.result import Validation
from ppmix.plots.style import GREY, INK, PALE, colour, literal, new_figure, panels

MOST_PANELS = 8


def plot_validation(result: Validation) -> Figure:
    if result.crash:
        raise ValueError(f"there is nothing to plot, as the sampler did not run to the end: {result.crash}")
    figure = _rank_ecdfs(result) if result.ranks else _paths(result)
    figure.suptitle("Passed" if result.passed else f"Failed: look at {literal(', '.join(result.suspects))}")
    return figure


def _paths(result: Validation) -> Figure:
    """Under a right step z wanders near zero. Under a wrong one it grows as the root of the calls."""
    figure, ax = new_figure()
    ax.axhspan(-3.5, 3.5, color=PALE, linewidth=0, label="usual range of the leading statistic")
    ax.axhline(0, color=GREY, linewidth=0.8)
    for index, (label, path) in enumerate(list(result.paths.items())[:MOST_PANELS]):
        blamed = label.partition(":")[0] in result.suspects
        ax.plot(*path.T, ".-", color=colour(index), linewidth=2.5 if blamed else 1, label=literal(label))
    ax.set(xscale="log", xlabel="calls that the statistic has seen", ylabel="z")
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize="small")
    return figure


def _rank_ecdfs(result: Validation) -> Figure:
    """The ECDF of the truth's ranks less the uniform one, in ArviZ's simultaneous band."""
    from arviz_stats.ecdf_utils import ecdf_pit

    names = list(dict.fromkeys(row["quantity"] for row in result.statistics))[:MOST_PANELS]
    figure, axes = panels(len(names), min(3, len(names)), sharey=True)
    grid, _, low, high = ecdf_pit(np.linspace(0, 1, result.calls), 0.99, n_simulations=1000)
    for ax, name in zip(axes, names, strict=True):
        ranks = np.sort(result.ranks[name])
        ax.fill_between(grid, low - grid, high - grid, color=PALE, linewidth=0, step="post")
        ax.step(grid, np.searchsorted(ranks, grid, "right") / len(ranks) - grid, color=INK, where="post")
        ax.set_title(literal(name), fontsize="medium")
    figure.supxlabel("rank of the truth among the draws, with a 99% simultaneous band", fontsize="medium")
    figure.supylabel("ECDF less uniform", fontsize="medium")
    return figure
