"""R-hat, effective sample sizes and Monte Carlo errors, from ArviZ."""

import warnings
from typing import Any

import numpy as np

GOOD_RHAT, GOOD_ESS = 1.01, 400


def _measure(name: str, values: np.ndarray, **options: Any) -> np.ndarray:
    from arviz_stats.base import array_stats

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        # A constant or a very short chain gives NaN, which is reported as such.
        warnings.simplefilter("ignore")
        return np.asarray(getattr(array_stats, name)(standardised(values), **options), dtype=np.float64)


def standardised(values: np.ndarray) -> np.ndarray:
    """ArviZ takes a range below 1e-15 for a constant, whatever the units."""
    centred = values - values[..., :1, :1]
    return centred / np.maximum(np.abs(centred).max(axis=(-1, -2), keepdims=True), 1e-300)


def r_hat(values: np.ndarray) -> np.ndarray:
    """For (P, chain, draw) values, as are all below. A single chain is compared with itself, in halves."""
    p, chains, draws = values.shape
    return (
        _measure("rhat", values if chains > 1 else values[..., : draws // 2 * 2].reshape(p, 2, draws // 2))
        if draws > 7
        else np.full(p, np.nan)
    )


def ess_bulk(values: np.ndarray) -> np.ndarray:
    return _measure("ess", values, method="bulk")


def ess_tail(values: np.ndarray) -> np.ndarray:
    return _measure("ess", values, method="tail", prob=(0.05, 0.95))


def ess_mean(values: np.ndarray) -> np.ndarray:
    return _measure("ess", values, method="mean")


def mcse(values: np.ndarray) -> np.ndarray:
    """The Monte Carlo error of the mean."""
    return values.std(axis=(1, 2)) / np.sqrt(ess_mean(values))


def varies(values: np.ndarray) -> np.ndarray:
    return (values != values[:, :1, :1]).any(axis=(1, 2))


def good_enough(values: np.ndarray) -> bool:
    """R-hat under 1.01, and bulk and tail ESS over 400, for everything that varies."""
    values = values[varies(values)]
    doubtful = values[~_nearly_independent(values)]
    return all(
        r_hat(some)[0] < GOOD_RHAT and min(ess_bulk(some)[0], ess_tail(some)[0]) > GOOD_ESS
        for some in doubtful[:, None]
    )


def _nearly_independent(values: np.ndarray) -> np.ndarray:
    """Draws so far past the mark that ArviZ, which can take longer than the sampling did, need not be asked.

    Each quantity becomes three indicators: above its 5%, 50% and 95% points. The variance of their means over 50
    successive draws shows the autocorrelation time, and over half chains R-hat.
    """
    p, chains, draws = values.shape
    if p == 0 or chains * draws < 10 * GOOD_ESS or draws < 500:
        return np.zeros(p, dtype=bool)
    some = np.sort(values[..., ::8].reshape(p, -1))
    points = some[:, (some.shape[1] * np.array([0.05, 0.5, 0.95])).astype(int)]
    above = values[:, None, :, : draws // 100 * 100] > points[:, :, None, None]
    batches = above.reshape(p, 3, 2 * chains, -1, 50).sum(axis=-1, dtype=np.uint8) / 50
    share = batches.mean(axis=(2, 3))
    spread = share * (1 - share)
    slow, apart = 50 * batches.var(axis=(2, 3)), batches.mean(axis=-1).var(axis=2)
    return ((spread > 0.02) & (slow < 4 * spread) & (apart < 0.007 * spread)).all(axis=1)
