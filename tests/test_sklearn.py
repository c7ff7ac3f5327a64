"""The estimators behave as scikit-learn's own do."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from cases import dataset
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import ppmix
from ppmix.sklearn import GaussianMixture, PoissonMixture

FAITHFUL, COUNTS = dataset("faithful"), dataset("insect_sprays")[["count"]]


def exceptions(estimator):
    check = "check_sample_weight_equivalence_on_dense_data"
    if isinstance(estimator, PoissonMixture):
        return {check: "its data are fractions, not counts"}
    if (estimator.method, estimator.covariance_type) == ("em", "full"):
        return {check: "it has more columns than rows, where a full covariance has no maximum likelihood"}
    return {}


@parametrize_with_checks(
    [GaussianMixture(), GaussianMixture(covariance_type="diag"), PoissonMixture(2)],
    expected_failed_checks=exceptions,
    xfail_strict=True,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_column_names_follow_scikit_learns_rules():
    check_dataframe_column_names_consistency("GaussianMixture", GaussianMixture())
    estimator = GaussianMixture().fit(FAITHFUL.rename(columns={"waiting": "id"}))
    assert estimator.fit_.data.names == ("eruptions", "id")
    assert not hasattr(estimator.fit(FAITHFUL.to_numpy()), "feature_names_in_")


@pytest.mark.parametrize("structure", ["full", "tied", "diag", "spherical"])
def test_from_the_same_start_every_attribute_is_scikit_learns(structure):
    precisions = {
        "full": [np.eye(2)] * 2,
        "tied": np.eye(2),
        "diag": np.ones((2, 2)),
        "spherical": np.ones(2),
    }
    start = {
        "weights_init": [0.5, 0.5],
        "means_init": [[4, 80], [2, 55]],
        "precisions_init": precisions[structure],
    }
    ours = GaussianMixture(2, covariance_type=structure, tol=1e-14, **start).fit(FAITHFUL)
    theirs = mixture.GaussianMixture(2, covariance_type=structure, tol=1e-14, reg_covar=0, **start).fit(
        FAITHFUL
    )
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_", "lower_bound_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-5, strict=True)
    for name in ("predict", "predict_proba", "score_samples", "score", "aic", "bic"):
        results = (getattr(each, name)(FAITHFUL[:100]) for each in (ours, theirs))
        np.testing.assert_allclose(*results, atol=1e-4, strict=True)
    assert ours.converged_ and ours.n_iter_ == len(ours.lower_bounds_) > 1


def test_a_grid_search_over_a_pipeline_prefers_two_components_to_one():
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(random_state=0))
    grid = {"gaussianmixture__n_components": [1, 2], "gaussianmixture__method": ["em", "vb"]}
    search = GridSearchCV(pipeline, grid, cv=KFold(3), error_score="raise").fit(FAITHFUL)
    assert search.best_params_["gaussianmixture__n_components"] == 2
    assert np.bincount(search.best_estimator_.fit_predict(FAITHFUL)).tolist() == [97, 175]


@pytest.mark.parametrize("method", ["kmeans", "em", "vb", "gibbs"])
def test_any_method_gives_what_fit_gives_and_survives_pickling(method):
    estimator = PoissonMixture(2, method=method, random_state=3).fit(COUNTS)
    fit = ppmix.fit(ppmix.PoissonMixture(2), COUNTS, method, seed=3)
    np.testing.assert_array_equal(estimator.predict_proba(COUNTS), fit.predict_proba(COUNTS))
    copy = pickle.loads(pickle.dumps(estimator))
    np.testing.assert_array_equal(copy.rates_, fit.params["rates"])
    np.testing.assert_array_equal(copy.score_samples(COUNTS), fit.score_samples(COUNTS))
    assert (
        copy.converged_ and copy.n_iter_ >= 1 and copy.lower_bound_ == pytest.approx(-229.85 / 72, abs=0.15)
    )
    assert [part.shape for part in copy.sample(5)] == [(5, 1), (5,)]


def test_weights_and_exposure_reach_the_fit_and_its_criteria():
    values, frequency = np.unique(COUNTS, return_counts=True)
    beside = {"sample_weight": frequency, "exposure": 2.0}
    estimator = PoissonMixture(2, random_state=0).fit(values[:, None], **beside)
    np.testing.assert_allclose(2 * estimator.rates_, [[3.4848], [15.8062]], atol=1e-3)
    assert estimator.bic(values[:, None], **beside) == pytest.approx(2 * 229.854506 + 3 * np.log(72))


def test_an_early_stop_warns_and_a_warm_start_goes_on():
    estimator = GaussianMixture(2, max_iter=2, means_init=[[3, 70], [3.5, 72]], warm_start=True)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        bounds = [estimator.fit(FAITHFUL).lower_bound_ for _ in range(3)]
    assert bounds[0] < bounds[1] < bounds[2] and not estimator.converged_
    with pytest.warns(ConvergenceWarning, match="Take more draws"):
        PoissonMixture(2, method="gibbs", options={"draws": 20}, random_state=0).fit(COUNTS)


def test_without_scikit_learn_the_import_names_the_extra():
    script = "import sys; sys.modules['sklearn'] = None; import ppmix.sklearn"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ppmix[sklearn]" in done.stderr.splitlines()[-1]
