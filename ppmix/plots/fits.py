"""`Fit.plot`: the picture that suits the data, or one of how the method ran."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ppmix.plots.margins import draw_margin
from ppmix.plots.planes import COVERAGE, draw_plane
from ppmix.plots.scene import Scene
from ppmix.plots.style import INK, add_key, blank_figure, drop_marks, new_figure, unframed
from ppmix.results.fit import OBJECTIVES
from ppmix.spec import one_of

if TYPE_CHECKING:
    from ppmix.results.fit import Fit

PICTURES = ("data", "history", "trace", "rank", "forest")
MOST_COLUMNS, MOST_ASKED = 5, 10  # in a grid of pairs: by default, and on request
MOST_ROWS = {
    1: 100_000,
    2: 5_000,
    3: 3_000,
}  # by the number of columns shown: a histogram, a scatter, or pairs


def plot_fit(fit: "Fit", kind: str = "data", columns: Sequence[Any] | None = None) -> Figure:
    one_of("kind", kind, PICTURES)
    asked = None if columns is None else _positions(fit, columns)
    if kind == "data":
        return _data(fit, asked)
    if kind == "history":
        return _history(fit)
    from ppmix.plots.draws import plot_draws

    return plot_draws(fit, kind, asked)


def _positions(fit: "Fit", columns: Sequence[Any]) -> list[int]:
    features, wanted = fit.data.features, [columns] if np.ndim(columns) == 0 else list(columns)
    for name in wanted:
        if name not in features:
            raise ValueError(f"columns has {name!r}, which is not one of the fit's: {features}")
    if not 1 <= len(wanted) <= MOST_ASKED:
        raise ValueError(f"columns must name from 1 to {MOST_ASKED} columns, got {len(wanted)}")
    return [features.index(name) for name in wanted]


def _most_telling(scene: Scene) -> list[int]:
    """The columns with the most variance between components for their variance within, in the data's order."""
    weights, centres = scene.params["weights"][scene.components], scene.centres[scene.components]
    between = weights @ (centres - weights @ centres / weights.sum()) ** 2
    within = weights @ scene.spreads[scene.components] ** 2 + 1e-300
    return sorted(np.argsort(-between / within, kind="stable")[:MOST_COLUMNS].tolist())


def _data(fit: "Fit", asked: list[int] | None) -> Figure:
    scene = Scene.of(fit, MOST_ROWS[min(len(asked) if asked else fit.data.d, 3)])
    columns = asked or _most_telling(scene)
    if len(columns) == 1:
        figure, ax = new_figure(size=(7.2, 4.2))
        draw_margin(ax, scene, columns[0])
    elif len(columns) == 2:
        figure, ax = new_figure(size=(7.2, 5.2))
        draw_plane(ax, scene, columns[0], columns[1])
    else:
        figure = _pairs(scene, columns)
    notes = _notes(scene, columns)
    if not asked and len(columns) < fit.data.d:
        notes.append(
            f"The {len(columns)} of {fit.data.d} columns that best separate the components; see columns=."
        )
    figure.supxlabel("\n".join(notes), fontsize="small", x=0.01, ha="left")
    figure.suptitle(title(fit), x=0.01, ha="left")
    add_key(figure, scene.components, scene.params["weights"])
    return figure


def title(fit: "Fit") -> str:
    doubt = "" if fit.converged else " (NOT converged)"
    return f"{fit.model.family.capitalize()} mixture, k={fit.model.k}, by {fit.method}{doubt}"


def _notes(scene: Scene, columns: list[int]) -> list[str]:
    """How to read the picture, and what it leaves out."""
    fit, count, notes = scene.fit, len(columns), []
    posterior = fit.kind != "point"
    if count != 2 and scene.has_density:
        notes.append(
            "Line: the posterior predictive, with its 89% band." if posterior else "Line: the fitted mixture."
        )
    if count > 1 and scene.has_density and not scene.counts:
        faint = "; faint ones are posterior draws" if posterior and count == 2 else ""
        notes.append(f"An ellipse holds {COVERAGE:.0%} of its component{faint}.")
    if count > 1 and scene.whole:
        notes.append("Counts are jittered.")
    if count > 1 and np.ptp(scene.weight) > 0:
        notes.append("A point's area follows its weight.")
    if any(scene.windows(column).broken for column in columns):
        notes.append("A grey bar stands for empty space; each side has its own scale.")
    if scene.sampled:
        notes.append(f"A random {scene.rows.n:,} of the {fit.data.n:,} rows.")
    if empty := fit.model.k - len(scene.components):
        notes.append(f"Left out: {empty} mostly empty component{'s' * (empty > 1)}.")
    return notes


def _pairs(scene: Scene, columns: list[int]) -> Figure:
    count = len(columns)
    figure = blank_figure((2.6 + 1.55 * count, 1.8 + 1.5 * count))
    grid = figure.add_gridspec(count, count)
    for row, place in np.transpose(np.tril_indices(count)).tolist():
        ax = unframed(figure.add_subplot(grid[row, place]))
        if row == place:
            draw_margin(ax, scene, columns[row], small=True)
            ax.spines["left"].set_visible(False)
        else:
            draw_plane(ax, scene, columns[place], columns[row], small=True)
        if row < count - 1:
            drop_marks(ax.xaxis)
        if place or not row:
            drop_marks(ax.yaxis)
    return figure


def _history(fit: "Fit") -> Figure:
    if not len(fit.history):
        raise ValueError(f'{fit.method} climbs no objective, so it has no history; use plot("trace")')
    figure, ax = new_figure(size=(7.2, 3.2))
    history = fit.history
    ax.plot(np.arange(1, len(history) + 1), history, color=INK, marker="." if len(history) < 100 else "")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.set(xlabel="iteration", ylabel=OBJECTIVES.get(fit.method, "ELBO"))
    return figure
