"""Draws from three Gaussians: with their true labels, as a method sees them, and by responsibility.

Usage: python examples/three_gaussians.py [PICTURE.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import ppmix
from ppmix.plots import blend

WEIGHTS = np.array([0.5, 0.3, 0.2])
MEANS = np.array([[-2.0, -0.5], [0.0, 0.0], [2.0, 0.5]])
COVARIANCES = np.array([[[0.8, 0.6], [0.6, 0.8]], [[0.8, -0.6], [-0.6, 0.8]], [[0.8, 0.6], [0.6, 0.8]]])


def simulate(n=500, seed=0):
    """First a label for each row, then the row from that label's Gaussian."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, size=n, p=WEIGHTS)
    return np.array([rng.multivariate_normal(MEANS[k], COVARIANCES[k]) for k in labels]), labels


def responsibilities(x):
    """Components are numbered by their first mean, as MEANS are, so the colours match."""
    return ppmix.fit(ppmix.GaussianMixture(k=3), x, "em", seed=0).predict_proba()


def main():
    x, labels = simulate()
    panels = {
        "complete data: p(x, label)": blend(np.eye(3)[labels]),
        "what is observed: p(x)": "grey",
        "responsibilities: p(label | x)": blend(responsibilities(x)),
    }
    figure, axes = plt.subplots(1, 3, figsize=(10, 3), sharey=True, layout="constrained")
    for ax, (title, colours) in zip(axes, panels.items(), strict=True):
        ax.scatter(*x.T, color=colours, s=12, linewidths=0)
        ax.set_title(title)
    return figure


if __name__ == "__main__":
    figure = main()
    figure.savefig(sys.argv[1]) if sys.argv[1:] else plt.show()
