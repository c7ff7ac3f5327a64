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


def local_cluster(**options):
    """On the loopback address alone. Dask serves HTTP even with its dashboard off, so that gets any free port."""
    from distributed import LocalCluster

    serving = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    quiet = {"dashboard_address": None, "silence_logs": 60, "scheduler_kwargs": serving}
    return LocalCluster(host="127.0.0.1", n_workers=2, threads_per_worker=1, **quiet, **options)
