"""A hand-derived Gibbs sampler with one slip, its verdict, and the fix.

python examples/validate_sampler.py
ppmix validate examples/validate_sampler.py:step --model examples/validate_sampler.py:model
"""

import numpy as np

import ppmix

K, SHAPE, RATE = 2, 3.0, 0.5
model = ppmix.PoissonMixture(k=K, alpha=1.0, prior=ppmix.Gamma(shape=SHAPE, rate=RATE))


def step(state, x, rng):
    log_p = np.log(state["weights"]) + x[:, None] * np.log(state["rates"]) - state["rates"]
    labels = (log_p + rng.gumbel(size=log_p.shape)).argmax(axis=1)
    n, total = np.bincount(labels, minlength=K), np.bincount(labels, x, minlength=K)
    weights = rng.dirichlet(1.0 + n)
    rates = rng.gamma(SHAPE - 1 + total, 1 / (RATE + n))  # the density's exponent, taken for its shape
    return {"labels": labels, "weights": weights, "rates": rates}


def fixed_step(state, x, rng):
    state = step(state, x, rng)
    n, total = np.bincount(state["labels"], minlength=K), np.bincount(state["labels"], x, minlength=K)
    return state | {"rates": rng.gamma(SHAPE + total, 1 / (RATE + n))}


if __name__ == "__main__":
    print(ppmix.validate(model, step, seed=0))
    print(ppmix.validate(model, fixed_step, seed=0))
