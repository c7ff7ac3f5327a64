"""How often a default EM fit ends below the best optimum known, on simulated data that are often not Gaussian.

python benchmarks/search.py [--sets 400] [--seed 0]
"""

import argparse
import warnings

import numpy as np
from sklearn import mixture

import ppmix

KINDS = ("round", "unequal", "thin", "parallel", "heavy-tailed", "skewed", "noisy")


def simulate(kind: str, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """Rows from 2 to 6 groups, and a K that is wrong by one in a third of the sets."""
    n, d, groups = rng.choice([150, 400, 1000, 2000]), rng.choice([1, 2, 3, 5, 8]), rng.integers(2, 7)
    labels = rng.choice(groups, n, p=rng.dirichlet(np.full(groups, 5.0)))
    x = rng.standard_t(4, (n, d)) if kind == "heavy-tailed" else rng.normal(size=(n, d))
    x = 1.7 * np.exp(x / 2) if kind == "skewed" else x
    centres = rng.normal(size=(groups, d)) * rng.choice([6, 12, 24]) / np.sqrt(2 * d)
    stretches = np.linalg.qr(rng.normal(size=(groups, d, d)))[0] * np.exp(rng.normal(size=(groups, d, 1)))
    for group in range(groups):
        shapes = {
            "unequal": np.exp(rng.normal()) * np.eye(d),
            "thin": stretches[group],
            "parallel": stretches[0],
        }
        x[labels == group] = x[labels == group] @ shapes.get(kind, np.eye(d)) + centres[group]
    if kind == "noisy":
        x[: n // 30] = rng.uniform(x.min(axis=0), x.max(axis=0), (n // 30, d))
    return x, max(2, int(groups + rng.choice([-1, 0, 0, 0, 0, 1])))


def heights(x: np.ndarray, k: int, seed: int) -> dict[str, float]:
    found = {
        name: ppmix.fit(ppmix.GaussianMixture(k), x, "em", seed=seed, **options).objective
        for name, options in (("ppmix", {}), ("ppmix, `n_init=40`", {"n_init": 40}))
    }
    theirs = mixture.GaussianMixture(k, tol=1e-5, max_iter=300, random_state=seed).fit(x)
    return found | {"scikit-learn, one start, `tol=1e-5`": theirs.score(x) * len(x)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(arguments.seed)
    found = [heights(*simulate(KINDS[number % len(KINDS)], rng), number) for number in range(arguments.sets)]
    print("| Fit | Over 1 nat below | Over 10 nats below |\n|---|---|---|")
    for name in found[0]:
        gaps = np.array([max(each.values()) - each[name] for each in found])
        print(f"| {name} | {(gaps > 1).mean():.0%} | {(gaps > 10).mean():.0%} |")


main()
