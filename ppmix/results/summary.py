"""The table of a fit's parameters."""

import re
from typing import TYPE_CHECKING

import numpy as np

from ppmix import text
from ppmix.results.clusters import in_use
from ppmix.results.layout import scalars
from ppmix.spec import Arrays

if TYPE_CHECKING:
    from ppmix.results.fit import Fit

MOST_LINES = 60


def describe(values: np.ndarray) -> Arrays:
    """Of (P, chain, draw) values: the mean, sd and 89% equal-tailed interval, under ArviZ's names."""
    flat = values.reshape(len(values), -1)
    low, high = np.quantile(flat, [0.055, 0.945], axis=1)
    with np.errstate(over="ignore", invalid="ignore"):
        return {"mean": flat.mean(axis=1), "sd": flat.std(axis=1), "eti89_lb": low, "eti89_ub": high}


def columns(fit: "Fit") -> tuple[list[str], Arrays]:
    names, _, estimates = scalars(fit.estimate, fit.model, fit.data)
    if fit.kind == "point":
        return names, {"estimate": estimates}
    table = describe(fit.posterior.scalars.values) | {"mean": estimates}
    if fit.kind == "sampler":
        measured = fit.diagnostics.measures
        table |= {
            name: measured[name][: len(names)] for name in ("ess_bulk", "ess_tail", "r_hat", "mcse_mean")
        }
    return names, table


def short(name: str) -> str:
    """ "var[0, a]" for "covariances[0, a, a]", and "cov[0, a, b]": a terminal is narrow."""
    return re.sub(r"^covariances(\[\d+)(, .*)\2\]$", r"var\1\2]", name).replace("covariances[", "cov[", 1)


def cells(table: Arrays, row: int) -> list[str]:
    """One row's numbers, with enough digits to show its spread."""
    sd = table["sd"][row] if "sd" in table else 1e-4 * abs(table["estimate"][row])
    special = {"ess_bulk": "{:.0f}".format, "r_hat": "{:.3f}".format, "sd": "{:#.3g}".format}
    return [
        special[name](values[row])
        if name in special and np.isfinite(values[row])
        else text.number(values[row], sd)
        for name, values in table.items()
    ]


def as_text(fit: "Fit") -> str:
    """Components that are empty in most draws are left out, and so are covariances if the table is long."""
    names, table = columns(fit)
    table = {name: values for name, values in table.items() if name not in ("ess_tail", "mcse_mean")}
    component = scalars(fit.estimate, fit.model, fit.data).component
    rows = np.flatnonzero(np.isin(component, in_use(fit))).tolist()
    if len(rows) > MOST_LINES:
        rows = [row for row in rows if not names[row].startswith("covariances")][:MOST_LINES]
    header = [{"eti89_lb": "5.5%", "eti89_ub": "94.5%", "ess_bulk": "ess"}.get(name, name) for name in table]
    shown = text.table(["", *header], [[short(names[row]), *cells(table, row)] for row in rows])
    return shown + (
        f"\n({len(names) - len(rows)} more rows are in the full summary)" if len(rows) < len(names) else ""
    )
