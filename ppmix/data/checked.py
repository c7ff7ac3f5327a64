"""Rows that have been checked against a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ppmix.data.frames import feature_columns
from ppmix.spec import Mixture, require_mixture

MAX_COLUMNS = 1000
MAX_COUNT = 1e11  # beyond it, rounding in x log(rate) - log(x!) passes a thousandth of a nat
MAX_MAGNITUDE = 1e60  # the variance of a variance must stay finite


@dataclass(frozen=True)
class Data:
    """Checked rows, with their weights and exposures."""

    x: Any  # (N, D) C-ordered float64; or, left where it is, a memory map or a Dask array
    weight: Any = None  # (N,)
    exposure: Any = None  # (N,)
    names: tuple[str, ...] | None = None  # a frame's column names
    vector: bool = False  # x came as (N,), so a Poisson mixture's rates are shown as (K,)
    left_out: dict[str, str] = field(default_factory=dict)  # column name: why it is not a feature

    @property
    def n(self) -> int:
        return self.x.shape[0]

    @property
    def d(self) -> int:
        return self.x.shape[1]

    @property
    def lazy(self) -> bool:
        return not isinstance(self.x, np.ndarray)

    @property
    def features(self) -> list[Any]:
        """The `feature` coordinate."""
        return list(self.names or range(self.d))

    @cached_property
    def total(self) -> float:
        """The number of rows that the weights stand for."""
        return float(self.n if self.weight is None else self.weight.sum())

    def column(self, index: int) -> str:
        return f"column {self.features[index]!r}"

    def take(self, rows: Any) -> "Data":
        """Some of the rows, in memory."""
        return self._with(lambda part: np.ascontiguousarray(part[rows], dtype=np.float64))

    def detached(self) -> "Data":
        """A copy that later changes to the caller's arrays cannot reach, unless it is too large to be worth it."""
        return (
            self if self.lazy or self.x.size > 2**22 else self._with(lambda part: np.array(part, np.float64))
        )

    def _with(self, change: Callable[[Any], np.ndarray]) -> "Data":
        x, weight, exposure = (None if a is None else change(a) for a in (self.x, self.weight, self.exposure))
        return replace(self, x=x, weight=weight, exposure=exposure)

    def in_memory(self, who: str) -> "Data":
        """All the rows as plain arrays, for a method that cannot work through them in chunks."""
        if self.lazy:
            raise TypeError(
                f"{who} needs all rows in memory, but x is a Dask collection; "
                "call x.compute() first, or use kmeans, em, vb or gibbs"
            )
        return self.take(slice(None))

    @property
    def uncountable_row(self) -> int | None:
        """The first row whose weight is not a number of repeats: a whole number that a float holds exactly."""
        rows = np.flatnonzero(0 if self.weight is None else (self.weight % 1 != 0) | (self.weight > 2**53))
        return int(rows[0]) if len(rows) else None

    def require_whole_weights(self, who: str) -> None:
        if (row := self.uncountable_row) is not None:
            raise ValueError(
                f"{who} gives each row a label, so it needs whole sample_weight up to 2^53, but row {row} has "
                f"{float(self.weight[row]):g}; round the weights, or use em, vb or nuts"
            )

    def repeated(self, who: str, most: int) -> "Data":
        """The rows in memory, each written out as often as its weight says."""
        data = self.in_memory(who)
        data.require_whole_weights(who)
        if data.total > most:
            raise ValueError(
                f"{who} visits rows one at a time and takes at most {most:,}, "
                f"got {data.total:,.0f}; use gibbs or vb"
            )
        if data.weight is None:
            return data
        return replace(data.take(np.repeat(np.arange(data.n), data.weight.astype(np.int64))), weight=None)


def as_data(
    model: Mixture,
    x: Any,
    sample_weight: Any = None,
    exposure: Any = None,
    like: Data | None = None,
) -> Data:
    """Check `x` for this model. New rows must have the columns of `like`, which a frame's are matched to by name."""
    require_mixture(model)
    data = x if isinstance(x, Data) else _rows(x, like.names if like else None)
    if data.n == 0 or data.d == 0:
        raise ValueError(f"x has no {'rows' if data.n == 0 else 'numeric columns'}")
    if data.d > MAX_COLUMNS:
        raise ValueError(
            f"x has {data.d:,} columns, past the limit of {MAX_COLUMNS:,}; are rows and columns swapped?"
        )
    if like is not None and data.d != like.d:
        hint = "; one row is written [[...]]" if data.vector else ""
        raise ValueError(f"x has {data.d} column(s), but the fit has {like.d}{hint}")
    model.check_columns(data.d)
    if sample_weight is not None:
        data = replace(data, weight=_per_row("sample_weight", sample_weight, data.n, zero_allowed=True))
        if data.total == 0:
            raise ValueError("sample_weight is zero for every row")
    if exposure is not None:
        data = replace(data, exposure=_per_row("exposure", exposure, data.n, zero_allowed=False))
    if data.exposure is not None and model.family != "poisson":
        raise ValueError("exposure is for counts; use a PoissonMixture, or leave it out")
    return _with_checked_values(data, counts=model.family == "poisson", now=like is None)


