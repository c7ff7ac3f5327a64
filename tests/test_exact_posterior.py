"""Every hand-written sampler against the sum over all labellings, and VB's bound against the evidence."""

from dataclasses import replace

import exact
import numba
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import ppmix
from ppmix import Gamma, GaussianMixture, NormalWishart, PoissonMixture
from ppmix.compiled import blocks, lanes
from ppmix.compiled.rows import as_rows
from ppmix.data import as_data
from ppmix.families import family_of
from ppmix.inference.handwritten.degeneracy import scatter_matrices
from ppmix.inference.handwritten.problem import Problem
from ppmix.results import convergence

POINTS = np.array(
    [[0.1, 0.3], [-0.6, 0.2], [0.4, -0.5], [2.1, 1.6], [2.9, 2.4], [1.2, 1.1], [2.4, 1.2], [-0.2, 0.9]]
)
COUNTS = np.array([[0, 2], [1, 0], [3, 1], [2, 2], [7, 3], [9, 5], [5, 8], [12, 4.0]])
EXPOSURE = np.array([0.5, 1, 2, 1, 1.5, 3, 0.7, 2])
SCALES = {
    "full": [[0.8, 0.3], [0.3, 0.5]],
    "tied": [[0.8, 0.3], [0.3, 0.5]],
    "diag": [0.8, 0.5],
    "spherical": 0.6,
}


def gaussian(covariance, k=3, **more):
    prior = NormalWishart([1.0, 0.5], 0.4, 3.5, SCALES[covariance])
    return GaussianMixture(k, 0.8, prior, covariance, **more)


def poisson(k=3, **more):
    return PoissonMixture(k, 0.8, Gamma([1.5, 2.0], [0.4, 0.6]), **more)


CASES = {name: (gaussian(name), POINTS, None) for name in SCALES} | {
    "tied, whitened once": (
        GaussianMixture(3, 0.8, NormalWishart(1.0, 0.4, 5.5, 0.4), "tied"),
        np.column_stack([POINTS, COUNTS / 4]),
        None,
    ),
    "poisson": (poisson(), COUNTS, None),
    "exposure": (poisson(), COUNTS, EXPOSURE),
}


def densities(model, draws, point):
    """p(point | each draw), which no labelling changes, written without ppmix."""
    if "rates" in draws:
        each = stats.poisson.pmf(point, draws["rates"]).prod(axis=-1)
    else:
        gap = point - draws["means"]
        distance = np.einsum("...i,...ij,...j", gap, np.linalg.inv(draws["covariances"]), gap)
        each = np.exp(-distance / 2) / np.sqrt(np.linalg.det(2 * np.pi * draws["covariances"]))
    return (draws["weights"] * each).sum(axis=-1)


def assert_mean(values, expected):
    assert abs(values.mean() - expected) < 4 * convergence.mcse(values[None])[0]


def assert_exact(fit, model, x, exposure=None):
    for point, expected in zip(x[[0, 4]], exact.predictive(model, x, x[[0, 4]], exposure), strict=True):
        assert_mean(densities(model, fit.draws, point), expected)
    labels, joint = exact.labellings(model, x, exposure)
    largest = (labels[:, :, None] == np.arange(model.k)).sum(axis=1).max(axis=1)
    assert_mean(fit.posterior.sample_stats["counts"].max(axis=-1), np.exp(joint - logsumexp(joint)) @ largest)


@pytest.mark.parametrize("method", ["gibbs", "collapsed"])
@pytest.mark.parametrize("case", CASES)
def test_samplers_match_the_sum_over_labellings(case, method):
    model, x, exposure = CASES[case]
    assert_exact(ppmix.fit(model, x, method, exposure=exposure, draws=8000, seed=1), model, x, exposure)


@pytest.mark.parametrize("method", ["gibbs", "collapsed"])
def test_weights_sample_as_repeated_rows(method):
    weight, model = np.array([3, 0, 1, 2, 0, 1, 0, 1]), gaussian("full")
    fit = ppmix.fit(model, POINTS, method, sample_weight=weight, draws=8000, seed=2)
    assert_exact(fit, model, POINTS.repeat(weight, axis=0))


def test_gibbs_on_truncated_sticks_matches_the_sum_over_labellings():
    """With three sticks the truncation matters, and so does the Metropolis test on their order."""
    model = poisson(weights="dirichlet_process")
    fit = ppmix.fit(model, COUNTS, "gibbs", draws=8000, seed=3)
    assert_exact(fit, model, COUNTS)
    labels, joint = exact.labellings(model, COUNTS)
    first = np.take_along_axis(fit.posterior.sample_stats["counts"], fit.posterior.order.argsort(), -1)[
        ..., 0
    ]
    assert_mean(first, np.exp(joint - logsumexp(joint)) @ (labels == 0).sum(axis=1))


@pytest.mark.parametrize(("method", "k"), [("gibbs", 20), ("collapsed", 8)])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_number_of_clusters_matches_the_sum_over_partitions(family, method, k):
    sticks = {"k": k, "weights": "dirichlet_process"}
    model, x = (gaussian("full", **sticks), POINTS) if family == "gaussian" else (poisson(**sticks), COUNTS)
    fit = ppmix.fit(model, x, method, draws=3000, seed=4)
    occupied = (fit.posterior.sample_stats["counts"] > 0).sum(axis=-1)
    for number, chance in enumerate(exact.cluster_counts(model, x)):
        if chance > 0.01:
            assert_mean(1.0 * (occupied == number), chance)
            assert fit.cluster_counts()[number] == pytest.approx((occupied == number).mean())


