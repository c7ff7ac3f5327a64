"""The criteria for choosing K, in one picture."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ppmix.plots.style import GREY, PALE, colour, panels, show_nats_below

if TYPE_CHECKING:
    from ppmix.checks.criteria import Criteria
    from ppmix.checks.selection import Selection

# Each criterion's label, and the factor that puts it in nats with higher better.
CRITERIA = {
    "evidence": ("log evidence", 1.0),
    "elbo": ("ELBO", 1.0),
    "bic": ("-BIC / 2", -0.5),
    "icl": ("-ICL / 2", -0.5),
    "loo": ("LOO", 1.0),
}


def _nats(candidates: "list[Criteria]", name: str) -> np.ndarray:
    values = [getattr(each, name) if name != "evidence" or each.usable else np.nan for each in candidates]
    return CRITERIA[name][1] * np.array(values)


def plot_selection(selection: "Selection") -> Figure:
    """Each criterion as nats below its own best, on a scale that is linear near zero. One panel a structure."""
    candidates, structures = selection.candidates, selection.structures or [""]
    size = (min(4.0 + 3.0 * len(structures), 12.0), 4.0)
    figure, axes = panels(len(structures), len(structures), size=size, sharey=True)
    k, errors = np.array([each.model.k for each in candidates]), np.array([each.error for each in candidates])
    for ax, structure in zip(axes, structures, strict=True):
        here = np.array([structure in ("", getattr(each.model, "covariance", "")) for each in candidates])
        for index, (name, (label, _)) in enumerate(CRITERIA.items()):
            if np.isfinite(values := _nats(candidates, name)).any():
                bars = 2 * errors[here] if name == "evidence" else None
                style: dict[str, Any] = {"color": colour(index), "marker": "o", "ms": 4, "zorder": 9 - index}
                ax.errorbar(k[here], (values - np.nanmax(values))[here], bars, label=label, **style)
        if here[candidates.index(selection.chosen)]:
            ax.axvline(selection.k, color=PALE, linewidth=10, zorder=0)
        ax.axhline(0, color=GREY, linewidth=0.5, zorder=1)
        ax.set(xlabel="components, k", title=structure)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    show_nats_below(axes[0], min(ax.dataLim.y0 for ax in axes))
    axes[0].set_ylabel("nats below each criterion's best")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    undecided = "" if selection.decided else " (the data do not decide)"
    figure.suptitle(f"Recommended: {selection.name(selection.chosen)}{undecided}")
    return figure
