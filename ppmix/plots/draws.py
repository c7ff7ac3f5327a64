"""ArviZ's traces, rank plots and forests of the relabelled draws, on our axes and in the components' colours."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import arviz_plots as azp
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppmix.plots.style import GREY, INK, add_key, colour, drop_marks, literal, new_figure, panels
from ppmix.results import convergence
from ppmix.results.clusters import in_use

if TYPE_CHECKING:
    from ppmix.results.fit import Fit

MOST_COLUMNS = 4
MOST_COMPONENTS = {"trace": 8, "rank": 4, "forest": 16}
MOST_CHAINS, MOST_TRACED = 8, 1200
FEWEST_RANKED, MOST_RANKED = 30, 300  # draws of each chain
DASHES = ["-", "--", ":", "-."]


def _quantities(fit: "Fit", columns: list[int]) -> Iterator[tuple[str, np.ndarray]]:
    """Titles and (chain, draw, K) values: the weights, then each column's means and sds, or rates."""
    draws, data, location = fit.posterior.draws, fit.data, fit.family.location
    if fit.model.k > 1:
        yield "weights", draws["weights"]
    for column in columns:
        suffix = f": {literal(data.features[column])}" if data.names or data.d > 1 else ""
        yield location + suffix, draws[location][..., column]
        if "covariances" in draws:
            yield "sd" + suffix, np.sqrt(draws["covariances"][..., column, column])


def _dataset(fit: "Fit", columns: list[int], chains: int, components: np.ndarray) -> xr.Dataset:
    """The variables are numbered, because xarray refuses some names that a column may have."""
    coords = {"chain": range(chains), "draw": range(fit.posterior.order.shape[1]), "component": components}
    variables = {
        f"v{number}": (tuple(coords), values[:chains, :, components], {"title": title})
        for number, (title, values) in enumerate(_quantities(fit, columns))
    }
    return xr.Dataset(variables, coords)


def _on(figure: Figure, data: xr.Dataset, axes: dict[str, xr.DataArray], **aesthetics: Any) -> Any:
    """ArviZ's handle on axes that we made."""
    root = xr.Dataset({"figure": np.array(figure, dtype=object)})
    viz = xr.DataTree.from_dict({"/": root, "plot": xr.Dataset(axes)})
    return azp.PlotCollection(data, viz, backend="matplotlib", **aesthetics)


def _across(data: xr.Dataset) -> int:
    return min(len(data), 2 if len(data) == 4 else 3)


