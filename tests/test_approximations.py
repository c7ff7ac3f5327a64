"""The comparison of approximations: its bounds, its errors, its advice and its pictures."""

from dataclasses import replace
from math import log

import numpy as np
import pytest
from cases import dataset
from matplotlib import pyplot
from scipy import stats
from scipy.special import logsumexp

import ppmix
from ppmix.checks.approximations import advise, log_ratios, pareto_k
from ppmix.checks.bounds import bound_curves

METHODS = ["vb", "advi", "fullrank_advi"]


@pytest.fixture(scope="module")
def faithful():
    return ppmix.compare(ppmix.GaussianMixture(2), dataset("faithful"), METHODS, reference="gibbs", seed=0)


@pytest.fixture(scope="module")
def overlapping():
    rng = np.random.default_rng(0)
    x = rng.poisson(rng.choice([110, 130], 1000))
    return ppmix.compare(ppmix.PoissonMixture(2), x, ["vb", "em"], reference="gibbs", draws=8000, seed=0)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_k_of_a_known_tail(shape):
    """From a tail of M = 3 sqrt(S) ratios, the error of k is (1 + k) / sqrt(M)."""
    ratios = stats.pareto(1 / shape).rvs(100_000, random_state=0)
    assert pareto_k(np.log(ratios) - 1e4) == pytest.approx(shape, abs=3 * (1 + shape) / 949**0.5)


def test_vb_is_scored_on_the_marginal_model(overlapping):
    fit = overlapping.fits["vb"]
    x, prior, seen = fit.data.x[:, 0], fit.model.prior, fit.result.stats
    weights, rates = fit.draws["weights"][0, :20], fit.draws["rates"][0, :20]
    truth = logsumexp(stats.poisson.logpmf(x[:, None, None], rates) + np.log(weights), axis=-1).sum(axis=0)
    truth += stats.gamma.logpdf(rates, prior.shape, scale=1 / prior.rate).sum(axis=1)
    truth -= stats.gamma.logpdf(
        rates, prior.shape + seen.n * seen.mean[:, 0], scale=1 / (prior.rate + seen.n)
    ).sum(1)
    truth -= stats.beta.logpdf(weights[:, 0], *(1 + seen.n))
    assert log_ratios(fit)[:20] == pytest.approx(truth, abs=1e-6)


def test_with_one_component_vb_is_exact():
    comparison = ppmix.compare(
        ppmix.GaussianMixture(1), dataset("faithful"), ["vb"], reference="gibbs", seed=0
    )
    row = comparison.approximations.loc["vb"]
    assert [row.kl, row.kl_labels, row.kl_mirrors, row.kl_rest] == pytest.approx([0] * 4, abs=1e-6)
    assert np.isnan(row.pareto_k)
    assert comparison.advice.startswith("Trust vb")


def test_on_old_faithful_all_three_are_close_and_below_the_evidence(faithful):
    table = faithful.approximations
    assert list(table.index) == METHODS
    assert (table.error_in_sd < 0.5).all()
    assert (table.elbo < faithful.evidence.value - log(2)).all()
    assert table.kl_mirrors.tolist() == pytest.approx([log(2)] * 3)
    assert (table.kl_labels + table.kl_mirrors + table.kl_rest).tolist() == pytest.approx(table.kl.tolist())
    assert (table.kl_rest > -4 * np.hypot(table.marginal_elbo_error, faithful.evidence.error)).all()
    assert table.kl_labels["vb"] > 0 == table.kl_labels["advi"]
    assert table.correlation_lost["advi"] > 2 * table.correlation_lost["fullrank_advi"]
    assert faithful.advice.startswith("Trust vb")
    assert "from mirror modes" in str(faithful)
    assert max(map(len, str(faithful).splitlines())) < 80


def test_with_overlap_vb_is_too_narrow_and_the_advice_says_so(overlapping):
    row, draws = overlapping.approximations.loc["vb"], overlapping.fits["gibbs"].draws
    pairs = np.corrcoef([draws["weights"][..., 0].ravel(), *draws["rates"].reshape(-1, 2).T])
    # VB's own are 0 +/- 0.016.
    assert row.correlation_lost == pytest.approx(abs(np.triu(pairs, 1)).max(), abs=0.06)
    assert row.least_sd_ratio < 0.6
    assert row.pareto_k > 0.5
    assert overlapping.advice.startswith("Use vb for means only")


def test_no_trust_without_convergence(faithful):
    reference = faithful.fits["gibbs"]
    stalled = {"vb": replace(faithful.assessed["vb"], converged=False)}
    assert advise(stalled, reference) == "Trust no approximation here; use a sampler. vb did not converge."
    short = ppmix.fit(reference.model, reference.data, draws=20, seed=0)
    assert advise(faithful.assessed, short).startswith("No advice")


def test_fractional_weights_leave_out_the_evidence(faithful):
    vb = ppmix.fit(faithful.model, dataset("faithful"), "vb", sample_weight=0.9, seed=0)
    reference = replace(faithful.fits["gibbs"], data=vb.data)
    comparison = replace(faithful, fits={"vb": vb, "gibbs": reference})
    assert comparison.evidence is None
    assert np.isnan(comparison.approximations.kl["vb"])
    assert "The evidence was left out" in str(comparison)
    assert [line.get_label() for line in comparison.plot_bounds().axes[0].lines] == ["vb"]


def test_bounds_rise_to_vbs_and_no_further(faithful):
    curves, top = bound_curves(faithful.fits, faithful.fits["gibbs"]), faithful.fits["vb"].objective
    assert set(curves) == {*METHODS, "gibbs", "collapsed"}
    assert curves["vb"].bound[-1] == pytest.approx(top, abs=1e-4)
    assert (np.diff(curves["vb"].bound) > 0).all()
    for name in ("gibbs", "collapsed"):
        assert top - 1 < np.median(curves[name].bound) <= curves[name].bound.max() <= top + 1e-4
    assert faithful.plot_bounds().axes[0].get_xscale() == "log"


def test_each_margin_drawn_is_a_density_about_its_mean(faithful):
    ax = faithful.plot().axes[0]
    assert ax.get_xlabel() == "weights[0]"
    for line in ax.lines:
        grid, density = line.get_data()
        assert np.trapezoid(density, grid) == pytest.approx(1, abs=0.01)
        mean = faithful.fits[line.get_label()].params["weights"][0]
        assert np.trapezoid(grid * density, grid) == pytest.approx(mean, abs=0.004)


def test_contours_hold_their_share_of_the_draws(overlapping):
    ax = overlapping.plot_pair("rates[0]", "rates[1]").axes[0]
    outer, inner = ax.collections[1].get_paths()
    rates = overlapping.fits["vb"].draws["rates"][0]
    assert outer.contains_points(rates).mean() == pytest.approx(0.9, abs=0.03)
    assert inner.contains_points(rates).mean() == pytest.approx(0.5, abs=0.04)
    assert overlapping.plot_pair(b="weights[0]").axes[0].get_ylabel() == "weights[0]"
    assert len(overlapping.plot().axes) == 3
    with pytest.raises(ValueError, match="a='rate' is no parameter"):
        overlapping.plot_pair("rate")
