"""A fit as one netCDF file. docs/data.md defines the format, which every later release must go on reading."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from ppmix import text
from ppmix.compiled.stats import Stats
from ppmix.data import Data
from ppmix.families import family_of
from ppmix.files import replacing
from ppmix.inference.result import Finding, Result
from ppmix.results import mixing, netcdf
from ppmix.results.diagnostics import Diagnostics
from ppmix.results.fit import Fit
from ppmix.results.layout import dimensions
from ppmix.results.posterior import Posterior, typical_exposure
from ppmix.results.records import plain
from ppmix.spec import Arrays, spec_from_dict, spec_to_dict

FORMAT = 1
MOST_VALUES = 2**22  # of x, stored unless the user says otherwise
SEAL, SEAL_SIZE = b"ppmix-sha256", 12 + 32  # after the netCDF data, where its readers do not look
HDF5 = b"\x89HDF\r\n\x1a\n"

type Location = str | os.PathLike[str]


def save(fit: Fit, path: Location, rows: bool | None = None) -> None:
    groups = _groups(fit, _keeps_rows(fit.data, rows))
    if Path(path).exists() and not Path(path).is_file():
        raise ValueError(f"cannot save to {os.fspath(path)!r}, which is not an ordinary file")
    # netCDF cannot hold every character; the exact names are in the `data` attribute.
    features = [text.printable(name) for name in fit.data.names] if fit.data.names else None
    labels = dict.fromkeys(("chain", "draw", "component")) | dict.fromkeys(
        ("feature", "feature_bis"), features
    )
    content = netcdf.encode(_attributes(fit), groups, labels)
    with replacing(path) as draft, draft.open("wb") as file:
        file.writelines([content, SEAL, hashlib.sha256(content).digest()])
        file.flush()
        os.fsync(file.fileno())


def _keeps_rows(data: Data, rows: bool | None) -> bool:
    if not isinstance(rows, bool | None):
        raise TypeError(f"rows must be True, False or None, got {rows!r}")
    if rows is None:
        return not (isinstance(data, WithoutRows) or data.lazy) and data.n * data.d <= MOST_VALUES
    return rows


def _groups(fit: Fit, with_rows: bool) -> dict[str, netcdf.Variables]:
    data, result, dims = fit.data, fit.result, dimensions(fit.data)
    groups: dict[str, netcdf.Variables] = {
        "estimate": {name: (dims[name], array) for name, array in fit.params.items()},
        "history": {
            "objective": (["iteration"], result.history),
            "seconds": (["tick"], result.history_seconds),
        },
    }
    if fit.kind != "point":
        posterior, axes = fit.posterior, ["chain", "draw", "component"]
        groups["posterior"] = {name: ([*axes[:2], *dims[name]], a) for name, a in fit.draws.items()}
        groups["sample_stats"] = {name: (axes[: a.ndim], a) for name, a in posterior.sample_stats.items()}
        groups["relabelling"] = {"sampled_as": (axes, posterior.order.astype(np.int16))}
    if result.stats is not None:
        groups["statistics"] = _statistics(result.stats)
    if with_rows:
        data = data.in_memory("save(rows=True)")
        beside = {"sample_weight": data.weight, "exposure": data.exposure}
        groups["observed_data"] = {"x": (["row", "feature"], data.x)}
        groups["constant_data"] = {name: (["row"], a) for name, a in beside.items() if a is not None}
    return {name: group for name, group in groups.items() if group}


def _statistics(stats: Stats) -> dict[str, Any]:
    axes = ["component", "feature", "feature_bis"]
    named = {
        "count": stats.n,
        "exposure": stats.exposure,
        "mean": stats.mean,
        "sum_of_squares": stats.squares,
    }
    if stats.cross.size:
        below = np.tril(stats.cross, -1)
        named["scatter"] = below + below.mT + stats.squares[..., None] * np.eye(below.shape[-1])
    return {name: (axes[: array.ndim], array) for name, array in named.items()}


def _attributes(fit: Fit) -> dict[str, Any]:
    data, result = fit.data, fit.result
    run = {
        "method": fit.method,
        "seed": fit.seed,
        "options": fit.options,
        "seconds": fit.seconds,
        "objective": result.objective,
        "objective_error": result.objective_error,
        "log_likelihood": fit.log_likelihood,
        "occupied": fit.occupied,
    }
    rows = {
        "rows": data.n,
        "total_weight": data.total,
        "columns": data.d,
        "names": data.names,
        "vector": data.vector,
        "left_out": data.left_out,
        "mean_exposure": None if data.exposure is None else typical_exposure(data),
    }
    findings = [asdict(finding) for finding in fit.diagnostics]
    records = {"model": spec_to_dict(fit.model), "run": run, "data": rows, "findings": findings}
    written = {name: json.dumps(plain(record)) for name, record in records.items()}
    return {"ppmix_format": FORMAT, "ppmix_version": version("ppmix"), **written}


class WithoutRows(Data):
    """All that is known of rows that were not saved. Whatever reaches for them is told so."""

    def __init__(self, n: int, d: int, total: float, mean_exposure: float | None, **labels: Any) -> None:
        exposure = None if mean_exposure is None else np.array([mean_exposure])
        vars(self).update(labels, shape=(n, d), total=total, weight=None, exposure=exposure)

    @property
    def n(self) -> int:
        return vars(self)["shape"][0]

    @property
    def d(self) -> int:
        return vars(self)["shape"][1]

    @property
    def x(self) -> Any:
        raise ValueError(
            "this needs the rows that were fitted, which were not saved with the fit; "
            "predict and score new rows by passing them, or save the original fit again with rows=True"
        )

    def __repr__(self) -> str:
        return f"<{self.n:,} rows that were not saved>"


@dataclass(eq=False, repr=False)
class SavedFit(Fit):
    """Keeps the findings that it was saved with, since making them again takes the rows."""

    findings: list[Finding] = field(default_factory=list)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        if self.kind != "sampler":
            return Diagnostics(self.findings)
        divergences = int(np.sum(self.posterior.sample_stats.get("diverging", 0)))
        return Diagnostics(self.findings, *mixing.measure(self.posterior), divergences)


def load(path: Location) -> Fit:
    """The fit that `Fit.save` wrote to `path`. Nothing in the file is run."""
    name, content = repr(os.fspath(path)), _read(path)
    damaged = ValueError(f"{name} is damaged, or was changed after ppmix saved it; restore it, or fit again")
    sealed = content[-SEAL_SIZE:].startswith(SEAL)
    content, seal = (content[:-SEAL_SIZE], content[-32:]) if sealed else (content, b"")
    if sealed and hashlib.sha256(content).digest() != seal:  # checked first: HDF5 can hang on damage
        raise damaged
    try:
        written = (attributes := netcdf.attributes(content)).get("ppmix_format")
        if sealed and written == FORMAT:
            return _restore(attributes, netcdf.arrays(content))
    except (OSError, RuntimeError, LookupError, TypeError, ValueError) as error:
        raise damaged from error
    if not isinstance(written, int | np.integer):
        raise ValueError(
            f"{name} is not a fit that ppmix saved; for other draws, use ppmix.diagnose or compare"
        )
    if written > FORMAT:
        raise ValueError(
            f"{name} has the newer format {written}, and this ppmix reads up to {FORMAT}; upgrade ppmix"
        )
    raise damaged


def _read(path: Location) -> bytes:
    with Path(path).open("rb") as file:
        if (start := file.read(len(HDF5))) != HDF5:
            raise ValueError(
                f"{os.fspath(path)!r} is damaged, or not a fit that ppmix saved with Fit.save or --out"
            )
        return start + file.read()


def _restore(attributes: dict[str, Any], groups: dict[str, Arrays]) -> Fit:
    model, run, about, found = (json.loads(attributes[name]) for name in ("model", "run", "data", "findings"))
    model, data = spec_from_dict(model), _data(about, groups)
    findings = [Finding(each["code"], each["severity"], each["message"], each["remedy"]) for each in found]
    result = Result(
        params=_with_feature_axis(groups["estimate"], data),
        stats=_stats(groups["statistics"], family_of(model, data.d).cross)
        if "statistics" in groups
        else None,
        history=groups["history"]["objective"],
        history_seconds=groups["history"]["seconds"],
        objective=run["objective"],
        objective_error=run["objective_error"],
        findings=[finding for finding in findings if finding.severity == "problem"],
    )
    seconds = np.nan if run["seconds"] is None else run["seconds"]
    fit = SavedFit(model, run["method"], data, result, None, run["seed"], run["options"], seconds, findings)
    if "posterior" in groups:
        draws, order = _with_feature_axis(groups["posterior"], data), groups["relabelling"]["sampled_as"]
        fit.posterior = Posterior(model, data, draws, order.astype(np.int64), groups.get("sample_stats", {}))
        if result.stats is None:
            fit.sampled, fit.estimate, result.params = fit.posterior, fit.estimate, None
    fit.occupied = run["occupied"]
    fit.log_likelihood = -np.inf if run["log_likelihood"] is None else run["log_likelihood"]
    return fit


def _data(about: dict[str, Any], groups: dict[str, Arrays]) -> Data:
    labels = {
        "names": about["names"] and tuple(about["names"]),
        "vector": about["vector"],
        "left_out": about["left_out"],
    }
    if "observed_data" not in groups:
        return WithoutRows(
            about["rows"], about["columns"], about["total_weight"], about["mean_exposure"], **labels
        )
    beside = groups.get("constant_data", {})
    return Data(groups["observed_data"]["x"], beside.get("sample_weight"), beside.get("exposure"), **labels)


def _with_feature_axis(arrays: Arrays, data: Data) -> Arrays:
    return {name: a[..., None] if name == "rates" and data.vector else a for name, a in arrays.items()}


def _stats(named: Arrays, cross: int) -> Stats:
    below = np.tril(named["scatter"], -1) if cross else np.zeros((len(named["count"]), 0, 0))
    return Stats(named["count"], named["exposure"], named["mean"], named["sum_of_squares"], below)