def _panels(data: xr.Dataset, height: float) -> tuple[Figure, dict[str, Axes]]:
    names, across = list(map(str, data)), _across(data)
    figure, axes = panels(
        len(names), across, size=(2.6 + 2.4 * across, 0.9 + height * -(-len(names) // across))
    )
    for name, ax in zip(names, axes, strict=True):
        ax.set_title(data[name].title, fontsize="medium", y=1)
    return figure, dict(zip(names, axes, strict=True))


def _trace(data: xr.Dataset, colours: list[str], fit: "Fit") -> Figure:
    """The chains end to end, as one: chain c runs from c - 1/2 to c + 1/2."""
    (figure, axes), chains, draws = _panels(data, 1.7), data.sizes["chain"], data.sizes["draw"]
    kept = np.arange(0, draws, -(-chains * draws // MOST_TRACED))
    along = {"draw": np.add.outer(np.arange(chains) - 0.5, kept / draws).ravel()}
    variables = {
        name: (("draw", "component"), each.values[:, kept].reshape(-1, len(colours)))
        for name, each in data.items()
    }
    groups = {"posterior": xr.Dataset(variables, along | {"component": data.component})}
    if "diverging" in (stats := fit.posterior.sample_stats):
        flags = np.logical_or.reduceat(stats["diverging"][:chains], kept, axis=1)
        groups["sample_stats"] = xr.Dataset({"diverging": ("draw", flags.ravel())}, along)
    places = {name: xr.DataArray(np.array(ax, dtype=object)) for name, ax in axes.items()}
    line = {"width": 0.5, "alpha": 0.8, "rasterized": True, "solid_joinstyle": "bevel"}
    azp.plot_trace(
        xr.DataTree.from_dict(groups),
        sample_dims="draw",
        plot_collection=_on(figure, groups["posterior"], places, aes={"color": ["component"]}, color=colours),
        visuals={"trace": line, "title": False, "ticklabels": False, "xlabel": False},
    )
    for ax in axes.values():
        ax.vlines(np.arange(1, chains) - 0.5, 0, 1, INK, linewidth=0.6, transform=ax.get_xaxis_transform())
        ax.set_xlim(-0.5, chains - 0.5)
        ax.locator_params(axis="y", nbins=4)
        if ax in figure.axes[-_across(data) :]:
            ax.set(xticks=range(chains), xlabel=f"chain ({draws:,} draws each)")
        else:
            drop_marks(ax.xaxis)
    return figure


def _independent(data: xr.Dataset) -> xr.Dataset:
    """Thinned by the ESS *within* chains. By ArviZ's own rule, a stuck chain leaves too few draws to show it."""
    values = (data - data.mean("draw")).to_dataarray().transpose(..., "chain", "draw").values
    chains, draws = values.shape[-2:]
    ess = np.nan_to_num(convergence.ess_mean(values.reshape(-1, chains, draws)), nan=np.inf).min()
    kept = np.clip(ess / chains, FEWEST_RANKED, MOST_RANKED)
    return data.isel(draw=slice(None, None, int(np.ceil(draws / kept))))


def _rank(data: xr.Dataset, colours: list[str], fit: "Fit") -> Figure:
    if data.sizes["chain"] < 2 or data.sizes["draw"] < 10:
        raise ValueError('a rank plot compares chains, and needs 2 or more of 10 or more draws; use "trace"')
    data, shape = _independent(data), (len(data), len(colours))
    size = (3.0 + 2.0 * shape[1], 0.9 + 1.4 * shape[0])
    figure, axes = new_figure(*shape, size=size, squeeze=False, sharex=True)
    places = {
        str(name): xr.DataArray(row, {"component": data.component})
        for name, row in zip(data, axes, strict=True)
    }
    aes = {"color": ["component"], "linestyle": ["chain"]}
    azp.plot_rank(
        xr.DataTree.from_dict({"posterior": data}),
        plot_collection=_on(figure, data, places, aes=aes, color=colours, linestyle=DASHES),
        method="envelope",
        thin=False,
        visuals={"ecdf_lines": {"width": 1.0}, "title": False, "xlabel": False},
    )
    for name, row in zip(places, axes, strict=True):
        row[0].set_title(data[name].title, fontsize="medium", loc="left")
    for ax in axes[-1]:
        ax.set_xlabel("fractional rank")
    return figure


def _forest(data: xr.Dataset, colours: list[str], fit: "Fit") -> Figure:
    figure, axes = _panels(data, 0.8 + 0.3 * len(colours))
    for name, ax in axes.items():  # a forest has one scale, so each quantity gets a forest of its own
        one, place = data[[name]], xr.DataArray(np.array([ax], dtype=object), {"column": ["forest"]})
        aes = {key: ["component"] for key in ("color", "y", "overlay")}
        azp.plot_forest(
            xr.DataTree.from_dict({"posterior": one}),
            plot_collection=_on(
                figure, one, {name: place}, aes=aes, color=colours, y=np.arange(len(colours))
            ),
            combined=True,
            labels=[],
            ci_kind="eti",
            ci_probs=(0.5, 0.89),
            point_estimate="mean",
            visuals={"ticklabels": False, "remove_axis": False, "point_estimate": {"size": 14}},
        )
        ax.set_yticks(range(len(colours)), data.component.values)
        ax.set_ylim(len(colours) - 0.5, -0.5)
        ax.grid(axis="y", color=GREY, alpha=0.2)
    return figure


DRAWERS = {
    "trace": (_trace, "Relabelled draws, with the chains side by side."),
    "rank": (_rank, "A line for each chain. Chains that agree stay in the grey envelope."),
    "forest": (_forest, "Posterior means, with 50% and 89% intervals."),
}


def plot_draws(fit: "Fit", kind: str, columns: list[int] | None) -> Figure:
    chains = len(fit.posterior.order)
    if kind != "forest" and fit.kind != "sampler":
        raise ValueError(f'{fit.method} runs no chains, so it has no {kind} plot; use "forest" or "history"')
    weights, used = fit.estimate["weights"], in_use(fit)
    components = np.sort(used[np.argsort(-weights[used])[: MOST_COMPONENTS[kind]]])
    columns = columns or list(range(min(fit.data.d, MOST_COLUMNS)))
    chains_shown = chains if kind == "forest" else min(chains, MOST_CHAINS)
    data = _dataset(fit, columns, chains_shown, components)
    drawer, note = DRAWERS[kind]
    figure = drawer(data, [colour(k) for k in components], fit)
    parts = {
        "components": (len(components), fit.model.k),
        "columns": (len(columns), fit.data.d),
        "chains": (chains_shown, chains),
    }
    if cuts := [f"{shown} of {whole} {name}" for name, (shown, whole) in parts.items() if shown < whole]:
        note += f"\nShown: {', '.join(cuts)}."
    figure.supxlabel(note, fontsize="small", x=0.01, ha="left")
    add_key(figure, components, weights)
    return figure
