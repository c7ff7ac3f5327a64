"""The shapes and names of parameters, between ppmix's own arrays and its users'."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ppmix.data import Data
from ppmix.spec import Arrays, Mixture

MOST_COLUMNS_WITH_COVARIANCES = 6  # past it, tables list only the variances


def shown(arrays: Arrays, data: Data) -> Arrays:
    """As users see them: the rates of a vector of counts have no feature axis."""
    return {name: a[..., 0] if name == "rates" and data.vector else a for name, a in arrays.items()}


def dimensions(data: Data) -> dict[str, list[str]]:
    return {
        "weights": ["component"],
        "counts": ["component"],
        "means": ["component", "feature"],
        "covariances": ["component", "feature", "feature_bis"],
        "rates": ["component"] if data.vector else ["component", "feature"],
    }


class Scalars(NamedTuple):
    """Each free parameter as one row."""

    names: list[str]  # such as "means[0, waiting]"
    component: np.ndarray  # (P,)
    values: np.ndarray  # (P, ...), with the arrays' leading axes


def scalars(arrays: Arrays, model: Mixture, data: Data) -> Scalars:
    """Cells that the covariance structure fixes at zero or repeats are left out."""
    k, d, structure = arrays["weights"].shape[-1], data.d, getattr(model, "covariance", None)
    pairs = [(i, i) for i in range(1 if structure == "spherical" else d)]
    if structure in ("full", "tied") and d <= MOST_COLUMNS_WITH_COVARIANCES:
        pairs = [(i, j) for i in range(d) for j in range(i, d)]
    cells: dict[str, Any] = {"weights": [()], "means": [(i,) for i in range(d)], "covariances": pairs}
    cells["rates"] = [()] if data.vector else cells["means"]
    names, components, values, features = [], [], [], data.features
    for name, array in shown(arrays, data).items():
        for component in range(1 if name == "covariances" and structure == "tied" else k):
            for cell in cells[name]:
                names.append(f"{name}[{', '.join([str(component), *(str(features[i]) for i in cell)])}]")
                components.append(component)
                index: Any = (..., component, *cell)
                values.append(array[index])
    return Scalars(names, np.array(components), np.array(values))


def read_parameters(who: str, given: Mapping[str, Any], model: Mixture, d: int, leading: int) -> Arrays:
    """A user's parameters, after `leading` axes, checked and in ppmix's own shapes. Precisions become covariances."""
    k = model.k

    def read(name: str, *shapes: tuple[int, ...]) -> np.ndarray:
        if name not in given:
            raise ValueError(f"{who} has no {name!r}; it has {', '.join(map(repr, given)) or 'nothing'}")
        array = np.array(given[name], dtype=np.float64, order="C")
        front = np.shape(given["weights"])[:leading]
        if array.shape[:leading] != front or array.shape[leading:] not in shapes:
            wanted = ", ".join(["chain", "draw"][:leading] + [str(n) for n in shapes[0]])
            raise ValueError(f"{who}[{name!r}] must have shape ({wanted}), got {array.shape}")
        require(name, np.isfinite(array), "finite")
        return array

    def require(name: str, holds: np.ndarray, what: str) -> None:
        if not holds.all():
            where = tuple(map(int, np.unravel_index(holds.argmin(), holds.shape)))
            raise ValueError(f"{who}[{name!r}] must be {what}, but is not{f' at {where}' if where else ''}")

    weights = read("weights", (k,))
    require("weights", (weights >= 0).all(-1) & (abs(weights.sum(-1) - 1) < 1e-3), "shares that sum to 1")
    out = {"weights": np.maximum(weights / weights.sum(-1, keepdims=True), 1e-300)}
    location = "means" if model.family == "gaussian" else "rates"
    out[location] = read(location, (k, d), *[(k,)] * (d == 1)).reshape(*weights.shape, d)
    if location == "rates":
        require("rates", out["rates"] >= 0, "zero or more")
        return out
    name = "precisions" if "precisions" in given and "covariances" not in given else "covariances"
    structure = getattr(model, "covariance", "")
    compact = {"diag": (k, d), "spherical": (k,), "tied": (d, d)}.get(structure, (k, d, d))
    matrices = read(name, (k, d, d), compact, *[(k,), (k, 1)] * (d == 1))
    if matrices.shape[leading:] != (k, d, d):
        shared = structure == "tied" and matrices.shape[leading:] == (d, d)
        matrices = (
            matrices[..., None, :, :].repeat(k, -3)
            if shared
            else matrices.reshape(*weights.shape, -1, 1) * np.eye(d)
        )
    sd = np.sqrt(np.abs(np.einsum("...ii->...i", matrices))) + 1e-300
    correlations = matrices / sd[..., :, None] / sd[..., None, :]
    symmetric = abs(correlations - correlations.mT).max((-1, -2)) < 1e-4
    require(
        name, symmetric & (np.linalg.eigvalsh(correlations)[..., 0] > 0), "symmetric and positive definite"
    )
    return out | {"covariances": np.linalg.inv(matrices) if name == "precisions" else matrices}


def read_draws(who: str, draws: Any, model: Mixture, data: Data) -> tuple[Arrays, Arrays]:
    """A user's draws and sample statistics, from a dict of (chain, draw, ...) arrays, a DataTree or a netCDF file."""
    if isinstance(draws, str) or hasattr(draws, "__fspath__"):
        import xarray as xr

        draws = xr.load_datatree(draws)
    draws = getattr(draws, "idata", draws)
    if not isinstance(draws, Mapping):
        raise TypeError(f"{who} must be a dict of (chain, draw, ...) arrays, a DataTree or a netCDF file")
    posterior, stats = draws.get("posterior", draws), draws.get("sample_stats", {})
    given = {name: _by_name(posterior[name], data) for name in posterior}
    diverging = {"diverging": np.asarray(stats["diverging"])} if "diverging" in stats else {}
    return read_parameters(who, given, model, data.d, leading=2), diverging


def _by_name(variable: Any, data: Data) -> Any:
    """Labelled draws have their axes and columns put in ppmix's order."""
    if not {"chain", "draw"} <= set(getattr(variable, "dims", ())):
        return variable
    names = list(data.names or ())
    columns = {dim: names for dim, index in variable.indexes.items() if names and set(index) == set(names)}
    return variable.sel(columns).transpose("chain", "draw", ...).values