def _floats(name: str, values: Any) -> np.ndarray:
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    try:
        if np.asarray(values).dtype.kind in "cMm":
            raise TypeError(f"it holds {np.asarray(values).dtype}")
        return np.asarray(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a dense array of real numbers: {error}") from None


def _rows(x: Any, columns: Sequence[str] | None) -> Data:
    is_frame, lazy = hasattr(x, "columns") or hasattr(x, "to_frame"), hasattr(x, "__dask_graph__")
    if is_frame:
        values, names, left_out = feature_columns(x._meta if lazy else x, columns)
        values = _lazy_columns(x, names) if lazy else _floats("x", values)
        return Data(values, names=names, vector=not hasattr(x, "columns"), left_out=left_out)
    if lazy and np.isnan(x.shape).any():
        x = x.copy().compute_chunk_sizes()
    stays = lazy or isinstance(x, np.memmap)
    if stays and x.dtype.kind not in "biuf":
        raise TypeError(f"x must be an array of real numbers, got {x.dtype}")
    values = x if stays else _floats("x", x)
    if values.ndim not in (1, 2):
        raise ValueError(f"x must be a vector or a matrix of rows, got shape {values.shape}")
    return Data(values[:, None] if values.ndim == 1 else values, vector=values.ndim == 1)


def _lazy_columns(frame: Any, names: Sequence[str]) -> Any:
    frame = frame if hasattr(frame, "columns") else frame.to_frame()
    labels = dict(zip(map(str, frame.columns), frame.columns, strict=True))
    return (
        frame[[labels.get(name, frame.columns[0]) for name in names]]
        .astype("float64")
        .to_dask_array(lengths=True)
    )


def _per_row(name: str, values: Any, n: int, zero_allowed: bool) -> np.ndarray:
    array = _floats(name, values)
    if array.ndim == 0:
        array = np.full(n, array)
    if array.shape != (n,):
        raise ValueError(f"{name} must have one value for each of the {n:,} rows, got shape {array.shape}")
    good = (array >= 0 if zero_allowed else array > 0) & (array < MAX_MAGNITUDE)
    if not good.all():
        row = int(good.argmin())
        kind = "zero or more" if zero_allowed else "positive"
        raise ValueError(f"{name} must be finite and {kind}, but row {row} has {array[row]:g}")
    return array


def _with_checked_values(data: Data, counts: bool, now: bool) -> Data:
    """Unless it is wanted `now`, a Dask array's check waits in its graph."""
    columns = [data.column(index) for index in range(data.d)]
    if not data.lazy:
        step = 1 + 2**16 // data.d
        for start in range(0, data.n, step):
            _check_block(data.x[start : start + step], start, columns, counts)
        return data

    def check(block: np.ndarray, block_info: Any) -> np.ndarray:
        _check_block(block, block_info[0]["array-location"][0][0], columns, counts)
        return block

    checked = data.x.rechunk({1: -1}).map_blocks(check, meta=data.x._meta)
    if now:
        checked.sum().compute()
    return data if now else replace(data, x=checked)


def _check_block(x: np.ndarray, start: int, columns: list[str], counts: bool) -> None:
    x = np.asarray(x, np.float64)
    low, high = (0, MAX_COUNT) if counts else (-MAX_MAGNITUDE, MAX_MAGNITUDE)
    if not x.size or (low <= x.min() and x.max() <= high and not (counts and (x != np.floor(x)).any())):
        return
    good = (low <= x) & (x <= high) & ((x == np.floor(x)) | (not counts))
    row, column = divmod(int(good.argmin()), len(columns))
    value = x[row, column]
    if not np.isfinite(value):
        reason = f"is {'empty (NaN)' if np.isnan(value) else 'infinite'}; drop the row or fill the cell"
    elif abs(value) > high:
        remedy = "model such counts as Gaussian" if counts else "change its units"
        reason = f"is {value:g}, past the limit of {high:g}; {remedy}"
    else:
        reason = f"is {value:.15g}, not a count (0, 1, 2, ...); for measurements use the Gaussian family"
    raise ValueError(f"row {start + row}, {columns[column]} {reason}")
