"""Planted faults each get the right finding, and healthy fits get none."""

import re
from functools import cache

import arviz as az
import numpy as np
import pytest
from cases import blobs, dataset
from scipy import stats
from scipy.special import logsumexp

import ppmix
from ppmix import Gamma, GaussianMixture, NormalWishart, PoissonMixture
from ppmix.results import convergence

FAITHFUL = dataset("faithful")
RNG = np.random.default_rng


@cache
def healthy():
    return ppmix.fit(GaussianMixture(2), FAITHFUL, seed=0)


def copied():
    return {name: array.copy() for name, array in healthy().draws.items()}


def diagnose(draws):
    return ppmix.diagnose(healthy().model, FAITHFUL, draws)


@pytest.mark.parametrize("method", ["em", "vb", "gibbs", "collapsed"])
@pytest.mark.parametrize(
    ("model", "x"),
    [
        (GaussianMixture(2), FAITHFUL),
        (GaussianMixture(3), dataset("iris")),
        (GaussianMixture(3, covariance="diag"), blobs(3000, 3, 3)[0]),
        (PoissonMixture(2), RNG(0).poisson(np.repeat([110, 140], [200, 300]))),
    ],
)
def test_a_healthy_fit_has_no_findings(model, x, method):
    fit = ppmix.fit(model, x, method, seed=0)
    assert fit.converged
    assert list(fit.diagnostics) == []


def test_healthy_draws_have_no_findings_in_any_container(tmp_path):
    healthy().idata.to_netcdf(tmp_path / "draws.nc")
    with_precisions = copied()
    with_precisions["precisions"] = np.linalg.inv(with_precisions.pop("covariances"))
    flipped = (
        healthy()
        .idata["posterior"]
        .to_dataset()
        .isel(feature=[1, 0], feature_bis=[1, 0])
        .transpose("draw", ...)
    )
    for draws in (with_precisions, healthy().idata, tmp_path / "draws.nc", flipped):
        assert diagnose(draws).codes == []


def test_swapped_labels_are_harmless():
    draws = copied()
    for array in draws.values():
        array[:2] = array[:2, :, ::-1].copy()
    found = diagnose(draws)
    assert found.codes == ["label_switching"]
    assert found.converged
    assert found.table["r_hat_before_relabelling"].max() > 1.5
    assert found.table["r_hat"].max() < 1.01


def test_components_that_differ_only_in_variance_are_told_apart():
    x = RNG(0).normal(size=2000) * np.repeat([1, 8], 1000)
    fit = ppmix.fit(GaussianMixture(2), x, seed=0)
    swap = RNG(1).random(fit.draws["weights"].shape[:2]) < 0.5
    draws = {name: array.copy() for name, array in fit.draws.items()}
    for array in draws.values():
        array[swap] = array[swap][:, ::-1]
    table = ppmix.compare(fit.model, x, [], reference="gibbs", others={"swapped": draws}, seed=0).table
    np.testing.assert_allclose(
        table["mean"].xs("swapped", level="method"), table["mean"].xs("gibbs", level="method")
    )


def test_a_stuck_chain_is_named_with_its_deficit():
    draws, one = copied(), ppmix.fit(GaussianMixture(1), FAITHFUL, seed=0)
    for name in ("means", "covariances"):
        draws[name][2] = one.draws[name][0, : draws[name].shape[1]]
    found = diagnose(draws)
    stuck = next(finding for finding in found if finding.code == "stuck_chain")
    assert not found.converged
    assert "Chain 2 " in stuck.message
    # The two maxima differ by 159.5 nats, and a posterior sits half a nat a parameter below its maximum.
    assert float(stuck.message.split(" is ")[2].split()[0]) == pytest.approx(159.5 - 3, abs=1)


def test_chains_in_different_modes_of_equal_height_are_flagged():
    x = (np.array([-30, 0, 30])[:, None] + stats.norm.ppf(np.linspace(0.01, 0.99, 60))).ravel()
    fit = ppmix.fit(GaussianMixture(2), x, draws=500, seed=0)
    assert {"several_modes", "not_mixed"} <= set(fit.diagnostics.codes)
    assert not fit.converged


@pytest.mark.parametrize("method", ["vb", "gibbs"])
def test_one_component_too_many(method):
    fit = ppmix.fit(GaussianMixture(3), blobs(300, 2, 2, spread=6)[0], method, seed=0)
    assert {"empty_components", "alike_components"} & set(fit.diagnostics.codes)


def test_covariances_that_are_too_large():
    draws = copied()
    draws["covariances"] *= 1.15
    (finding,) = diagnose(draws)
    assert finding.code == "wrong_posterior"
    size = re.search(r"covariances.* is (\d+)% too large", finding.message)
    assert int(size[1]) == pytest.approx(15, abs=4)


def test_means_that_vary_too_little():
    draws = copied()
    draws["means"] = (draws["means"] + draws["means"].mean(axis=(0, 1))) / 2
    (finding,) = diagnose(draws)
    assert re.search(r"means.* varies too little", finding.message)


def test_draws_are_not_blamed_for_what_noise_or_an_unknown_prior_could_explain():
    assert "wrong_posterior" not in diagnose({name: array[:1, :40] for name, array in copied().items()}).codes
    draws = copied()
    draws["covariances"] *= 1.04  # 0.04 / sqrt(2 / 175) = 0.37 posterior sds
    assert diagnose(draws).codes == ["wrong_posterior"]
    assert ppmix.diagnose(GaussianMixture(2), FAITHFUL, draws).codes == []


