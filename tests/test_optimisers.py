"""K-means, EM and VB: known optima, scikit-learn's steps, and objectives that never fall."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from cases import blobs, dataset
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.special import logsumexp
from sklearn import cluster, mixture

import ppmix
from ppmix import GaussianMixture, PoissonMixture
from ppmix.compiled.rows import as_rows
from ppmix.data import as_data
from ppmix.families import family_of
from ppmix.inference.handwritten.clarity import PLAIN, SUSPECT
from ppmix.inference.handwritten.lloyd import ROUNDS, cluster_in_steps
from ppmix.inference.handwritten.lloyd import cluster as cluster_whole
from ppmix.inference.handwritten.problem import Problem
from ppmix.inference.handwritten.proposals import Proposals

STRUCTURES = ["full", "tied", "diag", "spherical"]
FAITHFUL = dataset("faithful").to_numpy()


@pytest.mark.parametrize(
    ("name", "model", "published"),
    [
        ("faithful", GaussianMixture(2), -1130.26396),
        ("iris", GaussianMixture(3), -180.18548),
        ("galaxies", GaussianMixture(3), -769.615),
        ("discoveries", PoissonMixture(2), -210.217915),
        ("insect_sprays", PoissonMixture(2), -229.854506),
    ],
)
def test_em_reaches_the_published_optimum_from_every_seed(name, model, published):
    x = dataset(name)
    for seed in range(30):
        fit = ppmix.fit(model, x, "em", seed=seed)
        assert fit.objective == pytest.approx(published, abs=5e-4)
        assert fit.converged
    assert fit.score_samples(x).sum() == pytest.approx(fit.objective, abs=1e-8)


def test_many_restarts_do_not_fall_for_a_flattened_component():
    fit = ppmix.fit(GaussianMixture(3), dataset("iris"), "em", n_init=1500, seed=0)
    assert fit.objective == pytest.approx(-180.18548, abs=1e-4)


def test_clusters_that_lie_across_one_dominant_direction_are_found():
    rng = np.random.default_rng(0)
    labels = np.arange(200) % 4
    x = rng.normal(size=(200, 1)) * 40 + 3 * np.eye(5)[labels] + rng.normal(size=(200, 5)) * 0.5
    truth = {
        "means": [x[labels == k].mean(0) for k in range(4)],
        "covariances": [np.cov(x[labels == k].T) for k in range(4)],
    }
    best = ppmix.fit(GaussianMixture(4), x, "em", init=truth).objective
    for seed in range(5):
        assert ppmix.fit(GaussianMixture(4), x, "em", seed=seed).objective > best - 1e-3


@pytest.mark.parametrize("method", ["kmeans", "em"])
def test_each_of_many_clusters_is_found(method):
    rng = np.random.default_rng(0)
    centres = 9.0 * np.array(list(np.ndindex(6, 6)))
    labels = rng.integers(36, size=3000)
    x = centres[labels] + rng.normal(size=(3000, 2))
    for seed in range(10):
        found = ppmix.fit(GaussianMixture(36), x, method, seed=seed).params["means"]
        assert np.linalg.norm(found - centres[:, None], axis=-1).min(axis=1).max() < 0.5


def test_swaps_mend_a_start_that_lloyd_cannot():
    rng = np.random.default_rng(0)
    centres = 9.0 * np.array(list(np.ndindex(6, 6)))
    rows = as_rows(centres[rng.integers(36, size=3000)] + rng.normal(size=(3000, 2)))
    for uniforms in rng.random(
        (10, 36, 1)
    ):  # one trial for each seed, which leaves some clusters without any
        for rounds, mended in ((0, False), (ROUNDS, True)):
            found = cluster_whole(rows, uniforms, 50, 1e-6, rounds)[1]
            assert (np.linalg.norm(found - centres[:, None], axis=-1).min(axis=1).max() < 0.5) == mended


def test_a_start_made_in_steps_is_the_compiled_one():
    rows, uniforms = as_rows(blobs(2000, 3, 12)[0]), np.random.default_rng(0).random((12, 1))
    for whole, stepped in zip(
        *(f(rows, uniforms, 20, 1e-4, 8) for f in (cluster_whole, cluster_in_steps)), strict=True
    ):
        np.testing.assert_allclose(whole, stepped)


def verdict(model, x, labels):
    return Proposals(Problem(model, as_data(model, x)), np.random.default_rng(0)).clarity(labels)


@pytest.mark.parametrize("family", [*STRUCTURES, "poisson"])
def test_only_the_true_partition_of_separate_clusters_is_plain(family):
    rng = np.random.default_rng(0)
    labels, noise = np.arange(900) % 3, rng.normal(size=(900, 2))
    centres = np.array([[30, 30], [90, 30], [30, 120]])[labels]
    model = PoissonMixture(3) if family == "poisson" else GaussianMixture(3, covariance=family)
    x = rng.poisson(centres) if family == "poisson" else centres + 6 * noise
    assert verdict(model, x, labels) == PLAIN
    one_halved = np.where(labels == 0, x[:, 0] > 30, 2)
    assert verdict(model, x, one_halved) == SUSPECT
    assert verdict(replace(model, k=2), x, one_halved // 2) == SUSPECT


def test_a_cluster_with_a_core_is_not_plain():
    x, labels = blobs(900, 3, 2, spread=20.0)
    assert verdict(GaussianMixture(2), x, labels) == PLAIN
    core = (labels == 0) & (np.arange(900) % 2 == 0)
    x[core] = x[core].mean(axis=0) + 0.05 * (x[core] - x[core].mean(axis=0))
    assert verdict(GaussianMixture(2), x, labels) == SUSPECT


def test_em_does_not_stop_on_a_slow_stretch():
    rng = np.random.default_rng(1)
    x = np.append(rng.normal(0, 1, 300), rng.normal(1.8, 1, 100))
    fit = ppmix.fit(GaussianMixture(2), x, "em", seed=0)

    def loss(p):
        return -logsumexp(
            stats.norm.logpdf(x[:, None], p[1:3], np.exp(p[3:])) + np.log([p[0], 1 - p[0]]), 1
        ).sum()

    bounds = [(0.01, 0.99)] + [(None, None)] * 4
    assert fit.objective > -optimize.minimize(loss, [0.75, 0, 1.8, 0, 0], bounds=bounds, tol=1e-13).fun - 1e-5


@pytest.mark.parametrize(("d", "n"), [(1, 50), (3, 700), (9, 1500), (20, 1000), (37, 12_000)])
@pytest.mark.parametrize("covariance", STRUCTURES)
def test_em_takes_the_steps_that_scikit_learn_does(covariance, d, n):
    x, _ = blobs(n, d, 3, spread=1.5, seed=d)
    start = {
        "weights": np.array([0.2, 0.3, 0.5]),
        "means": x[:3],
        "covariances": np.array([4 * np.eye(d)] * 3),
    }
    precisions = {
        "full": [np.eye(d)] * 3,
        "tied": np.eye(d),
        "diag": np.ones((3, d)),
        "spherical": np.ones(3),
    }
    with warnings.catch_warnings(action="ignore"):
        theirs = mixture.GaussianMixture(
            3, covariance_type=covariance, tol=0, max_iter=6, reg_covar=0, weights_init=start["weights"],
            means_init=x[:3], precisions_init=np.array(precisions[covariance]) / 4,
        ).fit(x)  # fmt: skip
    ours = ppmix.fit(GaussianMixture(3, covariance=covariance), x, "em", init=start, max_iter=6, tol=0)
    assert len(ours.history) == 6
    np.testing.assert_allclose(ours.params["means"], theirs.means_, atol=1e-9)
    np.testing.assert_allclose(ours.score_samples(x), theirs.score_samples(x), atol=1e-9)
    np.testing.assert_allclose(ours.predict_proba(x), theirs.predict_proba(x), atol=1e-9)
    assert ours.bic == pytest.approx(theirs.bic(x))


def test_kmeans_takes_the_steps_that_scikit_learn_does():
    x, _ = blobs(900, 5, 7, spread=1.0)
    theirs = cluster.KMeans(7, init=x[:7], n_init=1, tol=0).fit(x)
    ours = ppmix.fit(GaussianMixture(7), x, "kmeans", init=x[:7], tol=1e-14)
    np.testing.assert_allclose(ours.params["means"], theirs.cluster_centers_, atol=1e-10)
    assert ours.objective == pytest.approx(theirs.inertia_)
    assert (ours.predict(x) == theirs.labels_).all()


def test_kmeans_refills_a_centre_that_has_no_rows():
    fit = ppmix.fit(GaussianMixture(3), FAITHFUL, "kmeans", init=[[2, 55], [4, 80], [1e4, 1e4]])
    assert fit.params["weights"].min() > 0.05


def test_em_with_vanishing_fixed_covariances_is_kmeans():
    family, means = family_of(GaussianMixture(3), 2), FAITHFUL[:3] + 0.01
    centres = ppmix.fit(GaussianMixture(3), FAITHFUL, "kmeans", init=means, tol=1e-14).params["means"]
    for _ in range(50):
        components = family.parameters({"means": means, "covariances": np.array([1e-9 * np.eye(2)] * 3)})
        means = as_rows(FAITHFUL).gather(components, np.log(np.full(3, 1 / 3)), None)[0].mean
    np.testing.assert_allclose(means, centres, rtol=1e-10)


def test_a_collapse_from_a_given_start_is_repaired_and_reported():
    x = np.append(np.random.default_rng(0).normal([[0], [6]], 1, (2, 100)), 2.9)
    start = {"means": [[3.0], [2.9]], "covariances": [[[9.0]], [[1e-4]]]}
    fit = ppmix.fit(GaussianMixture(2), x, "em", init=start, seed=0)
    assert fit.converged
    assert "restarted" in fit.diagnostics.codes
    np.testing.assert_allclose(np.sort(fit.params["means"].ravel()), [0, 6], atol=0.3)


def drawn(family, seed, n=80):
    x, labels = blobs(n, 2, 3, spread=2.0, seed=seed)
    if family == "poisson":
        return PoissonMixture(3), np.random.default_rng(seed).poisson(
            np.array([[1, 9], [6, 2], [15, 14]])[labels]
        )
    return GaussianMixture(3, covariance=family), x


FAMILIES, SEEDS = st.sampled_from([*STRUCTURES, "poisson"]), st.integers(0, 10**6)


@given(FAMILIES, st.sampled_from(["em", "vb", "kmeans"]), st.sampled_from([0, None]), SEEDS)
def test_objectives_are_monotone(family, method, tol, seed):
    model, x = drawn(family, seed)
    history = ppmix.fit(model, x, method, tol=tol, max_iter=40, seed=seed).history
    assert (np.diff(history) * (-1 if method == "kmeans" else 1) >= -1e-9).all()


@given(FAMILIES, st.sampled_from(["em", "vb", "kmeans"]), SEEDS)
def test_weights_are_repeats_and_row_order_is_nothing(family, method, seed):
    model, x = drawn(family, seed)
    rng = np.random.default_rng(seed)
    weight = rng.integers(0, 4, len(x))
    options = {"init": x[:3] + 0.37, "max_iter": 4, "tol": 0}
    if family != "poisson":
        options["init"] = {"means": options["init"], "covariances": [9 * np.eye(2)] * 3}
    weighted = ppmix.fit(model, x, method, sample_weight=weight, **options)
    repeated = ppmix.fit(model, rng.permutation(x.repeat(weight, axis=0)), method, **options)
    assert weighted.objective == pytest.approx(repeated.objective, rel=1e-9)
    assert weighted.bic == pytest.approx(repeated.bic, rel=1e-9)


@given(
    st.sampled_from(["full", "tied", "diag"]),
    st.sampled_from(["em", "vb"]),
    SEEDS,
    st.floats(-6, 6),
    st.floats(-6, 6),
)
def test_a_change_of_units_changes_nothing_else(covariance, method, seed, power, other_power):
    x, _ = blobs(90, 2, 2, spread=6.0, seed=seed)
    model, units = GaussianMixture(2, covariance=covariance), 10.0 ** np.array([power, other_power])
    plain, scaled = (ppmix.fit(model, rows, method, seed=0) for rows in (x, (x + 7) * units))
    assert scaled.objective == pytest.approx(plain.objective - len(x) * np.log(units).sum(), abs=1e-5)
    np.testing.assert_allclose(scaled.params["means"] / units - 7, plain.params["means"], atol=1e-3)


def test_weights_that_are_shares_give_the_same_em_fit():
    fit = ppmix.fit(GaussianMixture(2), FAITHFUL, "em", sample_weight=np.full(272, 1 / 272), seed=0)
    assert 272 * fit.objective == pytest.approx(-1130.26396, abs=1e-4)


def test_exposure_scales_the_rates():
    rng = np.random.default_rng(0)
    exposure, labels = rng.uniform(5, 40, 600), rng.integers(2, size=600)
    x = rng.poisson(np.array([0.3, 9.0])[labels] * exposure)
    fit = ppmix.fit(PoissonMixture(2), x, "em", exposure=exposure, seed=0)
    rates = [x[labels == k].sum() / exposure[labels == k].sum() for k in range(2)]
    np.testing.assert_allclose(fit.params["rates"], rates, rtol=1e-5)
    each = stats.poisson.logpmf(x[:, None], exposure[:, None] * fit.params["rates"]) + np.log(
        fit.params["weights"]
    )
    np.testing.assert_allclose(fit.score_samples(x, exposure=exposure), logsumexp(each, axis=1), atol=1e-9)
    with pytest.raises(ValueError, match="exposure"):
        fit.predict(x)


@pytest.mark.parametrize("seed", range(5))
def test_twenty_components_are_pruned_to_two_on_old_faithful(seed):
    pruned = ppmix.fit(GaussianMixture(20), FAITHFUL, "em", prune=True, seed=seed)
    assert pruned.objective == pytest.approx(-1130.26396, abs=1e-4)
    assert "2 components left" in pruned.headline
    assert ppmix.fit(GaussianMixture(20, alpha=1e-3), FAITHFUL, "vb", seed=seed).occupied == 2


@pytest.mark.parametrize("method", ["kmeans", "em", "vb"])
def test_a_small_far_cluster_in_many_rows_is_found(method):
    x, _ = blobs(200_000, 2, 2, spread=5.0)
    x[1000:1030] += 3000
    assert ppmix.fit(GaussianMixture(3), x, method, seed=0).params["weights"][2] == pytest.approx(
        30 / len(x), rel=0.05
    )


@pytest.mark.parametrize("n", [200, 6000])
def test_the_default_prior_does_not_depend_on_the_order_of_rows(n):
    x = blobs(n, 2, 3, spread=2.0)[0]
    given, ordered = (
        ppmix.fit(GaussianMixture(3), rows, "vb", seed=0).model.prior for rows in (x, x[x[:, 0].argsort()])
    )
    for name, value in given.as_dict().items():
        np.testing.assert_allclose(getattr(ordered, name), value, rtol=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_the_sample_is_independent_of_the_stream_that_made_the_data(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, 3000, p=[0.6, 0.3, 0.1])
    x = rng.normal(size=(3000, 4)) + np.outer(labels, [40, 0, 0, 0])
    assert (ppmix.fit(GaussianMixture(3), x, "em", seed=seed).predict() == labels).all()
