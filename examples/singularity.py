"""The likelihood's singularity, its repair by a restart, its absence under a prior; K-means as EM's limit.

Usage: python examples/singularity.py [PICTURE.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import ppmix
from ppmix.plots import colour

RNG = np.random.default_rng(0)
X = np.sort(np.concatenate([RNG.normal(-2, 1, 30), RNG.normal(2, 1, 30)]))
PRIOR = ppmix.NormalWishart(mean=0.0, beta=0.1, dof=3.0, scale=1 / 3)
MODEL = ppmix.GaussianMixture(k=2, prior=PRIOR)
# One component covers everything, and the other sits on the last row.
TRAP = {"weights": [0.98, 0.02], "means": [X.mean(), X[-1]], "covariances": [X.var(), 0.05**2]}


def density(params, x):
    means, variances = np.ravel(params["means"]), np.ravel(params["covariances"])
    return stats.norm.pdf(x[:, None], means, np.sqrt(variances)) @ params["weights"]


def squeezed(sds):
    """As the second component narrows on to its row: the log-likelihood, and that plus its log prior."""
    likelihood = [np.log(density(TRAP | {"covariances": [X.var(), sd**2]}, X)).sum() for sd in sds]
    prior = stats.gamma.logpdf(sds**-2, PRIOR.dof / 2, scale=2 * PRIOR.scale)
    prior += stats.norm.logpdf(X[-1], PRIOR.mean, sds / np.sqrt(PRIOR.beta))
    return np.array(likelihood), likelihood + prior


def from_the_trap(method):
    return ppmix.fit(MODEL, X, method, init=TRAP, seed=0)


def distance_from_kmeans(variance):
    """Run EM on the means alone, with equal weights and this variance, and see how far it ends from K-means."""
    means = start = np.array([[-1.0], [1.0]])
    for _ in range(20):
        init = {"means": means, "covariances": [variance, variance]}
        means = ppmix.fit(MODEL, X, "em", init=init, max_iter=1, tol=0).params["means"]
    return np.abs(means - ppmix.fit(MODEL, X, "kmeans", init=start).params["means"]).max()


def main():
    figure, ((unbounded, bounded), (repair, limit)) = plt.subplots(2, 2, figsize=(9, 6), layout="constrained")
    sds = np.geomspace(1, 1e-12, 100)
    unbounded.semilogx(sds, squeezed(sds)[0], "k")
    unbounded.set(title="The likelihood has no maximum", xlabel="sd of the narrow component")
    unbounded.set(ylabel="log-likelihood", xlim=(1, 1e-12))
    sds = np.geomspace(30, 0.3, 100)
    bounded.semilogx(sds, squeezed(sds)[1], "k")
    bounded.set(title="Under a prior it has one", xlabel="sd of the narrow component")
    bounded.set(ylabel="log-likelihood + log prior", xlim=(30, 0.3))

    grid = np.linspace(-6, 6, 1000)
    repair.plot(X, np.zeros_like(X), "k|")
    repair.plot(grid, density(TRAP, grid), color="grey", label="the start")
    labels = {"em": "em, after its restart", "vb": "vb, which needs none"}
    for k, (method, label) in enumerate(labels.items()):
        repair.plot(grid, np.exp(from_the_trap(method).score_samples(grid)), color=colour(k), label=label)
    repair.set(title="From a start on one row", xlabel="x", ylabel="density", ylim=(-0.01, 0.38))
    repair.legend(frameon=False, loc="upper left")

    variances = np.geomspace(3, 0.02, 15)
    limit.semilogx(variances, [distance_from_kmeans(variance) for variance in variances], "k.-")
    limit.set(title="K-means is the limit of EM", xlabel="variance, held fixed")
    limit.set(ylabel="distance from K-means")
    limit.invert_xaxis()
    return figure


if __name__ == "__main__":
    figure = main()
    figure.savefig(sys.argv[1]) if sys.argv[1:] else plt.show()