def test_too_few_draws_and_a_variable_that_never_moves():
    assert "low_ess" in diagnose({name: array[:, :60] for name, array in copied().items()}).codes
    draws = copied()
    draws["weights"][:] = [0.36, 0.64]
    assert "frozen" in diagnose(draws).codes


@pytest.mark.parametrize("method", ["em", "gibbs"])
def test_overdispersed_counts_and_heavy_tails(method):
    means = np.repeat([5, 60], 300)
    counts = RNG(0).negative_binomial(8, 8 / (8 + means))
    assert "overdispersed" in ppmix.fit(PoissonMixture(2), counts, method, seed=0).diagnostics.codes
    tails = RNG(0).standard_t(3, 1000) + np.repeat([0, 40], 500)
    assert "heavy_tails" in ppmix.fit(GaussianMixture(2), tails, method, seed=0).diagnostics.codes


def test_a_prior_that_outweighs_the_data():
    tight = PoissonMixture(2, prior=Gamma(5000, 500))
    assert "heavy_prior" in ppmix.fit(tight, dataset("insect_sprays"), "vb", seed=0).diagnostics.codes
    wrong_units = GaussianMixture(2, prior=NormalWishart(0, 0.01, 3, 1))
    assert "heavy_prior" in ppmix.fit(wrong_units, FAITHFUL / 1000, seed=0).diagnostics.codes


@pytest.mark.parametrize("method", ["vb", "gibbs", "collapsed"])
def test_a_truncation_that_binds(method):
    x = (40 * np.arange(5)[:, None] + RNG(0).normal(size=(5, 30))).ravel()
    options = {} if method == "vb" else {"draws": 300}
    short, long = (
        ppmix.fit(GaussianMixture(k, weights="dirichlet_process"), x, method, seed=0, **options)
        for k in (3, 25)
    )
    assert "truncation" in short.diagnostics.codes
    assert "truncation" not in long.diagnostics.codes
    assert np.bincount(long.clustering()).tolist()[:5] == pytest.approx([30] * 5, abs=1)


def test_samplers_go_on_until_arviz_is_satisfied():
    fit = ppmix.fit(PoissonMixture(2), dataset("discoveries")["discoveries"], seed=0)
    assert fit.draws["weights"].shape[1] > 1000
    assert az.rhat(fit.idata)["rates"].max() < 1.01
    assert az.ess(fit.idata)["rates"].min() > 400
    np.testing.assert_allclose(fit.summary()["ess_bulk"][2:], az.ess(fit.idata)["rates"])


@pytest.mark.parametrize("correlation", [0.0, 0.3, 0.6, 0.8, 0.9])
def test_the_quick_screen_passes_nothing_that_arviz_would_fail(correlation):
    values = RNG(0).normal(size=(60, 4, 1000))
    for draw in range(1, 1000):
        values[..., draw] += correlation * values[..., draw - 1]
    values[:30, 0] += np.linspace(0, 0.6, 30)[:, None] * values.std()
    passed = values[convergence._nearly_independent(values)]
    assert (len(passed) > 0) == (correlation < 0.7)
    assert all(az.rhat(each) < 1.01 and az.ess(each) > 400 for each in passed)


@pytest.mark.parametrize("method", ["vb", "collapsed"])
def test_pointwise_groups_come_on_request_and_serve_arviz(method):
    fit = ppmix.fit(GaussianMixture(2), FAITHFUL, method, seed=0)
    assert "log_likelihood" not in fit.idata.children
    assert "labels" not in fit.idata["posterior"]
    tree = fit.to_arviz(log_likelihood=True, posterior_predictive=True, labels=True)
    weights, means, covariances = (fit.draws[name][0, 7] for name in ("weights", "means", "covariances"))
    each = [stats.multivariate_normal(m, c).logpdf(FAITHFUL) for m, c in zip(means, covariances, strict=True)]
    np.testing.assert_allclose(
        tree["log_likelihood"]["x"][0, 7], logsumexp(np.transpose(each), axis=1, b=weights)
    )
    assert az.loo(tree).p == pytest.approx(fit.n_parameters, abs=1.5)
    np.testing.assert_allclose(
        tree["posterior_predictive"]["x"].mean(["chain", "draw", "row"]), FAITHFUL.mean(), rtol=0.01
    )
    np.testing.assert_allclose(
        tree["posterior"]["labels"].mean(["chain", "draw"]), fit.memberships()[:, 1], atol=4 * 0.008
    )


def test_bad_draws_are_explained():
    draws = copied()
    with pytest.raises(ValueError, match=r"shape \(chain, draw, 2\)"):
        diagnose({name: array[0] for name, array in draws.items()})
    draws["covariances"][1, 5, 0] *= -1
    with pytest.raises(ValueError, match=r"positive definite.*\(1, 5, 0\)"):
        diagnose(draws)


def test_weights_that_never_move_are_noticed_for_counts_too():
    x = dataset("insect_sprays")["count"]
    fit = ppmix.fit(PoissonMixture(2), x, seed=0)
    draws = fit.draws | {"weights": np.full_like(fit.draws["weights"], 0.5)}
    assert "frozen" in ppmix.diagnose(fit.model, x, draws).codes
