"""The evidence, against sums over all labellings, published figures and closed forms."""

from dataclasses import replace
from itertools import permutations
from math import log

import exact
import numpy as np
import pytest
from cases import dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import ppmix
from ppmix.checks.evidence import Evidence, estimate
from ppmix.checks.evidence.bridge import solve
from ppmix.checks.evidence.matchings import Partitions
from ppmix.checks.evidence.partitions import log_mirrors, log_partition
from ppmix.compiled.rows import as_rows
from ppmix.data import as_data
from ppmix.families import family_of
from ppmix.families.weights import weight_prior
from ppmix.inference.handwritten.problem import Problem
from ppmix.inference.handwritten.vb import Modes

POINTS = np.array(
    [[0.1, 1], [-0.6, 0.4], [0.5, -0.2], [2.9, 3.1], [3.6, 2.2], [2.4, 2.6], [-2, 4], [1.4, 1.5]]
)
COUNTS = np.array([[0, 2], [1, 0], [1, 3], [3, 1], [7, 5], [9, 0], [12, 8], [4, 4]])
EXPOSURE = np.array([1, 0.5, 0.5, 2, 1, 1.5, 1, 1])
PRIOR = ppmix.NormalWishart([1.0, 1.5], 0.3, 3.5, 0.6)
FEW_ROWS = {
    name: (ppmix.GaussianMixture(3, 0.7, PRIOR, name), POINTS, None)
    for name in ("full", "tied", "diag", "spherical")
} | {"poisson": (ppmix.PoissonMixture(3, 0.7, ppmix.Gamma(1.5, 0.4)), COUNTS, EXPOSURE)}


@pytest.fixture(
    scope="module", params=[(c, w) for c in FEW_ROWS for w in ("dirichlet", "dirichlet_process")], ids=str
)
def few(request):
    model, x, exposure = FEW_ROWS[request.param[0]]
    model = replace(model, weights=request.param[1])
    return model, x, exposure, exact.log_evidence(model, x, exposure)


def test_a_handful_of_rows_is_summed_exactly(few):
    model, x, exposure, truth = few
    found = ppmix.evidence(model, x, exposure=exposure)
    assert (found.method, found.error, found.usable) == ("exact", 0, True)
    assert found.value == pytest.approx(truth, abs=1e-9)


def test_each_estimator_meets_the_exact_sum_within_its_error(few):
    model, x, exposure, truth = few
    problem, rng = Problem(model, as_data(model, x, exposure=exposure)), np.random.default_rng(0)
    particles = estimate._by_particles(problem, 0.002, rng)  # far fewer particles than partitions
    for found in (particles, estimate._by_bridge(Modes.find(problem, rng), 0.3, rng)):
        assert 0 < found.error < 0.1
        assert abs(found.value + problem.log_base - truth) < 4 * found.error


def test_a_weight_is_a_repeated_row():
    model, x, _ = FEW_ROWS["full"]
    weight = np.array([2, 0, 1, 3, 0, 0, 1, 0])
    truth = exact.log_evidence(model, x.repeat(weight, axis=0))
    assert ppmix.evidence(model, x, sample_weight=weight).value == pytest.approx(truth, abs=1e-9)


@pytest.mark.parametrize("shift", [0, 1e9])
def test_one_component_has_a_closed_form(shift):
    x = dataset("faithful").to_numpy() + shift
    found = ppmix.evidence(ppmix.GaussianMixture(1), x)
    assert found.method == "exact"
    assert found.value == pytest.approx(exact.log_rows(found.model, x, [range(len(x))]), abs=1e-4)


@pytest.mark.parametrize(("k", "published"), [(3, -227.07), (5, -226.27)])
def test_galaxies(k, published):
    x = dataset("galaxies").iloc[:, -1].to_numpy() / 1000
    prior = ppmix.NormalWishart(x.mean(), 2.6 / np.ptp(x), 2.56, 1 / (0.72 * x.var()))
    found = ppmix.evidence(ppmix.GaussianMixture(k, prior=prior), x, seed=0)
    assert found.value == pytest.approx(published, abs=0.05)
    assert found.error < 0.025
    assert f"{found.value:.3f} +/- " in str(found)


