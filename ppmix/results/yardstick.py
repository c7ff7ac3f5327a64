"""Put two sets of draws on one scale, on which heavy tails cannot upset a Monte Carlo error."""

from typing import NamedTuple

import numpy as np

CLIP = 4.0  # sds


class Yardstick(NamedTuple):
    """The median of each of P quantities, and its sd as read from the middle 68% of the draws."""

    centre: np.ndarray
    sd: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Yardstick":
        """From (P, chain, draw) values."""
        low, centre, high = np.quantile(values, [0.16, 0.5, 0.84], axis=(1, 2))
        sd = np.where(high > low, (high - low) / 2, values.std(axis=(1, 2)))
        return cls(centre, np.maximum(sd, 1e-300))

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Their mean shows a shift, and the mean of their absolute values a change of spread."""
        return ((values - self.centre[:, None, None]) / self.sd[:, None, None]).clip(-CLIP, CLIP)

    def shift(self, values: np.ndarray, row: int) -> float:
        """How many sds the median of one quantity lies above the centre."""
        return float((np.median(values[row]) - self.centre[row]) / self.sd[row])
