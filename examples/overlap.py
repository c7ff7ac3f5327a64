"""Move two components from far apart to overlapping, and see where each approximation's spread fails.

Far apart, every row's label is certain and all three are right. With overlap, the weights and means trade off against
one another. VB and mean-field ADVI cannot say so and turn out too narrow; full-rank ADVI holds on for longer.

Usage: python examples/overlap.py [PICTURE.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import ppmix

METHODS = ["vb", "advi", "fullrank_advi"]
PANELS = {
    "least_sd_ratio": "narrowest sd, over the true one",
    "correlation_lost": "largest error in a correlation",
    "kl_rest": "KL gap past the mirror modes (nats)",
}


def assessed(x):
    comparison = ppmix.compare(
        ppmix.GaussianMixture(k=2), x, METHODS, reference="gibbs", draws=20_000, seed=0
    )
    return comparison.approximations


def main(gaps=(8, 6, 5, 4, 3.5, 3, 2.5)):
    rng = np.random.default_rng(0)
    noise, labels = rng.standard_normal(1000), rng.random(1000) < 0.4
    tables = [assessed(noise + gap * labels) for gap in gaps]

    figure, axes = plt.subplots(1, 3, figsize=(11, 3.5), sharex=True, layout="constrained")
    for ax, (column, title) in zip(axes, PANELS.items(), strict=True):
        for method in METHODS:
            ax.plot(gaps, [table.loc[method, column] for table in tables], "o-", label=method)
        ax.set(title=title, xlabel="distance between the means, in sds", ylim=(0, None))
    axes[0].invert_xaxis()
    axes[0].legend()
    return figure


if __name__ == "__main__":
    figure = main()
    figure.savefig(sys.argv[1]) if sys.argv[1:] else plt.show()