@pytest.mark.parametrize(
    ("n", "d", "apart", "weights"),
    [(3000, 12, 40, "dirichlet"), (3000, 12, 40, "dirichlet_process"), (300, 2, 1e6, "dirichlet")],
)
def test_separate_clusters_have_one_partition_and_all_its_labellings(n, d, apart, weights):
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [6 * n // 10, 3 * n // 10, n // 10])
    x = rng.normal(size=(n, d)) + apart * np.eye(d)[0] * labels[:, None]
    found = ppmix.evidence(ppmix.GaussianMixture(3, weights=weights), x, effort=0.1, seed=0)
    truth = exact.log_rows(found.model, x, [np.flatnonzero(labels == k) for k in range(3)])
    truth += logsumexp([exact.log_labels(found.model, order) for order in permutations(np.bincount(labels))])
    assert found.error < 0.05
    assert abs(found.value - truth) < 4 * found.error + 1e-4


def test_overlapping_counts_meet_quadrature():
    """Three parameters are few enough for a grid, however many rows there are."""
    from scipy.stats import gamma, poisson

    rng = np.random.default_rng(0)
    x = rng.poisson(rng.choice([110, 140], 20_000))
    values, repeats = np.unique(x, return_counts=True)
    w, a, b = np.linspace(0.46, 0.54, 41), np.linspace(108.5, 111.5, 41), np.linspace(138.5, 141.5, 41)
    low, high = poisson.pmf(values, a[:, None])[:, None], poisson.pmf(values, b[:, None])
    joint = np.array([np.log(each * low + (1 - each) * high) @ repeats for each in w])
    joint += gamma.logpdf(a, 2, scale=50)[:, None] + gamma.logpdf(b, 2, scale=50)
    truth = logsumexp(joint) + log(2 * 0.002 * 0.075**2)
    found = ppmix.evidence(ppmix.PoissonMixture(2, prior=ppmix.Gamma(2, 0.02)), x, effort=0.1, seed=0)
    assert found.method == "bridge sampling"
    assert abs(found.value - truth) < 4 * found.error < 0.3


def test_chains_that_cannot_mix_are_not_trusted():
    """Two components over three equal clusters in a triangle: three modes, and no way between them."""
    rng = np.random.default_rng(0)
    corners = 30 * np.array([[1, 0], [-0.5, 0.75**0.5], [-0.5, -(0.75**0.5)]])
    turns = [np.array([[c, s], [-s, c]]) / 30 for c, s in corners]
    cluster = rng.normal(size=(1000, 2)) + corners[0]
    x = np.vstack([cluster @ turn for turn in turns])
    model = ppmix.GaussianMixture(2, prior=ppmix.NormalWishart(0.0, 0.01, 3, 1.0))
    one_mode = exact.log_rows(model, x, [range(1000), range(1000, 3000)]) + exact.log_labels(
        model, [1000, 2000]
    )
    found = ppmix.evidence(model, x, effort=0.1, seed=0)
    assert not found.usable
    assert abs(found.value - (one_mode + log(3 * 2))) < 2 * found.error


@settings(max_examples=5)
@given(st.floats(-8, 8), st.permutations(range(8)))
def test_units_and_row_order(power, order):
    model = ppmix.GaussianMixture(2)
    moved = ppmix.evidence(model, POINTS[order] * 10**power).value
    assert moved + POINTS.size * power * log(10) == pytest.approx(
        ppmix.evidence(model, POINTS).value, abs=1e-6
    )


def test_the_seed_fixes_the_estimate():
    x = dataset("faithful")
    first, again, other = (
        ppmix.evidence(ppmix.GaussianMixture(3), x, effort=0.05, seed=s) for s in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.parametrize("weights", ["dirichlet", "dirichlet_process"])
def test_the_prior_of_a_partition_sums_its_labellings(weights):
    model, counts = ppmix.PoissonMixture(5, 1.7, weights=weights), np.array([4.0, 0, 9, 1, 0])
    truth = logsumexp([exact.log_labels(model, order) for order in set(permutations(counts))])
    assert log_partition(weight_prior(model), counts) == pytest.approx(truth)
    assert log_mirrors(weight_prior(model), counts) == pytest.approx(truth - exact.log_labels(model, counts))


def test_matchings_sum_every_assignment_of_clusters_to_components():
    rng, labels = np.random.default_rng(0), np.array([0, 0, 0, 2, 2, 3, 3, 0])
    weights, means = rng.dirichlet(np.full(4, 3.0)), rng.normal(1.5, 1, (4, 2))
    covariances = np.array([[[v, 0.8], [0.8, 3]] for v in (2, 3, 4, 5)])
    scores = np.log(weights) + np.transpose(
        [multivariate_normal(*each).logpdf(POINTS) for each in zip(means, covariances, strict=True)]
    )
    truth = logsumexp([scores[range(8), np.array(order)[labels]].sum() for order in permutations(range(4))])
    partitions = Partitions(family_of(FEW_ROWS["full"][0], 2), [as_rows(POINTS).tally(labels, 4, 2)])
    found = partitions.log_joint(
        {"weights": weights[None], "means": means[None], "covariances": covariances[None]}, 99
    )
    assert found.item() - 8 * log(2 * np.pi) == pytest.approx(truth, abs=1e-4)


def test_the_bridge_finds_a_known_constant():
    rng = np.random.default_rng(0)
    ratio = lambda z: 7 + (z**2 - (z - 1) ** 2) / 2  # noqa: E731
    value, overlap = solve(ratio(rng.normal(1, 1, 5000)), ratio(rng.normal(0, 1, 5000)))
    assert abs(value - 7) < 4 * np.sqrt(2 / overlap - 2 / 5000) < 0.05


def test_an_estimate_that_falls_short_of_another_or_of_the_elbo_is_set_aside():
    model = ppmix.GaussianMixture(2)
    floor, short = (
        Evidence(-20, np.inf, "lower bound", model),
        Evidence(-15, 0.01, "precise but short", model),
    )
    higher = Evidence(-10, 0.3, "higher", model)
    assert estimate.reconciled([short, higher], floor) == higher
    assert estimate.reconciled([replace(short, value=-10.2), higher], floor).error == 0.01
    fallen = estimate.reconciled([replace(short, value=-25), None], floor)
    assert fallen == floor
    assert not fallen.usable
    assert "NOT usable" in str(fallen)
    assert fallen.to_dict()["error"] is None


@pytest.mark.parametrize(
    ("k", "x", "options", "message"),
    [
        (63, POINTS, {}, "limited to k=62"),
        (2, POINTS, {"sample_weight": np.full(8, 0.5)}, "whole sample_weight .* row 0"),
        (2, np.zeros((5, 200)), {}, r"k \* columns\^2"),
        (60, np.zeros((10**6, 1)), {}, "rows at k=60"),
        (2, POINTS, {"effort": 0}, "effort must be positive"),
        (2, POINTS, {"effort": 1e6}, "effort must be at most"),
    ],
)
def test_limits_are_refused(k, x, options, message):
    with pytest.raises(ValueError, match=message):
        ppmix.evidence(ppmix.GaussianMixture(k), x, **options)
