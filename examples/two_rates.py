"""A mixture of two Poisson rates under Gibbs, collapsed Gibbs and VB, with the bound against time.

VB climbs to its bound in a few passes. The samplers' labels give a bound too, which settles just below VB's; but
their draws are exact, where VB's spread is too narrow.

Usage: python examples/two_rates.py [PICTURE.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import ppmix

WEIGHTS, RATES = [0.4, 0.6], [110.0, 140.0]


def simulate(n=1000, seed=0):
    rng = np.random.default_rng(seed)
    return rng.poisson(rng.choice(RATES, size=n, p=WEIGHTS))


def compare():
    model = ppmix.PoissonMixture(k=2)
    return ppmix.compare(model, simulate(), ["collapsed", "vb"], reference="gibbs", seed=0)


def main():
    comparison = compare()
    print(comparison)
    return comparison.plot_bounds()


if __name__ == "__main__":
    figure = main()
    figure.savefig(sys.argv[1]) if sys.argv[1:] else plt.show()
