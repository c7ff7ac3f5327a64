"""Old Faithful: one Gaussian against two, then K-means and EM step by step from a poor start.

Usage: python examples/old_faithful.py [PICTURE.png]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import ppmix
from ppmix.plots import blend, colour, draw_centre, draw_ellipse

# Standardised, because K-means would otherwise see only the column with the larger numbers.
RAW = pd.read_csv(Path(__file__).parent / "data" / "faithful.csv")
X = ((RAW - RAW.mean()) / RAW.std()).to_numpy()
MODEL = ppmix.GaussianMixture(k=2)
START = {"means": np.array([[-1.5, 1.0], [1.5, -1.0]]), "covariances": np.array([np.eye(2) / 8] * 2)}


def steps(method, count):
    """The fit after each step. With `tol=0`, `max_iter=1` is exactly one."""
    fits, params = [], START
    for _ in range(count):
        fits.append(ppmix.fit(MODEL, X, method, init=params, max_iter=1, tol=0))
        params = fits[-1].params
    return fits


def show(ax, title, params, colours, ellipses=True):
    ax.scatter(*X.T, color=colours, s=8, linewidths=0)
    for k, mean in enumerate(params["means"]):
        draw_centre(ax, mean, colour(k))
        if ellipses:
            draw_ellipse(ax, mean, params["covariances"][k], colour(k))
    ax.set(title=title, xlim=(-2.6, 2.6), ylim=(-2.6, 2.6), xticks=[], yticks=[])


def main():
    figure, (top, *rows) = plt.subplots(3, 4, figsize=(10, 7.5), layout="constrained")
    for k, ax in zip((1, 2), top, strict=False):
        fit = ppmix.fit(ppmix.GaussianMixture(k), X, "em", seed=0)
        show(ax, f"k={k}: log-likelihood {fit.objective:.0f}", fit.params, blend(fit.predict_proba()))
    top[0].set(xlabel="eruptions", ylabel="waiting")

    runs = {"kmeans": ("distortion", (1, 2, 4)), "em": ("log-likelihood", (1, 5, 12))}
    for (method, (objective, shown)), curve, axes in zip(runs.items(), top[2:], rows, strict=True):
        fits = steps(method, shown[-1])
        curve.plot(range(1, len(fits) + 1), [fit.objective for fit in fits], "k.-")
        curve.set(title=f"{method}: {objective}", xlabel="step")
        curve.locator_params(axis="x", integer=True)
        show(axes[0], f"{method}: the start", START, "grey", method == "em")
        for step, ax in zip(shown, axes[1:], strict=True):
            fit = fits[step - 1]
            show(ax, f"after step {step}", fit.params, blend(fit.predict_proba()), method == "em")
    return figure


if __name__ == "__main__":
    figure = main()
    figure.savefig(sys.argv[1]) if sys.argv[1:] else plt.show()
