"""Inputs that have broken other mixture software, for every hand-written method."""

import numpy as np
import pandas as pd
import pytest
from cases import dataset
from scipy import stats

import ppmix
from ppmix import Gamma, GaussianMixture, NormalWishart, PoissonMixture

BAYESIAN = ["vb", "gibbs", "collapsed"]
ALL = ["kmeans", "em", *BAYESIAN]
FAITHFUL = dataset("faithful").to_numpy()
NOISE = np.random.default_rng(0).normal(size=(400, 2))


def run(model, x, method, **options):
    sampling = {"draws": 200} if method in ("gibbs", "collapsed") else {}
    return ppmix.fit(model, x, method, seed=0, **sampling, **options)


def assert_finite(fit, x):
    arrays = [*fit.params.values(), fit.score_samples(x), fit.predict_proba(x), fit.sample(50, seed=0)[0]]
    assert all(
        np.isfinite(array).all() for array in arrays + list(fit.draws.values() if fit.kind != "point" else [])
    )
    assert "nan" not in str(fit)


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize(("units", "shift"), [(1e-4, 0), (1e6, 0), ([60, 1e-3], 0), (1, 1e9)])
def test_units_and_origin(method, units, shift):
    units = np.broadcast_to(units if method != "kmeans" else np.max(units), 2)
    plain, moved = (run(GaussianMixture(2), x, method) for x in (FAITHFUL, FAITHFUL * units + shift))
    # Rounding can flip one label draw, after which two chains differ by Monte Carlo error: 4 * 15% / sqrt(800).
    rtol = 0.03 if plain.kind == "sampler" else 1e-4
    np.testing.assert_allclose(moved.params["weights"], plain.params["weights"], rtol=rtol)
    np.testing.assert_allclose(
        moved.params["covariances"] / np.outer(units, units), plain.params["covariances"], rtol=2 * rtol
    )
    assert (moved.predict() == plain.predict()).all()


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize(("d", "gap"), [(1, 1e4), (2, 1e4), (2, 1e8)])
def test_tight_clusters_far_apart_keep_their_spread(method, covariance, d, gap):
    x = NOISE[:, :d] + gap * (np.arange(400) >= 200)[:, None]
    variances = np.einsum(
        "kii->ki", run(GaussianMixture(2, covariance=covariance), x, method).params["covariances"]
    )
    own = np.array([x[:200].var(axis=0), x[200:].var(axis=0)])
    if method == "em" and covariance in ("full", "diag"):
        np.testing.assert_allclose(variances, own, rtol=1e-6)
    assert variances.mean() == pytest.approx(own.mean(), rel=0.04)


@pytest.mark.parametrize("method", BAYESIAN)
def test_a_wide_cluster_does_not_inflate_a_tight_one(method):
    x = np.append(NOISE[:200, 0], 1e6 + 1e3 * NOISE[200:, 0])
    variances = run(GaussianMixture(2), x, method).params["covariances"].ravel()
    np.testing.assert_allclose(variances, [x[:200].var(), x[200:].var()], rtol=0.04)


@pytest.mark.parametrize("method", ALL)
def test_any_kind_of_array_gives_the_same_fit_and_is_left_alone(method):
    x = np.round(FAITHFUL * 8)
    frozen = x.copy()
    frozen.flags.writeable = False
    expected = run(GaussianMixture(2), x, method).params["means"]
    for variant in (
        x.astype("f4"),
        x.astype("i2"),
        np.asfortranarray(x),
        x.repeat(2, axis=0)[::2],
        frozen,
        x.tolist(),
    ):
        np.testing.assert_array_equal(run(GaussianMixture(2), variant, method).params["means"], expected)
    np.testing.assert_array_equal(x, frozen)


@pytest.mark.parametrize("method", ALL)
def test_ties_and_an_outlier(method):
    x = np.append(np.repeat([1.0, 2.0, 3.0], [20, 7, 3]), 50)
    fit = run(GaussianMixture(2), x, method)
    assert_finite(fit, x)
    assert fit.params["covariances"].min() > 1e-3
    if method == "em":
        assert not fit.converged
        assert "collapsed" in fit.diagnostics.codes


@pytest.mark.parametrize("method", ["em", *BAYESIAN])
@pytest.mark.parametrize(("extra", "cause"), [(3.7, "constant"), (FAITHFUL @ [2, 0.1], "linear combination")])
def test_a_column_that_adds_nothing_is_named(method, extra, cause):
    with pytest.raises(ValueError, match=f"'extra'.*{cause}"):
        run(GaussianMixture(2), dataset("faithful").assign(extra=extra), method)


