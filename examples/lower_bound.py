"""log p(x) = lower bound + KL, through EM's two steps.

For any distribution q of the labels, with the parameters fixed:

    bound = E_q[log p(x, labels)] + entropy of q        KL = KL(q || p(labels | x))

The E step sets q to p(labels | x), so the KL falls to 0 and log p(x) stays. The M step raises the bound with q fixed,
which opens the KL again, so log p(x) rises by more than the bound does.

Usage: python examples/lower_bound.py [PICTURE.png]
"""

import sys
from itertools import pairwise
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import special, stats

import ppmix
from ppmix.plots import colour

X = pd.read_csv(Path(__file__).parent / "data" / "insect_sprays.csv")["count"].to_numpy()
MODEL = ppmix.PoissonMixture(k=2)
START = {"weights": np.array([0.5, 0.5]), "rates": np.array([9.0, 9.3])}


def log_joint(params):
    """(N, K): log p(x[n], label[n] = k)."""
    return np.log(params["weights"]) + stats.poisson.logpmf(X[:, None], params["rates"])


def bound(q, params):
    return (q * log_joint(params) + special.entr(q)).sum()


def kl(q, params):
    return special.rel_entr(q, special.softmax(log_joint(params), axis=1)).sum()


def steps(count):
    """The fit after each M step. Its `predict_proba()` is the next E step's q, and its `objective` is log p(x)."""
    fits, params = [], START
    for _ in range(count):
        fits.append(ppmix.fit(MODEL, X, "em", init=params, max_iter=1, tol=0))
        params = fits[-1].params
    return fits


def half_steps(fits):
    """A row for each E step and each M step."""
    rows = []
    for before, after in pairwise(fits):
        q = before.predict_proba()
        for step, fit in {"E": before, "M": after}.items():
            rows.append((step, bound(q, fit.params), kl(q, fit.params), fit.objective))
    return pd.DataFrame(rows, columns=["step", "bound", "KL", "log p(x)"])


def main():
    figure, (ladder, line) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    fits = steps(4)
    table = half_steps(fits)
    floor = table["bound"].min() - 10
    ladder.bar(table.index, table["bound"] - floor, bottom=floor, color=colour(0), label="lower bound")
    ladder.bar(table.index, table["KL"], bottom=table["bound"], color=colour(1), label="KL")
    ladder.plot(table["log p(x)"], "k.-", label="log p(x)")
    ladder.set(xticks=table.index, xticklabels=table["step"], xlabel="after each step", ylabel="nats")
    ladder.set(title="E closes the gap; M lifts the bound", ylim=(floor, table["log p(x)"].max() + 10))
    ladder.legend(frameon=False)

    q, old, new = fits[0].predict_proba(), fits[0].params, fits[1].params
    distances = np.linspace(-0.5, 2.5, 100)
    path = [{name: old[name] + t * (new[name] - old[name]) for name in old} for t in distances]
    line.plot(distances, [bound(q, params) + kl(q, params) for params in path], "k", label="log p(x)")
    line.plot(distances, [bound(q, params) for params in path], color=colour(0), label="lower bound")
    line.set(title="One M step, along its own direction", xticks=[0, 1])
    line.set(xticklabels=["old parameters", "new parameters"], ylabel="nats")
    line.grid(axis="x")
    line.legend(frameon=False)
    return figure


if __name__ == "__main__":
    figure = main()
    figure.savefig(sys.argv[1]) if sys.argv[1:] else plt.show()
