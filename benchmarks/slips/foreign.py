"""Two models that are not mixtures, with samplers that are right unless `slip` names a mistake."""

import numpy as np
import pymc as pm

DESIGN = np.column_stack([np.ones(12), np.linspace(-1, 2, 12), np.cos(np.arange(12))])
GROUPS, MEMBERS = 5, 4

with pm.Model() as REGRESSION:
    _beta = pm.Normal("beta", 0, 2, shape=3)
    _variance = pm.InverseGamma("variance", 3, 2)
    pm.Normal("y", pm.Data("design", DESIGN) @ _beta, _variance**0.5, observed=np.zeros(12))

with pm.Model() as HIERARCHY:
    _effects = pm.Normal("effects", pm.Normal("mu", 0, 3), pm.HalfNormal("tau", 2), shape=GROUPS)
    pm.Normal("y", _effects, 1.5, observed=np.zeros((MEMBERS, GROUPS)))


def regression(slip=None):
    def step(state, y, rng):
        noise = state["variance"] ** (0.5 if slip == "sd for variance" else 1)
        precision = DESIGN.T @ DESIGN / noise + np.eye(3) / (2 if slip == "prior sd for variance" else 4)
        root = np.linalg.cholesky(np.linalg.inv(precision))
        root = root.T if slip == "transposed Cholesky" else root
        beta = np.linalg.solve(precision, DESIGN.T @ y / noise) + root @ rng.standard_normal(3)
        squares = np.sum((y - DESIGN @ beta) ** 2)
        shape = 3 + (len(y) - (slip == "n - 1 for n")) / 2
        scale = 2 + squares / (1 if slip == "lost half" else 2)
        return {"beta": beta, "variance": scale / rng.gamma(shape)}

    return step


def hierarchy(slip=None):
    def step(state, y, rng):
        mu, tau = state["mu"], state["tau"]
        precision = MEMBERS / 1.5**2 + tau**-2
        pull = y.sum(axis=0) / 1.5**2 + (slip != "shrunk towards zero") * mu / tau**2
        effects = rng.normal(pull / precision, precision**-0.5)
        precision = GROUPS / tau**2 + (slip != "hyperprior left out") / 9
        sd = precision ** (-1 if slip == "variance for sd" else -0.5)
        mu = rng.normal(effects.sum() / tau**2 / precision, sd)

        def log_p(t):
            power = GROUPS - (slip != "missing Jacobian")
            return -power * np.log(t) - np.sum((effects - mu) ** 2) / (2 * t**2) - t**2 / 8

        new = tau * np.exp(0.5 * rng.standard_normal())
        accept = np.log(rng.random()) < log_p(new) - log_p(tau)
        return {"effects": effects, "mu": mu, "tau": new if accept else tau}

    return step
