"""R-hat, effective sample sizes and Monte Carlo errors (Vehtari, Gelman, Simpson, Carpenter and Buerkner, 2021).

The figures are ArviZ's, and a test holds them to it. ArviZ takes one quantity at a time, which lasts longer than the
sampling did; here every function takes (P, chain, draw) values at once.
"""

from collections.abc import Callable
from functools import lru_cache, wraps

import numpy as np

GOOD_RHAT, GOOD_ESS = 1.01, 400
BATCH_NUMBERS = 2**15  # few enough to stay in the cache

type Measure = Callable[[np.ndarray], np.ndarray]


def _in_batches(measure: Measure) -> Measure:
    """Chains under four draws long, and values that are not finite, give NaN."""

    @wraps(measure)
    def each(values: np.ndarray) -> np.ndarray:
        p, chains, draws = values.shape
        out, step = np.full(p, np.nan), 1 + BATCH_NUMBERS // (chains * draws)
        usable = np.flatnonzero(np.isfinite(values).all(axis=(1, 2)) & (draws >= 4))
        with np.errstate(all="ignore"):
            for at in range(0, len(usable), step):
                out[usable[at : at + step]] = measure(values[usable[at : at + step]].astype(np.float64))
        return out

    return each


def _split(values: np.ndarray) -> np.ndarray:
    """Each half of a chain as a chain of its own, so that a drift shows."""
    half = values.shape[-1] // 2
    return np.concatenate([values[..., :half], values[..., -half:]], axis=1)


@lru_cache(maxsize=4)
def _normal_quantiles(size: int) -> np.ndarray:
    """For the ranks 1, 1.5, 2, ..., size."""
    from scipy.special import ndtri

    return ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))


def _normal_scores(values: np.ndarray) -> np.ndarray:
    """The normal quantile of each value's rank over all chains. Equal values share their mean rank."""
    flat = values.reshape(len(values), -1)
    scores, quantiles = np.empty(flat.shape), _normal_quantiles(flat.shape[1])
    for row, order, out in zip(flat, flat.argsort(), scores, strict=True):
        ascending = row[order]
        if (ascending[1:] == ascending[:-1]).any():
            first, after = (ascending.searchsorted(ascending, side) for side in ("left", "right"))
            out[order] = quantiles[first + after - 1]
        else:
            out[order] = quantiles[::2]
    return scores.reshape(values.shape)


def _variance_ratio(values: np.ndarray) -> np.ndarray:
    """The variance over all chains, over that within one."""
    between, within = values.mean(axis=-1).var(axis=-1, ddof=1), values.var(axis=-1, ddof=1).mean(axis=-1)
    return between / within + 1 - 1 / values.shape[-1]


def _ess(values: np.ndarray) -> np.ndarray:
    """Geyer's rule: sum autocorrelations in pairs while those stay positive, none for more than the last."""
    p, chains, draws = values.shape
    means, size = values.mean(axis=-1, keepdims=True), 1 << (2 * draws - 1).bit_length()
    spectra = np.fft.rfft(values - means, size)
    power = (spectra.real**2 + spectra.imag**2).mean(axis=1)
    covariances = np.fft.irfft(power, size)[:, : 2 * max((draws - 1) // 2, 1)] / draws
    within, overall = covariances[:, :1] * draws / (draws - 1), covariances[:, :1] + means.var(axis=1, ddof=1)
    correlations = 1 - (within - covariances) / overall
    correlations[:, 0] = 1
    pairs = correlations[:, ::2] + correlations[:, 1::2]
    count = np.logical_and.accumulate(pairs[:, :-1] > 0, axis=1).sum(axis=1)
    summed = np.minimum.accumulate(pairs, axis=1).sum(
        axis=1, where=np.arange(pairs.shape[1]) < count[:, None]
    )
    after, turned = correlations[np.arange(p), 2 * count], pairs[np.arange(p), count] < 0
    time = 2 * summed - 1 + np.where(turned, after.clip(0), after)
    return chains * draws / np.where(varies(values), np.maximum(time, 1 / np.log10(chains * draws)), 1)


@_in_batches
def r_hat(values: np.ndarray) -> np.ndarray:
    """Of the ranks, or of the ranks of the distance from the median if that is worse. One chain counts as two."""
    p, chains, draws = values.shape
    if draws < 8:
        return np.full(p, np.nan)
    halves = _split(values if chains > 1 else values[..., : draws // 2 * 2].reshape(p, 2, -1))
    folded = abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
    return np.sqrt(np.fmax(*(_variance_ratio(_normal_scores(each)) for each in (halves, folded))))


@_in_batches
def ess_bulk(values: np.ndarray) -> np.ndarray:
    return _ess(_normal_scores(_split(values)))


@_in_batches
def ess_tail(values: np.ndarray) -> np.ndarray:
    """The lesser of those for the 5% and the 95% point."""
    ascending = np.sort(values.reshape(len(values), -1))
    points = (ascending[:, int(share * (ascending.shape[1] - 1)), None, None] for share in (0.05, 0.95))
    return np.minimum(*(_ess(_split(1.0 * (values <= point))) for point in points))


@_in_batches
def ess_mean(values: np.ndarray) -> np.ndarray:
    centred = values - values[:, :1, :1]  # and scaled, so that no square overflows or vanishes
    return _ess(_split(centred / np.maximum(abs(centred).max(axis=(1, 2), keepdims=True), 1e-300)))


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
    """Draws so far past the mark that their exact figures are not worth finding.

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
