"""Data frames as a report's tables."""

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from ppmix import text
from ppmix.report.page import Table

if TYPE_CHECKING:
    import pandas as pd

HEADINGS = {
    "eti89_lb": "5.5%",
    "eti89_ub": "94.5%",
    "ess_bulk": "bulk ESS",
    "ess_tail": "tail ESS",
    "mcse_mean": "MCSE",
    "r_hat": "R-hat",
    "bic": "BIC",
    "icl": "ICL",
    "elbo": "ELBO",
    "loo": "LOO",
}
# Decimal places, by how a column's name begins or ends.
DECIMALS = {
    "ess": 0,
    "occupied": 0,
    "calls": 0,
    "rows": 0,
    "r_hat": 3,
    "seconds": 3,
    "ratio": 2,
    "in_sd": 2,
    "z": 1,
}
DECIMALS |= dict.fromkeys(("bic", "icl", "elbo", "evidence", "loo"), 2)
ESTIMATES = ("estimate", "mean", "eti89_lb", "eti89_ub")


def _cell(name: str, value: Any, sd: float) -> str:
    """An estimate has as many digits as it takes to show its sd."""
    import pandas as pd

    if pd.isna(value):
        return "-"
    if not isinstance(value, Real) or isinstance(value, int):
        return str(value)
    for part, places in DECIMALS.items():
        if name.startswith(part) or name.endswith(part):
            return f"{value:.{places}f}"
    number = float(value)
    return (
        text.number(number, sd if sd > 0 else 1e-4 * abs(number))
        if name in ESTIMATES
        else f"{number:#.3g}".rstrip(".")
    )


def table_of(title: str, frame: "pd.DataFrame", caption: str = "", folded: bool = False) -> Table:
    """The frame's index names the rows."""
    rows = [
        [*map(str, key if isinstance(key, tuple) else [key])]
        + [_cell(str(name), value, row.get("sd", np.nan)) for name, value in row.items()]
        for key, row in zip(frame.index, frame.to_dict("records"), strict=True)
    ]
    names = [str(name or "") for name in (*frame.index.names, *frame.columns)]
    header = [" ".join(HEADINGS.get(name, name).split("_")).replace("r hat", "R-hat") for name in names]
    return Table(title, header, rows, frame.index.nlevels, caption, folded)
