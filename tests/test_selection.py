"""Choosing K: the table against outside values, and the rule on made-up figures."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from math import log

import exact
import numpy as np
import pandas as pd
import pytest
from cases import dataset
from matplotlib import pyplot
from scipy.stats import multivariate_normal

import ppmix
from ppmix.checks.criteria import Criteria
from ppmix.checks.selection import Selection
from ppmix.data import as_data

GAUSSIAN, POISSON = ppmix.GaussianMixture(1), ppmix.PoissonMixture(1)
RNG = np.random.default_rng(0)
LABELS = RNG.choice(3, 300, p=[0.5, 0.3, 0.2])
BLOBS = RNG.normal(size=(300, 2)) + np.array([[0, 0], [15, 0], [0, 15]])[LABELS]


@pytest.fixture(scope="module")
def blobs():
    return ppmix.select(GAUSSIAN, BLOBS, range(1, 6), seed=0)


def test_three_clusters_are_found_and_fitted(blobs):
    assert (blobs.k, blobs.decided, blobs.fit.model.k, blobs.fit.method) == (3, True, 3, "gibbs")
    assert len({each.model.prior for each in blobs.candidates} | {blobs.fit.model.prior}) == 1
    assert list(blobs.table["occupied"]) == [1, 2, 3, 3, 3]


def test_for_separate_clusters_the_elbo_with_its_mirrors_is_the_evidence(blobs):
    truth = exact.log_rows(blobs.model, BLOBS, [np.flatnonzero(k == LABELS) for k in range(3)])
    truth += exact.log_labels(blobs.model, np.bincount(LABELS)) + log(6)
    assert blobs.table.loc[3, ["elbo", "evidence"]].tolist() == pytest.approx([truth, truth], abs=0.01)
    assert (blobs.table["elbo"] < blobs.table["evidence"] + 3 * blobs.table["evidence_error"] + 1e-3).all()


def test_spare_components_cost_what_their_empty_weights_do(blobs):
    rows = exact.log_rows(blobs.model, BLOBS, [np.flatnonzero(k == LABELS) for k in range(3)])
    for k, mirrors in ((4, 24), (5, 60)):
        labels = exact.log_labels(replace(blobs.model, k=k), np.bincount(LABELS, minlength=k))
        assert blobs.table.loc[k, "elbo"] == pytest.approx(rows + labels + log(mirrors), abs=0.01)


def test_only_candidates_far_behind_are_fitted_in_haste(blobs):
    quick = ppmix.select(GAUSSIAN, BLOBS, range(1, 6), evidence=False, seed=0)
    assert [each.hasty for each in quick.candidates] == [True, False, False, True, True]
    assert not any(each.hasty for each in blobs.candidates)
    assert (quick.k, quick.decided) == (3, True) and "Only k=2 and k=3 got a full search" in str(quick)
    np.testing.assert_allclose(quick.table["bic"][:3], blobs.table["bic"][:3])


def test_bic_finds_what_a_heavy_prior_hides_from_vb():
    model = replace(GAUSSIAN, alpha=0.01, prior=ppmix.NormalWishart(5.0, 1.0, 1e4, 1e-7))
    selection = ppmix.select(model, BLOBS, range(1, 7), evidence=False, seed=0)
    assert set(selection.table["occupied"]) == {1}
    assert "BIC, which uses no prior, prefers k=3" in selection.headline


def test_clusters_too_far_apart_to_merge():
    x = np.random.default_rng(0).normal(size=(600, 3)) + 1e8 * (np.arange(600)[:, None] % 3)
    assert ppmix.select(GAUSSIAN, x, range(1, 6), evidence=False, seed=0).k == 3


def test_text_json_and_picture(blobs):
    assert str(blobs).startswith("Recommended: k=3. The data decide.")
    assert max(map(len, str(blobs).splitlines())) < 80
    record = json.loads(json.dumps(blobs.to_dict(), allow_nan=False))
    assert [row["k"] for row in record["table"]] == [1, 2, 3, 4, 5]
    figure = blobs.plot()
    drawn = {bars.get_label(): bars[0].get_ydata() for bars in figure.axes[0].containers}
    assert list(drawn["-BIC / 2"]) == pytest.approx((blobs.table["bic"].min() - blobs.table["bic"]) / 2)
    pyplot.close(figure)


def test_bic_and_icl_on_old_faithful():
    x = dataset("faithful").to_numpy()
    selection = ppmix.select(GAUSSIAN, x, [1, 2], evidence=False, method="em", seed=0)
    weights, means, covariances = selection.fit.params.values()
    joint = weights * np.transpose([multivariate_normal(means[k], covariances[k]).pdf(x) for k in range(2)])
    row = selection.table.loc[2]
    assert row["bic"] == pytest.approx(2 * 1130.26396 + 11 * log(272), abs=0.02)
    assert row["icl"] == pytest.approx(-2 * np.log(joint.max(axis=1)).sum() + 11 * log(272), abs=0.05)
    assert np.isnan(row["evidence"])
    assert not selection.decided
    assert "largest k" in selection.headline


def test_loo_meets_leaving_each_row_out():
    x = np.random.default_rng(0).poisson(6, 40)[:, None]
    selection = ppmix.select(POISSON, x, [1], loo=True, seed=0)
    log_p = lambda rows: exact.log_rows(selection.model, x, [rows])  # noqa: E731
    truth = sum(log_p(range(40)) - log_p(np.delete(np.arange(40), row)) for row in range(40))
    assert selection.table.loc[1, "loo"] == pytest.approx(truth, abs=0.1)  # 4,000 draws give an error of 0.02


def test_covariance_structures():
    x = np.column_stack([BLOBS[:, 0], BLOBS[:, 0] + 0.3 * BLOBS[:, 1]])
    selection = ppmix.select(GAUSSIAN, x, range(2, 5), covariance="all", evidence=False, seed=0)
    assert (selection.k, selection.model.covariance) == (3, "tied")
    assert selection.table.index.names == ["k", "covariance"]
    assert len(selection.table) == 12
    assert len(selection.plot().axes) == 4
    pyplot.close("all")


def test_counts_with_exposure():
    rng = np.random.default_rng(0)
    exposure = rng.uniform(0.5, 5, 200)
    x = rng.poisson(rng.choice([2, 20], 200) * exposure)
    assert ppmix.select(POISSON, x, range(1, 5), exposure=exposure, seed=0).k == 2


def test_weights_are_repeats():
    weight, options = np.arange(300) % 3, {"k": [2, 3], "evidence": False, "seed": 0}
    model = replace(GAUSSIAN, prior=ppmix.NormalWishart(5.0, 0.01, 4, 0.3))
    weighted = ppmix.select(model, BLOBS, sample_weight=weight, **options).table
    repeated = ppmix.select(model, BLOBS.repeat(weight, axis=0), **options).table
    pd.testing.assert_frame_equal(weighted, repeated, atol=0.05, rtol=0)


def test_k_past_the_distinct_rows():
    selection = ppmix.select(POISSON, [0, 0, 1, 1, 30, 30, 30], range(1, 6), seed=0)
    assert selection.k == 2
    assert selection.table["bic"].isna().tolist() == [False, False, False, True, True]
    assert selection.table["evidence"].notna().all()
    assert "At k=4, k=5 the likelihood has no maximum" in str(selection)


def test_one_row_decides_nothing():
    selection = ppmix.select(GAUSSIAN, [1.0], range(1, 4), seed=0)
    assert (selection.k, selection.decided) == (1, False)


def test_a_collapse_gives_no_bic():
    selection = ppmix.select(GAUSSIAN, [1.0, 2.0] * 15, [1, 2], evidence=False, seed=0)
    assert selection.table["bic"].isna().tolist() == [False, True]


def test_large_data_skip_the_evidence_and_say_so():
    rng = np.random.default_rng(0)
    selection = ppmix.select(GAUSSIAN, rng.normal(rng.choice([0, 6], 40_000)), range(1, 4), seed=0)
    assert (selection.k, selection.decided, selection.method) == (2, True, "vb")
    assert "The evidence was skipped" in str(selection)


def test_an_executor_changes_nothing(blobs):
    with ThreadPoolExecutor(2) as executor:
        shared = ppmix.select(GAUSSIAN, BLOBS, range(1, 6), executor=executor, seed=0)
    assert shared.to_dict() == blobs.to_dict()


@pytest.mark.parametrize(
    ("evidences", "bics", "k", "doubt"),
    [
        ([-50, -20, -20.4, -21], [9, 1, 2, 3], 2, None),
        ([-50, -20, -19.6, -21], [9, 1, 2, 3], 2, "k=3 (+0.4 nats)"),
        ([-22, -20, -21, -22], [9, 1, 2, 3], 1, "k=2 (+2.0 nats)"),
        ([-50, -24, -20, -21], [9, 1, 2, 3], 2, "k=3 (+4.0 nats)"),
        ([-50, -30, -20, -21], [9, 1, 2, 3], 3, "BIC, which uses no prior, prefers k=2"),
        ([-50, -40, -30, -20], [4, 3, 2, 1], 4, "largest k"),
    ],
)
def test_the_rule(evidences, bics, k, doubt):
    candidates = [
        Criteria(replace(GAUSSIAN, k=each), each, value - 2, bic, bic, value, 0.01)
        for each, value, bic in zip(count(1), evidences, bics)
    ]
    selection = Selection(candidates, as_data(GAUSSIAN, BLOBS), "vb", 0)
    assert (selection.k, selection.decided) == (k, doubt is None)
    assert (doubt or "The data decide") in selection.headline


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (GAUSSIAN, {"k": []}, ValueError, "k is empty"),
        (GAUSSIAN, {"k": range(3)}, ValueError, "k must be at least 1"),
        (GAUSSIAN, {"k": "1-8"}, TypeError, "k must be whole numbers"),
        (GAUSSIAN, {"k": range(1, 10**12)}, ValueError, "at most 200 values"),
        (GAUSSIAN, {"covariance": "round"}, ValueError, "covariance must be one of"),
        (GAUSSIAN, {"method": "magic"}, ValueError, "method must be one of"),
        (GAUSSIAN, {"method": "em", "draws": 5}, TypeError, "no option 'draws'"),
        (GAUSSIAN, {"evidence": True, "sample_weight": 0.5}, ValueError, "whole sample_weight"),
        (POISSON, {"covariance": "all"}, ValueError, "covariance is for Gaussian"),
        (replace(GAUSSIAN, weights="dirichlet_process"), {}, ValueError, "no k to select"),
    ],
)
def test_bad_arguments(model, options, error, message):
    with pytest.raises(error, match=message):
        ppmix.select(model, np.arange(10), **options)


@pytest.mark.parametrize(
    ("name", "model", "groups"),
    [("faithful", GAUSSIAN, 2), ("iris", GAUSSIAN, 3), ("insect_sprays", ppmix.PoissonMixture(1), 2)],
)
def test_classic_data_get_their_usual_number_of_groups(name, model, groups):
    assert ppmix.select(model, dataset(name), range(1, 6), seed=0).k == groups