@numba.njit
def left_out(predictive, rows, out):
    block = blocks.new_block(rows.x.shape[1], 0)
    blocks.fill(block, rows.x, rows.weight, rows.exposure, 0)
    block.density[: lanes.WIDTH] = -1
    block.density[: len(rows.x)] = rows.labels
    for k in range(len(out)):
        lanes.store(out, (k, 0), predictive.log_density(k, block, 0, lanes.load(block.density, 0)))


@pytest.mark.parametrize("case", CASES)
def test_a_row_given_the_others_is_a_ratio_of_evidences(case):
    model, x, exposure = CASES[case]
    labels, family = np.array([0, 0, 1, 0, 1, 1, 1, 0]), family_of(model, x.shape[1])
    rows, found = as_rows(x, None, exposure, labels), np.empty((3, lanes.WIDTH))
    left_out(family.prior(3).update(rows.tally(labels, 3, family.cross)).predictive(), rows, found)

    def evidence(row, label):
        moved = np.where(np.arange(8) == row, label, labels)
        clusters = [np.flatnonzero(moved == k) for k in range(3) if k in moved]
        return exact.log_rows(model, x, clusters, exposure)

    expected = [[evidence(row, k) - evidence(row, -1) for row in range(8)] for k in range(3)]
    np.testing.assert_allclose(found[:, :8] + family.log_base(rows), expected, atol=1e-11)


def test_coclustering_matches_the_sum_over_labellings():
    model = gaussian("full", k=2)
    together = ppmix.fit(model, POINTS, "collapsed", draws=8000, seed=5).coclustering()
    # Each cell averages 4000 thinned values in [0, 1], so its standard error is below 0.5 / sqrt(4000).
    np.testing.assert_allclose(together, exact.coclustering(model, POINTS), atol=4 * 0.008)


@pytest.mark.parametrize("case", CASES)
def test_with_one_component_the_elbo_is_the_evidence_and_the_predictive_is_exact(case):
    model, x, exposure = CASES[case]
    model = replace(model, k=1)
    fit = ppmix.fit(model, x, "vb", exposure=exposure, seed=0)
    assert fit.objective == pytest.approx(exact.log_evidence(model, x, exposure), abs=1e-9)
    assert fit.params["weights"].tolist() == [1.0]
    new = np.tile([[0.0, 1.0], [4.0, 7.0]], x.shape[1] // 2)
    scores = fit.score_samples(new, exposure=None if exposure is None else 1)
    np.testing.assert_allclose(np.exp(scores), exact.predictive(model, x, new, exposure), rtol=1e-9)


@pytest.mark.parametrize("weights", ["dirichlet", "dirichlet_process"])
@pytest.mark.parametrize("case", CASES)
def test_when_one_labelling_holds_all_the_mass_the_elbo_is_its_joint_density(case, weights):
    model, x, exposure = CASES[case]
    x = x + np.where(np.arange(8) < 5, 0, 4000)[:, None]
    prior = replace(model.prior, **({"beta": 1e-8} if model.family == "gaussian" else {"rate": 1e-3}))
    model = replace(model, k=2, prior=prior, weights=weights)
    fit = ppmix.fit(model, x, "vb", exposure=exposure, seed=0)
    assert fit.objective == pytest.approx(exact.labellings(model, x, exposure)[1].max(), abs=1e-6)


def test_any_few_components_of_a_pooled_pass_make_a_covariance():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 3)) * np.where(np.arange(600)[:, None] < 300, [4, 1, 1], [1, 1, 4])
    x[:300, 1] += 12
    x = np.column_stack([x, x.sum(axis=1) + 0.01 * rng.normal(size=600)])
    model, halves = GaussianMixture(2, covariance="tied"), (x[:300], x[300:])
    problem, pooled = Problem(model, as_data(model, x)), sum(np.cov(half.T, ddof=0) for half in halves) / 2
    params = {
        "weights": np.full(2, 0.5),
        "means": [h.mean(axis=0) for h in halves],
        "covariances": [pooled] * 2,
    }
    for scatter in scatter_matrices(problem.rows.gather(*problem.family.mixture(params), None)[0]):
        np.testing.assert_allclose(scatter, 300 * np.tril(pooled), rtol=1e-6, atol=1e-4)


@pytest.mark.parametrize("weight", [3, 60, 5000, 10**9])
def test_a_row_s_weight_is_shared_by_a_binomial(weight):
    components = family_of(poisson(), 1).parameters({"rates": np.ones((3, 1))})
    rows, shares, rng = as_rows([[1.0]], [weight]), np.array([0.2, 0.7, 0.1]), np.random.default_rng(0)
    counts = np.array([rows.gather(components, np.log(shares), rng)[0].n for _ in range(5000)])
    assert (counts.sum(axis=1) == weight).all()
    for drawn, share in zip(counts.T, shares, strict=True):
        law = stats.binom(weight, share)
        uniform = law.cdf(drawn) - rng.random(len(drawn)) * law.pmf(drawn)
        assert stats.kstest(uniform, "uniform").pvalue > 1e-3
