"""Time to a converged ELBO: VB against ADVI, with compilation apart. The target is 100 times faster.

    python benchmarks/approximations.py [--seeds 5]

VB is timed as a user runs it: the default prior and the whole search from cold starts. ADVI is timed on its steps
alone, from a start near the best mode, until its own test of convergence passes. Figures are medians over seeds.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import ppmix

DATA = Path(__file__).parents[1] / "examples" / "data"


def cases():
    rng = np.random.default_rng(0)
    yield "Old Faithful", ppmix.GaussianMixture(2), pd.read_csv(DATA / "faithful.csv").to_numpy()
    yield "iris", ppmix.GaussianMixture(3), pd.read_csv(DATA / "iris.csv").select_dtypes("number").to_numpy()
    yield "110/140 counts", ppmix.PoissonMixture(2), rng.poisson(rng.choice([110, 140], 1000))


def measure(seeds):
    for name, model, x in cases():
        for method in ("vb", "advi", "fullrank_advi"):
            ppmix.fit(model, x, method, seed=seeds)  # compilation
            for seed in range(seeds):
                fit = ppmix.fit(model, x, method, seed=seed, cores=1)
                seconds = fit.seconds if method == "vb" else fit.result.history_seconds[-1]
                figures = {"ELBO": fit.objective, "converged": fit.converged, "ms": 1000 * seconds}
                yield {"data": name, "method": method, **figures, "compile s": fit.result.compile_seconds}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", type=int, default=5)
    runs = pd.DataFrame(measure(parser.parse_args().seeds)).groupby(["data", "method"], sort=False)
    table = runs.median().assign(converged=runs["converged"].all())
    table["times VB"] = table["ms"].div(table["ms"].xs("vb", level="method"), level="data")
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
