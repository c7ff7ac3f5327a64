"""Data that several test files share."""

from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parents[1]
DATA = ROOT / "examples" / "data"


def dataset(name):
    return pd.read_csv(DATA / f"{name}.csv")