@pytest.mark.parametrize("method", BAYESIAN)
def test_more_columns_than_rows_and_a_constant_column_under_a_given_prior(method):
    wide = NOISE.reshape(-1, 20)[:6]
    assert_finite(run(GaussianMixture(2), wide, method), wide)
    flat = np.column_stack([NOISE[:40, 0], np.ones(40)])
    assert_finite(run(GaussianMixture(2, prior=NormalWishart(0, 0.1, 3, 1)), flat, method), flat)
    with pytest.raises(ValueError, match="20 column"):
        run(GaussianMixture(2), wide, "em")


@pytest.mark.parametrize("method", ALL)
def test_more_components_than_distinct_rows(method):
    x = NOISE[np.arange(17) % 9]
    if method in BAYESIAN:
        fit = run(GaussianMixture(10), x, method)
        assert_finite(fit, x)
        assert "empty_components" in fit.diagnostics.codes
    else:
        with pytest.raises(ValueError, match="9 distinct rows"):
            run(GaussianMixture(10), x, method)


@pytest.mark.parametrize("method", BAYESIAN)
def test_one_row_and_one_component(method):
    fit = run(PoissonMixture(1, prior=Gamma(3.0, 0.5)), [4], method)
    assert fit.params["weights"].tolist() == [1.0]
    assert stats.kstest(fit.draws["rates"].ravel(), stats.gamma(7, scale=1 / 1.5).cdf).pvalue > 1e-3
    assert_finite(run(GaussianMixture(1), [[2.0, 0.0]], method), [[2.0, 0.0]])


@pytest.mark.parametrize("method", BAYESIAN)
def test_tiny_prior_parameters(method):
    counts = dataset("insect_sprays")["count"]
    assert_finite(run(PoissonMixture(6, alpha=1e-4, prior=Gamma(1e-3, 1e-3)), counts, method), counts)
    assert_finite(run(GaussianMixture(5, alpha=1e-4), FAITHFUL, method), FAITHFUL)
    loose = NormalWishart(FAITHFUL.mean(axis=0), 1e-3, 1.001, [1, 0.01])
    assert_finite(run(GaussianMixture(4, prior=loose), FAITHFUL, method), FAITHFUL)


@pytest.mark.parametrize("method", ["em", *BAYESIAN])
def test_mostly_and_wholly_zero_counts(method):
    x = np.append(np.zeros(500), [18, 20, 22, 19, 21])
    fit = run(PoissonMixture(2), x, method)
    assert_finite(fit, [0, 1, 20])
    assert fit.params["rates"][1] == pytest.approx(20, rel=0.03)
    zeros = run(PoissonMixture(1 if method == "em" else 2), np.zeros(50), method)
    assert_finite(zeros, [0, 3])
    assert (zeros.params["rates"] > 0).all()


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize("large", [1e9, 5e9])
def test_one_huge_count(method, large):
    small = np.random.default_rng(0).poisson(4, 200)
    rates = run(PoissonMixture(2), np.append(small, large), method).params["rates"]
    np.testing.assert_allclose(rates, [small.mean(), large], rtol=0.01)


@pytest.mark.parametrize(
    ("value", "cause"), [(2.5, "not a count"), (-1, "not a count"), (np.inf, "infinite"), (1e13, "limit")]
)
def test_a_bad_count_is_located(value, cause):
    frame = pd.DataFrame({"a": [1.0, 3.0, 2.0], "b": [0.0, 3.0, value]})
    with pytest.raises(ValueError, match=f"row 2.*'b'.*{cause}"):
        ppmix.fit(PoissonMixture(1), frame, "em")


@pytest.mark.parametrize("method", ALL)
def test_predictive_densities_integrate_to_one(method):
    grid = np.linspace(-60, 200, 5201)
    density = np.exp(run(GaussianMixture(2), FAITHFUL[:40, 1], method).score_samples(grid))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=1e-4)
    counts = run(PoissonMixture(2), dataset("insect_sprays")["count"], method)
    assert np.exp(counts.score_samples(np.arange(300))).sum() == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize("method", ALL)
