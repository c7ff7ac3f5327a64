"""Slips that were written after the statistics were chosen, in samplers of other shapes."""

import numpy as np
import pymc as pm
from scipy import stats

import ppmix

from . import Case, gaussian, poisson

COUNTS = ppmix.PoissonMixture(k=2, alpha=2.0, prior=ppmix.Gamma(shape=[2.0, 5.0], rate=[1.0, 0.5]))
SPACE = ppmix.GaussianMixture(k=3, alpha=0.5, prior=ppmix.NormalWishart(np.zeros(3), 1.0, 6, 0.3))
STICKS = ppmix.PoissonMixture(k=4, alpha=2.0, prior=poisson.MODEL.prior, weights="dirichlet_process")
DOSE = np.linspace(-2, 2, 15)

with pm.Model() as LOGISTIC:
    _slope, _offset = pm.Normal("slope", 0, 2), pm.Normal("offset", 0, 1)
    pm.Bernoulli("y", logit_p=_offset + _slope * DOSE, observed=np.zeros(15, int))


def two_columns(slip=None):
    def step(state, x, rng):
        rates = state["rates"]
        log_p = np.log(state["weights"]) + x @ np.log(rates).T - rates.sum(axis=1)
        odds = np.exp(log_p - log_p.max(axis=1, keepdims=True)) + 0.02 * (slip == "floor")
        labels = poisson.choose(np.log(odds), rng)
        if slip == "one uniform":
            labels = (rng.random() < 1 / (1 + np.exp(log_p[:, 0] - log_p[:, 1]))).astype(int)
        member = np.eye(2)[labels]
        rate = COUNTS.prior.rate[0] if slip == "first column" else COUNTS.prior.rate
        rates = rng.gamma(COUNTS.prior.shape + member.T @ x, 1 / (rate + member.sum(axis=0)[:, None]))
        return {"labels": labels, "weights": rng.dirichlet(2 + member.sum(axis=0)), "rates": rates}

    return step


def three_columns(slip=None):
    def step(state, x, rng):
        labels = state["labels"]
        for k in range(3):
            mean, beta, dof, rate = gaussian.posterior(SPACE, x[labels == k])
            old = state["precisions"][k].copy()
            rate = np.diag(np.diag(rate)) if slip == "diagonal" else rate
            new = state["precisions"][k] = stats.wishart.rvs(dof, np.linalg.inv(rate), random_state=rng)
            covariance = np.linalg.inv(beta * (old if slip == "old" else new))
            state["means"][k] = rng.multivariate_normal(mean, covariance)
        state["weights"] = poisson.weights_given(SPACE, labels, rng)
        delta = x[:, None] - state["means"]
        distance = np.einsum("nki,kij,nkj->nk", delta, state["precisions"], delta)
        log_p = np.linalg.slogdet(state["precisions"])[1] - distance
        state["labels"] = poisson.choose(np.log(state["weights"]) + log_p / 2, rng)
        return state

    return step


def sticks(slip=None):
    def step(state, x, rng):
        labels = poisson.labels_given(state, x, rng)
        n = np.bincount(labels, minlength=4)
        later = n[::-1].cumsum()[::-1] - (0 if slip else n)
        v = np.append(rng.beta(1 + n, 2 + later)[:-1], 1)
        weights = v * np.append(1, np.cumprod(1 - v[:-1]))
        return {"labels": labels, "weights": weights, "rates": poisson.rates_given(STICKS, labels, x, rng)}

    return step


def logistic(slip=None):
    def step(state, y, rng):
        def log_p(slope, offset):
            odds = offset + slope * DOSE
            return y @ odds - np.logaddexp(0, odds).sum() - slope**2 / 8 - offset**2 / 2

        current = log_p(**state)
        for name in ("slope", "offset"):
            proposal = state | {name: state[name] + rng.normal(0.1 * (slip == "drift" and name == "slope"))}
            if np.log(rng.random()) < log_p(**proposal) - current:
                state, current = proposal, current if slip == "cached" else log_p(**proposal)
        return state

    return step


FRESH = [
    Case("Two count columns: probabilities floored at 2%", COUNTS, two_columns("floor"), "labels"),
    Case("Two count columns: one uniform for all rows", COUNTS, two_columns("one uniform"), "labels"),
    Case("Two count columns: first column's prior for both", COUNTS, two_columns("first column"), "rates"),
    Case("Gaussian, D=3: scatter's diagonal only", SPACE, three_columns("diagonal"), "precisions"),
    Case("Gaussian, D=3: mean from the old precision", SPACE, three_columns("old"), "means"),
    Case("Sticks: own count among the later ones", STICKS, sticks("own"), "weights"),
    Case("Logistic: lopsided proposal, no Hastings term", LOGISTIC, logistic("drift"), "slope"),
    Case("Logistic: log-density not refreshed on acceptance", LOGISTIC, logistic("cached"), "offset"),
]
