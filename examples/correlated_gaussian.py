"""A correlated Gaussian under plain, blocked and collapsed Gibbs, and under mean-field and structured VB.

z ~ Normal(0, PRIOR) and x ~ Normal(z, NOISE^2), so the posterior of z is Gaussian too, and every answer is known.

Usage: python examples/correlated_gaussian.py [PICTURE.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import ppmix
from ppmix.plots import colour, draw_ellipse

PRIOR, NOISE = np.array([[1.0, 0.97, 0.6], [0.97, 1.0, 0.7], [0.6, 0.7, 1.0]]), 3.0
PRECISION = np.linalg.inv(PRIOR) + np.eye(3) / NOISE**2
COVARIANCE = np.linalg.inv(PRECISION)
X, START = np.zeros(3), np.array([-3.0, -3.0, -3.0])

# A sweep is a list of (what is drawn, what it is drawn given). Whatever is in neither is integrated out.
SWEEPS = {
    "plain": [([0], [1, 2]), ([1], [0, 2]), ([2], [0, 1])],
    "blocked": [([0, 1], [2]), ([2], [0, 1])],
    "collapsed": [([0], [2]), ([2], [0]), ([1], [0, 2])],
}
FACTORS = {"mean field": [[0], [1], [2]], "structured": [[0, 1], [2]]}


def posterior_mean(x):
    return COVARIANCE @ x / NOISE**2


def conditional(block, given):
    """z[block] given z[given] has a mean that is linear in it: the slope, and the covariance that is left."""
    slope = COVARIANCE[np.ix_(block, given)] @ np.linalg.inv(COVARIANCE[np.ix_(given, given)])
    return slope, COVARIANCE[np.ix_(block, block)] - slope @ COVARIANCE[np.ix_(given, block)]


def gibbs(sweep):
    """The step that `ppmix.validate` takes."""
    updates = [(block, given, *conditional(block, given)) for block, given in sweep]

    def step(state, x, rng):
        mean = posterior_mean(x)
        z = state["z"] - mean
        for block, given, slope, covariance in updates:
            z[block] = slope @ z[given] + np.linalg.cholesky(covariance) @ rng.standard_normal(len(block))
        return {"z": mean + z}

    return step


def check(sweep):
    with pm.Model() as model:
        z = pm.MvNormal("z", np.zeros(3), chol=np.linalg.cholesky(PRIOR))
        pm.Normal("x", z, NOISE, observed=X)
    return ppmix.validate(model, gibbs(sweep), seed=0)


def chain(sweep, draws=5000):
    step, rng, states = gibbs(sweep), np.random.default_rng(0), [{"z": START}]
    for _ in range(draws):
        states.append(step(states[-1], X, rng))
    return np.array([state["z"] for state in states])


def vb(factors, sweeps=60):
    """Coordinate ascent: q's covariance, and KL(q || posterior) after each sweep."""
    error, covariance, kls = START - posterior_mean(X), np.zeros((3, 3)), []
    for _ in range(sweeps):
        for block in factors:
            rest = [i for i in range(3) if i not in block]
            slope, covariance[np.ix_(block, block)] = conditional(block, rest)
            error[block] = slope @ error[rest]
        ratio = PRECISION @ covariance
        kls.append((np.trace(ratio) - 3 - np.linalg.slogdet(ratio)[1] + error @ PRECISION @ error) / 2)
    return covariance, np.array(kls)


def autocorrelation(values, lags=25):
    return [np.corrcoef(values[: len(values) - lag], values[lag:])[0, 1] for lag in range(lags)]


def main():
    figure, (top, (memory, shapes, falling)) = plt.subplots(2, 3, figsize=(10, 6.4), layout="constrained")
    mean = posterior_mean(X)[:2]
    for ax in (*top, shapes):
        draw_ellipse(ax, mean, COVARIANCE[:2, :2], "black")
        ax.set(xlabel="z[0]", ylabel="z[1]", xlim=(-3.5, 2.5), ylim=(-3.5, 2.5))
    for k, (name, sweep) in enumerate(SWEEPS.items()):
        z = chain(sweep)
        top[k].plot(*z[:25, :2].T, ".-", color=colour(k), linewidth=0.7)
        top[k].set_title(f"{name} Gibbs: {'passed' if check(sweep).passed else 'FAILED'}")
        memory.plot(autocorrelation(z[100:, 0]), color=colour(k), label=name)
    for k, (name, factors) in enumerate(FACTORS.items(), start=4):
        covariance, kls = vb(factors)
        kept = covariance[0, 0] / COVARIANCE[0, 0]
        draw_ellipse(shapes, mean, covariance[:2, :2], colour(k), label=f"{name}: {kept:.0%}")
        falling.plot(range(1, len(kls) + 1), kls, color=colour(k), label=name)
    memory.set(title="Autocorrelation of z[0]", xlabel="lag")
    shapes.set_title("VB: the variance of z[0] that is kept")
    falling.set(title="VB: KL(q || posterior)", xlabel="sweep", ylim=(0, None))
    for ax in (memory, shapes, falling):
        ax.legend(frameon=False)
    return figure


if __name__ == "__main__":
    figure = main()
    figure.savefig(sys.argv[1]) if sys.argv[1:] else plt.show()
