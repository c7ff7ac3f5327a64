"""R-hat and effective sample sizes are ArviZ's."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from ppmix.results import convergence


def series(chains, draws):
    """Independent, slow, stuck, alternating, heavy-tailed, tied and offset chains."""
    noise = np.random.default_rng([chains, draws]).normal(size=(5, 7, chains, draws))
    for i, memory in enumerate([0.0, 0.9, 0.999, -0.7]):
        noise[:, i] = lfilter([1], [1, -memory], noise[:, i])
    noise[:, 4] = np.exp(3 * noise[:, 4])
    noise[:, 5] = np.round(2 * noise[:, 5])
    noise[:, 6] += np.arange(chains)[:, None]
    return noise.reshape(-1, chains, draws)


@pytest.mark.parametrize(("chains", "draws"), [(4, 1000), (2, 333), (1, 200), (3, 21), (4, 8), (2, 12)])
def test_the_figures_are_arviz_s(chains, draws):
    values = series(chains, draws)
    for ours, options in (
        (convergence.ess_bulk, {"method": "bulk"}),
        (convergence.ess_mean, {"method": "mean"}),
        (convergence.ess_tail, {"method": "tail", "prob": (0.05, 0.95)}),
    ):
        np.testing.assert_allclose(ours(values), array_stats.ess(values, **options), rtol=1e-8)
    halved = values if chains > 1 else values.reshape(len(values), 2, -1)
    np.testing.assert_allclose(convergence.r_hat(values), array_stats.rhat(halved), rtol=1e-10)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_change_nothing(unit):
    values = series(4, 100)[:5]
    for measure in (convergence.r_hat, convergence.ess_bulk, convergence.ess_tail, convergence.ess_mean):
        np.testing.assert_allclose(measure(unit * values), measure(values), rtol=1e-3)


def test_chains_that_show_nothing():
    assert np.isnan(convergence.r_hat(np.ones((1, 4, 100)))).all()
    assert np.isnan(convergence.ess_bulk(series(4, 3))).all()
    assert np.isnan(convergence.ess_mean(np.full((1, 4, 100), np.inf))).all()
