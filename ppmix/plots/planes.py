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
    """(..., T, 2): the contours that hold this share of two-dimensional Gaussians, whatever the columns' units."""
    sd, angle = np.sqrt(np.einsum("...ii->...i", covariance)), np.linspace(0, 2 * np.pi, 73)
    lag = np.arccos(np.clip(covariance[..., 0, 1] / sd[..., 0] / sd[..., 1], -1, 1))
    unit = np.cos(angle[:, None] - np.multiply.outer(lag, [0, 1])[..., None, :])
    return np.asarray(mean)[..., None, :] + np.sqrt(-2 * np.log1p(-coverage)) * sd[..., None, :] * unit


def draw_ellipse(ax: Axes, mean: np.ndarray, covariance: np.ndarray, color: Any, **style: Any) -> None:
    """One, or a stack with a list of colours. A white edge shows it over points of its own colour."""
    outlines, edge = ellipse(mean, covariance), [withStroke(linewidth=3.2, foreground="white")]
    lines = LineCollection(
        list(outlines.reshape(-1, *outlines.shape[-2:])), colors=color, linewidths=1.6, gid="ellipse"
    )
    ax.add_collection(lines).set(path_effects=edge, **style)
    ax.autoscale_view()


def draw_centre(ax: Axes, centre: np.ndarray, color: Any, size: float = 9) -> None:
    """One, or a stack with a list of colours."""
    across, up = np.transpose(centre)
    ax.scatter(
        across, up, size**2, color=color, marker="X", edgecolors=INK, linewidths=1, zorder=2.5, gid="centre"
    )


def _points(ax: Axes, scene: Scene, pair: list[int], small: bool) -> None:
    """A point's area follows its weight. Rows go on in random order, so that no component buries another."""
    rng, n = scene.fit.random("planes"), scene.rows.n
    points, order = np.column_stack([scene.values(column) for column in pair]), rng.permutation(n)
    if scene.whole:
        points += rng.uniform(-JITTER, JITTER, points.shape)
    area = np.clip(300 / np.sqrt(n), 3, 24) * (0.45 if small else 1) * (n * scene.weight).clip(0.2, 20)
    # A dot of a few pixels looks the same with six corners, and is drawn in half the time.
    style: dict[str, Any] = {"marker": "h" if small else "o", "rasterized": small or n > 400}
    across, up = points[order].T
    ax.scatter(across, up, s=area[order], c=blend(scene.memberships)[order], alpha=0.8, linewidths=0, **style)


def _faint_ellipses(ax: Axes, scene: Scene, pair: list[int]) -> None:
    sets = scene.fit.sets(FAINT_ELLIPSES)
    means, covariances = sets["means"][..., pair], sets["covariances"][..., pair, :][..., pair]
    for k in scene.components:
        holds_rows = sets["weights"][:, k] * scene.fit.data.total >= 1
        lines = list(ellipse(means[holds_rows, k], covariances[holds_rows, k]))
        ax.add_collection(LineCollection(lines, colors=colour(k), linewidths=0.6, alpha=0.25), autolim=False)


def draw_plane(ax: Axes, scene: Scene, across: int, up: int, small: bool = False) -> None:
    pair, outlined = [across, up], scene.has_density and not scene.counts
    centres, colours = scene.centres[np.ix_(scene.components, pair)], [colour(k) for k in scene.components]
    for axis, column in zip("xy", pair, strict=True):
        scene.windows(column).apply(ax, axis, 4 if small else 8)
    _points(ax, scene, pair, small)
    if outlined and scene.fit.kind != "point" and not small:
        _faint_ellipses(ax, scene, pair)
    if outlined:
        draw_ellipse(ax, centres, scene.params["covariances"][np.ix_(scene.components, pair, pair)], colours)
    draw_centre(ax, centres, colours, 6 if small else 9)
    ax.set(xlabel=scene.label(across), ylabel=scene.label(up))
