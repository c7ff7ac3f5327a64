"""How often each way finds the true K of simulated mixtures, and at what cost in CPU time.

    python benchmarks/selection.py [--sets 128] [--seed 0] [--misses]

K runs from 1 to 8 in both families, with unequal weights and some overlap. scikit-learn has no Poisson mixture, so it
gets counts as 2 sqrt(x + uniform noise), which is near Gaussian and has no ties for a component to collapse on.
A fit's K is its number of components with 1% of the weight.
"""

import argparse
import time
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from threadpoolctl import threadpool_limits

import ppmix

MANY, TRIED, LEAST_WEIGHT = 20, range(1, 11), 0.01


def centres(k, d, apart, rng):
    """Each new centre lies `apart` from an earlier one, and no nearer to any."""
    placed = np.zeros((1, d))
    while len(placed) < k:
        step = rng.normal(size=d)
        new = rng.choice(placed) + apart * rng.uniform(1, 1.3) * step / np.linalg.norm(step)
        if np.linalg.norm(placed - new, axis=1).min() >= apart:
            placed = np.vstack([placed, new])
    return placed


def simulate(number, seed):
    """A model with the true K, and its rows. Neighbours are 3.5 to 6 typical sds apart."""
    rng = np.random.default_rng([seed, number])
    k, counts, n = 1 + number % 8, number // 8 % 2, rng.choice([300, 1000, 3000])
    d = rng.choice([1, 2, 3] if counts else [1, 2, 3, 5])
    labels = rng.choice(k, n, p=0.3 / k + 0.7 * rng.dirichlet(np.full(k, 2.0)))
    places = centres(k, d, rng.uniform(3.5, 6), rng)
    if counts:
        return ppmix.PoissonMixture(k), rng.poisson(((places - places.min(axis=0) + 3) / 2)[labels] ** 2)
    roots = np.linalg.qr(rng.normal(size=(k, d, d)))[0] * rng.uniform(0.6, 1.4, (k, 1, d))
    return ppmix.GaussianMixture(k), places[labels] + np.einsum(
        "nij,nj->ni", roots[labels], rng.normal(size=(n, d))
    )


def used(weights):
    return int((weights >= LEAST_WEIGHT).sum())


def from_many(method, options=None, **spec):
    def way(model, x):
        fit = ppmix.fit(replace(model, k=MANY, **spec), x, method, seed=0, cores=1, **options or {})
        return used(fit.params["weights"])

    return way


def selecting(**options):
    return lambda model, x: ppmix.select(model, x, TRIED, seed=0, **options).k


def as_gaussian(model, x):
    return 2 * np.sqrt(x + np.random.default_rng(1).random(x.shape)) if model.family == "poisson" else x


def bic_sweep(model, x):
    x = as_gaussian(model, x)
    return min(TRIED, key=lambda k: GaussianMixture(k, random_state=0).fit(x).bic(x))


def bayesian(model, x):
    fit = BayesianGaussianMixture(n_components=MANY, max_iter=1000, random_state=0).fit(as_gaussian(model, x))
    return used(fit.weights_)


WAYS = {
    "pruned EM": from_many("em", {"prune": True}),
    "VB, alpha=0.01": from_many("vb", alpha=0.01),
    "Dirichlet process, VB": from_many("vb", weights="dirichlet_process"),
    "Dirichlet process, Gibbs": from_many("gibbs", {"draws": 250}, weights="dirichlet_process"),
    "select": selecting(),
    "select, no evidence": selecting(evidence=False),
    "scikit-learn BIC sweep": bic_sweep,
    "BayesianGaussianMixture": bayesian,
}


def measure(numbers, seed, ways):
    for number in numbers:
        model, x = simulate(number, seed)
        for way in ways:
            began = time.process_time()
            found = WAYS[way](model, x)
            facts = {"set": number, "family": model.family, "n": len(x), "d": x.shape[1], "k": model.k}
            yield facts | {"way": way, "found": found, "seconds": time.process_time() - began}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--sets", type=int, default=128)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS), metavar="WAY")
    parser.add_argument("--misses", action="store_true", help="list each set that a way got wrong")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")
    with threadpool_limits(1):
        list(measure([2, 10], args.seed, args.ways))  # compilation
        runs = pd.DataFrame(measure(range(args.sets), args.seed, args.ways))
    runs = runs.assign(
        sets=1, right=runs.found == runs.k, too_few=runs.found < runs.k, too_many=runs.found > runs.k
    )
    totals = runs.groupby(["family", "way"], sort=False)[
        ["sets", "right", "too_few", "too_many", "seconds"]
    ].sum()
    print(totals.round(2).to_string())
    if args.misses:
        wide = runs.pivot(index=["set", "family", "n", "d", "k"], columns="way", values="found")
        print(wide[runs.groupby("set").right.all().eq(False).to_numpy()].to_string())


if __name__ == "__main__":
    main()