def test_each_sampled_row_has_a_fresh_label(method):
    fit = run(GaussianMixture(2), FAITHFUL, method)
    x, labels = fit.sample(20_000, seed=1)
    share = fit.params["weights"][0]
    assert (np.diff(labels) != 0).mean() == pytest.approx(2 * share * (1 - share), abs=4 * 0.004)
    np.testing.assert_allclose(
        np.cov(x[labels == 1].T), fit.params["covariances"][1], rtol=0.12, atol=0.6 * (method == "kmeans")
    )


def test_new_rows_are_matched_by_column_name():
    frame = dataset("faithful")
    fit = run(GaussianMixture(2), frame, "em")
    np.testing.assert_array_equal(
        fit.score_samples(frame[["waiting", "eruptions"]]), fit.score_samples(frame)
    )
    with pytest.raises(ValueError, match="1 column"):
        fit.predict([3.6, 79])


@pytest.mark.parametrize(
    ("method", "options", "error", "cause"),
    [
        ("em", {"chains": 2}, TypeError, "no option 'chains'"),
        ("gibbs", {"draws": 0}, ValueError, "draws must be at least 1"),
        ("gibbs", {"draws": 10**10}, ValueError, "GiB"),
        ("gibbs", {"sample_weight": np.full(272, 0.5)}, ValueError, "whole sample_weight"),
        ("collapsed", {"sample_weight": np.full(272, 10**9)}, ValueError, "at most"),
        ("vb", {"sample_weight": -np.ones(272)}, ValueError, "row 0"),
        ("vb", {"exposure": np.ones(272)}, ValueError, "exposure is for counts"),
        ("em", {"init": {"means": np.zeros((3, 2))}}, ValueError, r"shape \(2, 2\)"),
        ("mcmc", {}, ValueError, "method must be one of"),
    ],
)
def test_bad_options_are_named(method, options, error, cause):
    with pytest.raises(error, match=cause):
        ppmix.fit(GaussianMixture(2), FAITHFUL, method, **options)


def test_a_point_estimate_says_that_it_has_no_draws():
    with pytest.raises(ValueError, match="point estimate"):
        _ = run(GaussianMixture(2), FAITHFUL, "em").idata


def test_a_fractional_weight_is_located_before_equal_counts_are_grouped():
    with pytest.raises(ValueError, match=r"row 2 has 0\.5"):
        ppmix.fit(PoissonMixture(2), [7, 1, 1, 1], sample_weight=[1, 1, 0.5, 0.5])


@pytest.mark.parametrize("method", ["vb", "gibbs"])
def test_many_dependent_columns(method):
    rng = np.random.default_rng(0)
    labels = np.arange(500) % 2
    x = (rng.normal(size=(500, 3)) + 8 * labels[:, None]) @ rng.normal(size=(3, 60))
    with pytest.raises(ValueError, match="column 3 repeats, or is a linear combination"):
        ppmix.fit(GaussianMixture(2), x, method, seed=0)
    model = GaussianMixture(2, prior=ppmix.NormalWishart(0.0, 0.01, 62, 1.0), covariance="tied")
    fit = ppmix.fit(model, x, method, seed=0, **({"draws": 50} if method == "gibbs" else {}))
    assert (fit.predict() == labels).mean() in (0, 1)


def test_a_tied_start_far_wider_than_its_clusters():
    noise, labels = np.random.default_rng(0).normal(size=(400, 4)), np.arange(400) % 2
    start = {"means": [np.zeros(4), np.full(4, 1e8)], "covariances": [2.5e13 * np.eye(4)] * 2}
    fit = ppmix.fit(GaussianMixture(2, covariance="tied"), noise + 1e8 * labels[:, None], "em", init=start)
    pooled = (np.cov(noise[::2].T, ddof=0) + np.cov(noise[1::2].T, ddof=0)) / 2
    np.testing.assert_allclose(fit.params["covariances"][0], pooled, atol=1e-6)
    assert not fit.result.findings


def test_the_predictive_of_many_huge_counts():
    """With a weight of 10^7 the rate is all but known, and the predictive is a Poisson to a part in 10^7."""
    fit = ppmix.fit(PoissonMixture(1), [1e9], "vb", sample_weight=[1e7])
    new = 1e9 + np.array([0, 3e4, -7e4])
    np.testing.assert_allclose(fit.score_samples(new), stats.poisson.logpmf(new, 1e9), atol=1e-3)


def test_a_weight_too_large_to_count_is_refused_by_a_sampler():
    with pytest.raises(ValueError, match=r"2\^53, but row 1 has 1e\+19"):
        ppmix.fit(PoissonMixture(2), [1, 5, 9], "gibbs", sample_weight=[1, 1e19, 1])
