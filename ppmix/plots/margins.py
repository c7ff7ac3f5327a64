"""One column: a histogram coloured by membership, under the fit's predictive distribution."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import StepPatch

from ppmix.plots.scene import Scene, weighted_sample
from ppmix.plots.style import INK, PALE, colour
from ppmix.spec import Arrays

BAND = (0.055, 0.945)
SETS, EXPOSURES = 400, 64


def gaussian_density(sets: Arrays, column: int, grid: np.ndarray) -> np.ndarray:
    """(S, G): one column's density under each parameter set."""
    total = np.zeros((len(sets["weights"]), len(grid)))
    means, sds = sets["means"][:, :, column], np.sqrt(sets["covariances"][:, :, column, column])
    for weight, mean, sd in zip(*(a.T[:, :, None] for a in (sets["weights"], means, sds)), strict=True):
        total += weight / sd * np.exp(-0.5 * np.minimum(np.abs(grid - mean) / sd, 40) ** 2)
    return total / np.sqrt(2 * np.pi)


def poisson_shares(
    sets: Arrays, column: int, edges: np.ndarray, exposures: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    """(S, B): the probability that count / exposure lies in each bin, for exposures with these chances."""
    from scipy.special import pdtr

    highest = np.ceil(np.outer(exposures, edges)) - 1  # (E, B + 1): the highest count below each edge
    below = np.zeros((len(sets["weights"]), len(edges)))
    for weight, rate in zip(sets["weights"].T, sets["rates"][:, :, column].T, strict=True):
        cumulative = pdtr(highest.clip(0), np.outer(rate, exposures)[:, :, None]) * (highest >= 0)
        below += weight[:, None] * (chances @ cumulative)
    return np.diff(below).clip(0)


def _predictive(scene: Scene, column: int, edges: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Places (G,) in one window, and the density there (S, G) under up to `most` parameter sets."""
    if not scene.counts:
        centres, spreads = (a[scene.components, column, None] for a in (scene.centres, scene.spreads))
        # So that a narrow peak is not missed.
        near = (centres + spreads * np.linspace(-4, 4, 17))[:20].ravel()
        grid = np.union1d(np.linspace(edges[0], edges[-1], 300), near.clip(edges[0], edges[-1]))
        return grid, gaussian_density(scene.fit.sets(most), column, grid)
    exposures, chances = np.ones(1), np.ones(1)
    if scene.rows.exposure is not None:
        exposures, which = np.unique(scene.rows.exposure, return_inverse=True)
        kept, chances = weighted_sample(
            np.bincount(which, scene.weight), EXPOSURES, scene.fit.random("exposures")
        )
        # Each set takes a sum over the exposures. Under many rows the sets hardly differ, so few are needed.
        exposures, most = exposures[kept], most // (4 if scene.fit.data.total < 2000 else 10)
    shares = poisson_shares(scene.fit.sets(most), column, edges, exposures, chances)
    return (edges[1:] + edges[:-1]) / 2, shares / np.diff(edges)


def _bars(ax: Axes, scene: Scene, column: int, edges: np.ndarray, unit: float) -> float:
    """Stack each component's share of each bin, and return the greatest height."""
    values, bins = scene.values(column), len(edges) - 1
    place = edges.searchsorted(values, side="right")  # 0 and bins + 1 are outside this window

    def heights(membership: np.ndarray | float) -> np.ndarray:
        return np.bincount(place, scene.weight * membership, bins + 2)[1:-1] * unit / np.diff(edges)

    def stack(top: np.ndarray, floor: Any, color: str, alpha: float) -> None:
        """`ax.stairs` would walk each outline in Python to find limits, which are set later anyway."""
        ax.add_artist(StepPatch(top, edges, baseline=floor, color=color, alpha=alpha, linewidth=0))

    floor, whole = np.zeros(bins), heights(1.0)
    for k in scene.components:
        top = floor + heights(scene.memberships[:, k])
        stack(top, floor, colour(k), 0.8)
        floor = top
    stack(whole, floor, PALE, 1.0)  # the mostly empty components
    ax.vlines(edges[1:-1], 0, np.minimum(whole[1:], whole[:-1]), color="white", linewidth=0.5)
    return whole.max()


def _bin_count(scene: Scene, windows: int) -> int:
    """More bins for more rows and more components. Small counts get one each."""
    if scene.whole:
        return max(60 // windows, 15)
    rows = max(scene.rows.n, min(scene.fit.data.total, 1e4)) / windows
    return int(np.clip(3.5 * rows ** (1 / 3) * len(scene.components) ** 0.25, 8, max(80 / windows, 15)))


def draw_margin(ax: Axes, scene: Scene, column: int, small: bool = False) -> None:
    """Heights are densities; on a broken axis, whose windows have bins of their own, they are shares of the rows."""
    windows, tallest, highest = scene.windows(column), 0.0, 0.0
    most = max(min(SETS // 4 if small else SETS, 4000 // scene.fit.model.k), 20)
    for edges in windows.edges(_bin_count(scene, len(windows.bounds))):
        unit = edges[1] - edges[0] if windows.broken or scene.whole else 1.0
        tallest = max(tallest, _bars(ax, scene, column, edges, unit))
        if not scene.has_density:
            continue
        grid, density = _predictive(scene, column, edges, most)
        marker = "." if scene.whole and not small else ""
        ax.plot(grid, unit * density.mean(axis=0), color=INK, linewidth=1.3, marker=marker, gid="predictive")
        band = unit * np.quantile(density, BAND, axis=0)
        highest = max(highest, band.max())
        if len(density) > 1:
            ax.fill_between(grid, *band, color=INK, alpha=0.17, linewidth=0, zorder=1.5, gid="band")
    if not scene.has_density:
        for centre in scene.centres[:, column]:
            ax.axvline(centre, color=INK, linewidth=1, linestyle="--")
    windows.apply(ax, "x", 4 if small else 8)
    ax.set_ylim(0, 1.05 * np.clip(highest, tallest, 2 * tallest))
    ax.set(xlabel=scene.label(column), ylabel="share of rows" if windows.broken or scene.whole else "density")
