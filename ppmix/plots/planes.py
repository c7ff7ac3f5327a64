"""Two columns: rows coloured by their mixed responsibilities, with each component's centre and ellipse."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke

from ppmix.plots.scene import Scene
from ppmix.plots.style import INK, blend, colour

COVERAGE = 0.89
JITTER = 0.3  # parts equal counts, which would hide one another
FAINT_ELLIPSES = 20


def ellipse(mean: np.ndarray, covariance: np.ndarray, coverage: float = COVERAGE) -> np.ndarray:
    """(T, 2): the contour that holds this share of a two-dimensional Gaussian, whatever the columns' units."""
    sd, angle = np.sqrt(np.diag(covariance)), np.linspace(0, 2 * np.pi, 73)
    lag = np.arccos(np.clip(covariance[0, 1] / sd[0] / sd[1], -1, 1))
    return mean + np.sqrt(-2 * np.log1p(-coverage)) * sd * np.column_stack(
        [np.cos(angle), np.cos(angle - lag)]
    )


def draw_ellipse(ax: Axes, mean: np.ndarray, covariance: np.ndarray, color: str, **style: Any) -> None:
    """With a white edge, so that it shows over points of its own colour."""
    edge = [withStroke(linewidth=3.2, foreground="white")]
    ax.plot(
        *ellipse(mean, covariance).T, color=color, linewidth=1.6, path_effects=edge, gid="ellipse", **style
    )


def draw_centre(ax: Axes, centre: np.ndarray, color: str, size: float = 9) -> None:
    ax.plot(*centre, "X", color=color, markeredgecolor=INK, markersize=size, zorder=2.5, gid="centre")


def _points(ax: Axes, scene: Scene, pair: list[int], small: bool) -> None:
    """A point's area follows its weight. Rows go on in random order, so that no component buries another."""
    rng, n = scene.fit.random(102), scene.rows.n
    points, order = np.column_stack([scene.values(column) for column in pair]), rng.permutation(n)
    if scene.whole:
        points += rng.uniform(-JITTER, JITTER, points.shape)
    area = np.clip(300 / np.sqrt(n), 3, 24) * (0.45 if small else 1) * (n * scene.weight).clip(0.2, 20)
    colours = blend(scene.memberships)[order]
    across, up = points[order].T
    ax.scatter(across, up, s=area[order], c=colours, alpha=0.8, linewidths=0, rasterized=small or n > 400)


def _faint_ellipses(ax: Axes, scene: Scene, pair: list[int]) -> None:
    sets = scene.fit.sets(FAINT_ELLIPSES)
    means, covariances = sets["means"][..., pair], sets["covariances"][..., pair, :][..., pair]
    for k in scene.components:
        holds_rows = np.flatnonzero(sets["weights"][:, k] * scene.fit.data.total >= 1)
        lines = [ellipse(means[s, k], covariances[s, k]) for s in holds_rows]
        ax.add_collection(LineCollection(lines, colors=colour(k), linewidths=0.6, alpha=0.25), autolim=False)


def draw_plane(ax: Axes, scene: Scene, across: int, up: int, small: bool = False) -> None:
    pair, outlined = [across, up], scene.has_density and not scene.counts
    _points(ax, scene, pair, small)
    if outlined and scene.fit.kind != "point" and not small:
        _faint_ellipses(ax, scene, pair)
    for k in scene.components:
        if outlined:
            draw_ellipse(
                ax, scene.centres[k, pair], scene.params["covariances"][k][np.ix_(pair, pair)], colour(k)
            )
        draw_centre(ax, scene.centres[k, pair], colour(k), 6 if small else 9)
    for axis, column in zip("xy", pair, strict=True):
        scene.windows(column).apply(ax, axis, 4 if small else 8)
    ax.set(xlabel=scene.label(across), ylabel=scene.label(up))
