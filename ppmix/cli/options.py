"""The options that several commands share, in groups."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from ppmix.data.files import Table, read_table
from ppmix.data.sheets import Layout
from ppmix.spec import FAMILIES, MAX_COMPONENTS, Mixture


def option(panel: str, help: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=help, rich_help_panel=panel, show_default=False, **settings)


def with_groups(command: Callable[..., int]) -> Callable[..., int]:
    """Show Typer the fields of each dataclass parameter, and hand the command the dataclass."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}

    @wraps(command)
    def call(**given: Any) -> int:
        made = {name: kind(*(given.pop(f.name) for f in fields(kind))) for name, kind in groups.items()}
        return command(**given, **made)

    spread = [p for name, p in own.items() if name not in groups]
    spread += [p for kind in groups.values() for p in inspect.signature(kind).parameters.values()]
    call.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in spread])  # type: ignore[attr-defined]
    call.__annotations__ = {p.name: p.annotation for p in spread}
    return call


def split(values: list[str] | None) -> list[str]:
    """An option that may be repeated, or hold a comma-separated list."""
    return [word.strip() for value in values or () for word in value.split(",") if word.strip()]


def counts(text: str) -> list[int]:
    """The numbers in "3", "1-8" or "2,4,6-8"."""
    found: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part.strip())
        low, high = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= low <= high <= MAX_COMPONENTS:
            raise ValueError(f"-k takes numbers from 1 to {MAX_COMPONENTS:,}, such as 3 or 1-8; got {text!r}")
        found += range(low, high + 1)
    return found


_READING = "Reading the file"


@dataclass(frozen=True)
class Reading:
    exposure: Annotated[
        str | None, option(_READING, "The column of exposures, for counts.", metavar="COLUMN")
    ] = None
    drop_incomplete: Annotated[
        bool, option(_READING, "Leave out rows with empty cells.", "--drop-incomplete")
    ] = False
    missing: Annotated[
        list[str] | None, option(_READING, "Another word for empty, such as -999.", metavar="WORD")
    ] = None
    separator: Annotated[
        str | None, option(_READING, "The mark between cells, or 'tab'.", metavar="MARK")
    ] = None
    decimal: Annotated[Literal[".", ","] | None, option(_READING, "The decimal mark.")] = None
    thousands: Annotated[str | None, option(_READING, "The mark between thousands.", metavar="MARK")] = None
    header: Annotated[bool | None, option(_READING, "Whether the first row holds names.")] = None
    skip: Annotated[int, option(_READING, "Rows to pass over at the top.", min=0, metavar="N")] = 0
    skip_last: Annotated[
        int | None, option(_READING, "Rows to pass over at the end.", min=0, metavar="N")
    ] = None
    sheet: Annotated[str | None, option(_READING, "A workbook's sheet; by default the first.")] = None
    encoding: Annotated[str, option(_READING, "Of a text file; by default utf-8.")] = "utf-8"

    def read(self, path: Path, **choice: Any) -> Table:
        separator = "\t" if self.separator in ("tab", r"\t") else self.separator
        for name, mark in (("separator", separator), ("thousands", self.thousands)):
            if mark is not None and (len(mark) != 1 or mark.isalnum() or mark in '"\r\n'):
                raise ValueError(f"--{name} must be one mark, such as ',' or ' '; got {mark!r}")
        if self.decimal and self.decimal == self.thousands:
            raise ValueError("--decimal and --thousands must differ")
        chosen: Any = {f.name: getattr(self, f.name) for f in fields(Layout)}
        layout = Layout(**chosen | {"separator": separator, "missing": tuple(self.missing or ())})
        try:
            return read_table(
                path, layout, exposure=self.exposure, drop_incomplete=self.drop_incomplete, **choice
            )
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None


_MODEL = "The model"


@dataclass(frozen=True)
class Modelling:
    family: Annotated[Literal["gaussian", "poisson"], option(_MODEL, "By default gaussian.")] = "gaussian"
    columns: Annotated[
        list[str] | None, option(_MODEL, "The features; by default all numeric columns.", metavar="A,B")
    ] = None
    weight: Annotated[str | None, option(_MODEL, "The column of sample weights.", metavar="COLUMN")] = None
    covariance: Annotated[
        list[str] | None,
        option(_MODEL, "full (default), diag, spherical or tied. To select: a list, or all.", metavar="NAME"),
    ] = None
    alpha: Annotated[float, option(_MODEL, "The concentration of the weights' prior; by default 1.")] = 1.0

    def model(self, k: int, dirichlet_process: bool = False) -> Mixture:
        extra = {"weights": "dirichlet_process"} if dirichlet_process else {}
        if structures := split(self.covariance):
            if self.family != "gaussian":
                raise ValueError("--covariance is for the Gaussian family; leave it out for counts")
            if len(structures) > 1 or structures == ["all"]:
                raise ValueError("--covariance takes one structure here; `ppmix select` compares several")
            extra["covariance"] = structures[0]
        return FAMILIES[self.family](k, self.alpha, **extra)


_RUN = "The run"


@dataclass(frozen=True)
class Sampling:
    chains: Annotated[int | None, option(_RUN, "A sampler's chains; by default 4.")] = None
    draws: Annotated[int | None, option(_RUN, "Draws in each chain; by default enough.")] = None
    tune: Annotated[int | None, option(_RUN, "Draws to discard first.")] = None
    cores: Annotated[int | None, option(_RUN, "Threads, which never change the result.")] = None


@dataclass(frozen=True)
class Climbing:
    n_init: Annotated[int | None, option(_RUN, "Starts of kmeans, em or vb.")] = None
    max_iter: Annotated[int | None, option(_RUN, "The most passes or steps.")] = None
    tol: Annotated[float | None, option(_RUN, "The change that counts as settled.")] = None


def given(*groups: Any) -> dict[str, Any]:
    return {name: value for group in groups for name, value in vars(group).items() if value is not None}


Seed = Annotated[int | None, option(_RUN, "Fixes the result.", min=0, metavar="N")]
Method = Annotated[
    str | None,
    option(_RUN, "kmeans, em, vb, gibbs (default), collapsed, nuts, nuts_latent, advi or fullrank_advi."),
]
Sticks = Annotated[
    bool, option(_MODEL, "Dirichlet-process weights, truncated at -k (20).", "--dirichlet-process")
]
