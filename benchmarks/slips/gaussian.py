"""Samplers for a Gaussian mixture with full covariances, right unless `slip` names a mistake."""

import numpy as np
from scipy.special import gammaln

import ppmix

from .poisson import choose, weights_given

LINE = ppmix.GaussianMixture(k=2, prior=ppmix.NormalWishart(mean=1.0, beta=0.5, dof=4, scale=0.5))
PLANE = ppmix.GaussianMixture(
    k=2, prior=ppmix.NormalWishart(mean=[1.0, -1.0], beta=0.5, dof=5, scale=[[0.5, 0.2], [0.2, 0.4]])
)


def posterior(model, rows, slip=None):
    """The Normal-Wishart's mean, beta, dof and inverse scale."""
    (n, d), prior = rows.shape, model.prior
    origin, scale = prior.expanded(d)
    centre = rows.mean(axis=0) if n else origin
    beta = prior.beta + n
    mean = (prior.beta * origin * (slip != "prior mean left out") + n * centre) / beta
    scatter = (rows - centre).T @ (rows - centre)
    rate = (scale if slip == "scale not inverted" else np.linalg.inv(scale)) + scatter
    if slip != "lost shrinkage term":
        rate = rate + prior.beta * n / beta * np.outer(centre - origin, centre - origin)
    return mean, beta, prior.dof + n + (slip == "dof off by one"), rate


def component(model, rows, rng, slip=None):
    mean, beta, dof, rate = posterior(model, rows, slip)
    d = len(mean)
    below = np.tril(rng.standard_normal((d, d)), -1)
    dofs = dof - np.arange(d) * (slip != "Bartlett dof constant")
    bartlett = below + np.diag(np.sqrt(rng.chisquare(dofs)))
    root = np.linalg.cholesky(np.linalg.inv(rate)) @ bartlett
    precision = root @ root.T * (1.01 if slip == "precisions 1% large" else 1)
    factor = np.linalg.cholesky(precision * (1 if slip == "beta left out of the mean's spread" else beta))
    noise = np.linalg.solve(factor if slip == "transposed Cholesky" else factor.T, rng.standard_normal(d))
    if slip == "empty mean set to the prior's" and not len(rows):
        noise = 0
    return mean + noise, precision


def gibbs(model, slip=None):
    def step(state, x, rng):
        delta = x[:, None] - state["means"]
        log_p = np.log(state["weights"]) - np.einsum("nki,kij,nkj->nk", delta, state["precisions"], delta) / 2
        half = {"lost log-determinant": 0, "log-determinant not halved": 1}.get(slip, 0.5)
        labels = choose(log_p + half * np.linalg.slogdet(state["precisions"])[1], rng)
        drawn = [component(model, x[labels == k], rng, slip) for k in range(model.k)]
        means, precisions = zip(*drawn, strict=True)
        weights = weights_given(model, labels, rng)
        return {"labels": labels, "weights": weights, "means": means, "precisions": precisions}

    return step


def collapsed(model, slip=None):
    """For one column, where the predictive is a Student t."""
    prior = model.prior

    def step(state, x, rng):
        labels, y = state["labels"], x[:, 0] - prior.mean
        sums = np.array([np.bincount(labels, y**power, model.k) for power in range(3)])
        for i, row in enumerate(y[:, None] ** np.arange(3)):
            stale = sums.copy()
            sums[:, labels[i]] -= row
            n, total, squares = stale if slip == "own row left in" else sums
            beta, dof = prior.beta + n, prior.dof + n
            width = 1 / prior.scale + squares - total**2 / beta
            if slip != "predictive too narrow":
                width = width * (1 + 1 / beta)
            fit = gammaln((dof + 1) / 2) - gammaln(dof / 2) - np.log(width) / 2
            fit -= (dof + 1) / 2 * np.log1p((y[i] - total / beta) ** 2 / width)
            labels[i] = choose(np.log(n + model.alpha) + fit, rng)
            sums[:, labels[i]] += row
        return {"labels": labels}

    return step
