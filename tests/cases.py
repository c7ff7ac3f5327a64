"""Data that several test files share."""

from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[1]
DATA = ROOT / "examples" / "data"


def dataset(name):
    return pd.read_csv(DATA / f"{name}.csv")


def blobs(n, d, k, spread=4.0, seed=0):
    """Rows from k Gaussians of unit variance, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(k, size=n)
    return spread * rng.normal(size=(k, d))[labels] + rng.normal(size=(n, d)), labels
