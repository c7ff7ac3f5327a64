"""Samplers for a Poisson mixture. Each is right unless `slip` names a mistake."""

import numpy as np
from scipy.special import gammaln

import ppmix

MODEL = ppmix.PoissonMixture(k=3, alpha=0.7, prior=ppmix.Gamma(shape=3.0, rate=0.5))
PROCESS = ppmix.PoissonMixture(k=12, prior=MODEL.prior, weights="dirichlet_process")


def choose(log_p, rng):
    return (log_p + rng.gumbel(size=log_p.shape)).argmax(axis=-1)


def sums(model, labels, x):
    return np.bincount(labels, minlength=model.k), np.bincount(labels, x, model.k)


def labels_given(state, x, rng, slip=None):
    log_p = x[:, None] * np.log(state["rates"]) - (slip != "lost -rate term") * state["rates"]
    log_p = log_p + (slip != "weights left out of labels") * np.log(state["weights"])
    return log_p.argmax(axis=1) if slip == "argmax for a draw" else choose(log_p, rng)


def weights_given(model, labels, rng, slip=None):
    alpha = 1.0 if slip == "alpha taken as 1" else model.alpha
    return rng.dirichlet(alpha + np.bincount(labels, minlength=model.k))


def rates_given(model, labels, x, rng, slip=None):
    n, total = sums(model, labels, x)
    if slip == "empty counted as one row":
        n = np.maximum(n, 1)
    shape = model.prior.shape + total - (slip == "shape off by one")
    rate = (1 / model.prior.rate if slip == "prior scale for rate" else model.prior.rate) + n
    rates = rng.gamma(shape, rate if slip == "rate for scale" else 1 / rate)
    return rates * (0.99 if slip == "rates 1% small" else 1)


def gibbs(model, slip=None, labels_last=False):
    def step(state, x, rng):
        old = state["labels"]
        if not labels_last:
            state["labels"] = labels_given(state, x, rng, slip)
        state["weights"] = weights_given(model, old if slip == "stale counts" else state["labels"], rng, slip)
        state["rates"] = rates_given(model, state["labels"], x, rng, slip)
        if labels_last:
            state["labels"] = labels_given(state, x, rng, slip)
        return state

    return step


def predictive(count, shape, rate):
    """The log negative binomial, up to a term in the count alone."""
    return gammaln(shape + count) - gammaln(shape) + shape * np.log(rate) - (shape + count) * np.log1p(rate)


def collapsed(model, slip=None):
    """Under a Dirichlet process this is the Chinese restaurant, whose first empty table is the new one."""
    a, b = model.prior.shape, model.prior.rate

    def step(state, x, rng):
        labels = state["labels"]
        n, total = sums(model, labels, x)
        for i, count in enumerate(x):
            own = np.arange(model.k) == labels[i]
            n, total = n - own, total - own * count
            seats = n + own * (slip in ("own count left in", "own row left in"))
            if model.weights == "dirichlet":
                seats = seats + model.alpha
            else:
                seats = seats.astype(float)
                seats[n.argmin()] += model.alpha * (n.min() == 0) * (2 if slip == "new table twice" else 1)
            shape, rate = a + total, b + n
            if slip == "own row left in":
                shape, rate = shape + own * count, rate + own
            if slip == "plug-in predictive":
                fit = count * np.log(shape / rate) - shape / rate
            else:
                fit = predictive(count, shape, rate)
            labels[i] = choose(np.log(seats) + fit, rng)
            n[labels[i]] += 1
            total[labels[i]] += count
        return {"labels": labels}

    return step


def metropolis(model, slip=None, width=0.4):
    """A random walk on the log rates, inside Gibbs."""

    def step(state, x, rng):
        labels = labels_given(state, x, rng)
        n, total = sums(model, labels, x)
        old = state["rates"]
        new = old * np.exp(width * rng.standard_normal(model.k))
        shape = model.prior.shape + total - (slip == "missing Jacobian")
        log_ratio = shape * np.log(new / old) - (model.prior.rate + n) * (new - old)
        threshold = rng.random(model.k) if slip == "u for log u" else np.log(rng.random(model.k))
        rates = np.where(threshold < log_ratio, new, old)
        return {"labels": labels, "weights": weights_given(model, labels, rng), "rates": rates}

    return step
