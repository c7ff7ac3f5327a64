"""PyMC's methods, held against sums over all labellings. The cases share a few compiled shapes."""

import signal
import threading
from types import SimpleNamespace

import exact
import numpy as np
import pytest
from arviz_stats.base import array_stats
from cases import dataset
from scipy import stats
from scipy.special import logsumexp, polygamma, psi

import ppmix
from ppmix import progress
from ppmix.data import as_data
from ppmix.inference.reference import density
from ppmix.inference.reference.advi import advi, fullrank_advi
from ppmix.inference.reference.nuts import nuts, nuts_latent

pytestmark = pytest.mark.filterwarnings("error")

POINTS = np.array([[-1.2, 30], [-0.8, 20], [-1.5, 42], [0.1, 50], [1.1, 70], [1.6, 55], [0.9, 81], [2, 66]])
GAUSSIAN = ppmix.GaussianMixture(2, 1.5, ppmix.NormalWishart([0, 50], 0.6, 4.5, [[0.5, 0.01], [0.01, 0.002]]))
COUNTS, EXPOSURE = np.array([0, 1, 1, 3, 7, 9, 12, 4]), np.array([1, 0.5, 0.5, 2, 1, 1.5, 1, 1])
POISSON = ppmix.PoissonMixture(2, 0.8, ppmix.Gamma(1.5, 0.4))
FAITHFUL, TWO = dataset("faithful").to_numpy(), ppmix.GaussianMixture(2)


def starts_at(model, x):
    """Crude starts, the same for each chain: equal slices of the rows, ordered by the first column."""
    x = np.reshape(x, (len(x), -1))
    parts = np.array_split(x[x[:, 0].argsort()], model.k)
    centre, means = {"weights": np.full(model.k, 1 / model.k)}, np.array([part.mean(0) for part in parts])
    if model.family == "poisson":
        centre["rates"] = means + 0.1
    else:
        centre |= {"means": means, "covariances": np.array([np.diag(part.var(0)) for part in parts])}
    return SimpleNamespace(
        centre=centre, draw=lambda count, rng: {name: np.stack([v] * count) for name, v in centre.items()}
    )


def run(method, model, x, sample_weight=None, exposure=None, **options):
    data = as_data(model, x, sample_weight, exposure)
    return method(model, data, starts_at(model, x), np.random.default_rng(0), **options)


def fitted(method, model, x, **options):
    """The relabelled draws of a whole fit."""
    posterior = ppmix.fit(model, x, method.__name__, seed=0, **options).idata.posterior
    return {name: values.to_numpy() for name, values in posterior.data_vars.items()}


def mixture_density(draws, point):
    if "rates" in draws:
        return (draws["weights"] * stats.poisson(draws["rates"]).pmf(point)).sum(-1)
    delta, covariances = point - draws["means"], draws["covariances"]
    distance = np.einsum("...i,...ij,...j", delta, np.linalg.inv(covariances), delta)
    return (draws["weights"] * np.exp(-distance / 2) / np.sqrt(np.linalg.det(2 * np.pi * covariances))).sum(
        -1
    )


def assert_mean(values, expected):
    """Within four Monte Carlo errors, from chains that mixed well enough for that to be a test."""
    ess = array_stats.ess(values, chain_axis=0, draw_axis=1, method="mean")
    assert ess > 200
    assert abs(values.mean() - expected) < 4 * values.std() / np.sqrt(ess)


@pytest.mark.parametrize("method", [nuts, nuts_latent])
@pytest.mark.parametrize(
    ("model", "x", "exposure", "points"),
    [
        (GAUSSIAN, POINTS, None, [[-1, 30], [0, 50], [2, 60], [-2, 70]]),
        (POISSON, COUNTS, EXPOSURE, [0, 3, 8, 15]),
    ],
    ids=["gaussian", "poisson"],
)
def test_samplers_match_the_exact_posterior(method, model, x, exposure, points):
    draws = fitted(method, model, x, exposure=exposure, chains=2, draws=1500, tune=300)
    for point, expected in zip(points, exact.predictive(model, x, points, exposure), strict=True):
        assert_mean(mixture_density(draws, np.array(point)), expected)
    labels, joint = exact.labellings(model, x, exposure)
    first = model.alpha + (labels == 0).sum(1)
    product = stats.beta(first, 2 * model.alpha + 8 - first).moment(1) * (2 * model.alpha + 8 - first)
    expected = np.exp(joint - logsumexp(joint)) @ product / (2 * model.alpha + 9)
    assert_mean(draws["weights"].prod(-1), expected)


@pytest.mark.parametrize("alpha", [1.3, 0.002])
def test_nuts_matches_the_exact_posterior_under_stick_breaking(alpha):
    model = ppmix.PoissonMixture(3, alpha, POISSON.prior, "dirichlet_process")
    x = np.array([0, 1, 2, 3, 5, 7])
    draws = fitted(nuts, model, x, chains=2, draws=2500)
    for point, expected in zip([0, 3, 8], exact.predictive(model, x, [0, 3, 8]), strict=True):
        assert_mean(mixture_density(draws, point), expected)


def test_weights_and_rates_far_below_the_smallest_float_are_sampled():
    # No row needs a second component, so its weight keeps the prior's tail: P(w < t) is near t^alpha.
    model = ppmix.PoissonMixture(2, 1e-3, ppmix.Gamma(2, 0.5))
    draws = run(nuts, model, np.full(30, 4), chains=2, draws=2000).draws
    assert_mean((draws["weights"].min(-1) < 1e-250) * 1.0, 1e-250**1e-3)
    # Zeros leave a rate's tail as it was, too.
    model = ppmix.PoissonMixture(2, 5, ppmix.Gamma(1e-3, 1))
    draws = run(nuts, model, np.zeros(30), chains=2, draws=2000).draws
    assert_mean((draws["rates"][..., 0, 0] < 1e-250) * 1.0, 1e-250**1e-3)


@pytest.mark.parametrize("method", [nuts, nuts_latent])
def test_counts_of_a_billion(method):
    x, model = np.array([2, 3, 1e9, 1e9 + 4e4]), ppmix.PoissonMixture(2, prior=ppmix.Gamma(1, 1e-9))
    draws = run(method, model, x, chains=2, draws=500, tune=300).draws
    assert_mean(draws["rates"][..., 0, 0], 6 / 2)
    assert_mean(draws["rates"][..., 1, 0], (1 + x[2:].sum()) / (2 + 1e-9))


@pytest.fixture(scope="module")
def reference():
    return ppmix.fit(TWO, FAITHFUL, "nuts", seed=0)


def assert_near(draws, reference, sds):
    for name, values in reference.idata.posterior.data_vars.items():
        mean, sd = values.to_numpy().mean((0, 1)), values.to_numpy().std((0, 1))
        assert (abs(draws[name].mean((0, 1)) - mean) < sds * sd).all()


def test_nuts_mixes_on_old_faithful_with_defaults(reference):
    assert reference.converged
    assert not reference.idata.sample_stats["diverging"].any()
    assert reference.params["weights"] == pytest.approx([0.356, 0.644], abs=0.005)
    for values in reference.idata.posterior.data_vars.values():
        assert array_stats.rhat(values.to_numpy(), chain_axis=0, draw_axis=1).max() < 1.01
        assert array_stats.ess(values.to_numpy(), chain_axis=0, draw_axis=1).min() > 1000


@pytest.mark.parametrize("method", [nuts, advi])
@pytest.mark.parametrize(("times", "plus"), [(np.array([1e-4, 1e6]), 0), (np.ones(2), 1e9)])
def test_units_do_not_matter(reference, method, times, plus):
    draws = fitted(method, TWO, FAITHFUL * times + plus, draws=400)
    draws["means"] = (draws["means"] - plus) / times
    draws["covariances"] = draws["covariances"] / np.outer(times, times)
    assert_near(draws, reference, 0.5)


def test_the_seed_fixes_the_draws_whatever_the_cores():
    one, two = (run(nuts, POISSON, COUNTS, draws=50, tune=50, cores=cores).draws["rates"] for cores in (1, 3))
    assert np.array_equal(one, two)
    assert not np.array_equal(one[0], one[1])


@pytest.mark.parametrize("method", [nuts, nuts_latent])
def test_a_sample_weight_is_a_repeated_row(method):
    weight, options = np.array([1, 0, 2, 1, 3, 1, 0, 1]), {"chains": 1, "draws": 20, "tune": 20}
    weighted, repeated = as_data(POISSON, COUNTS, weight), as_data(POISSON, COUNTS.repeat(weight))
    first, second = (
        method(POISSON, data, starts_at(POISSON, COUNTS), np.random.default_rng(0), **options).draws
        for data in (weighted, repeated)
    )
    assert np.array_equal(first["rates"], second["rates"])


def test_other_data_and_another_prior_do_not_compile_again(reference, monkeypatch, capsys):
    monkeypatch.delattr(density, "Native")
    with progress.reporting(True):
        run(nuts, GAUSSIAN, np.asfortranarray(POINTS), np.arange(8.0), chains=1, draws=5, tune=5)
    assert "Compiling" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("method", "options"),
    [(nuts, {"draws": 10**6}), (nuts_latent, {"draws": 10**6}), (advi, {"tol": 0, "max_iter": 10**8})],
)
def test_ctrl_c_ends_the_run_and_its_threads(method, options, capfd):
    run(method, POISSON, COUNTS, draws=5)
    threads, timer = threading.active_count(), threading.Timer(1.5, signal.raise_signal, [signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        run(method, POISSON, COUNTS, **options)
    timer.join()
    assert threading.active_count() == threads
    assert not capfd.readouterr().err


@pytest.mark.parametrize("method", [advi, fullrank_advi])
def test_advi_finds_the_reference_means_and_not_the_saddle(reference, method):
    fit = ppmix.fit(TWO, FAITHFUL, method.__name__, seed=0)
    assert fit.converged
    assert fit.history[0] < fit.objective - 0.5
    assert fit.history[-4:].mean() == pytest.approx(fit.objective, abs=1)
    assert fit.idata.sample_stats["log_ratio"].shape == (1, 4000)
    assert_near({name: v.to_numpy() for name, v in fit.idata.posterior.data_vars.items()}, reference, 0.5)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_importance_ratios_carry_every_constant(family):
    """With the labels certain, the mean ratio is p(x, labels): the evidence of one mirror mode."""
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], 60)
    if family == "gaussian":
        x = (rng.normal(size=(120, 2)) + 1e4 * labels[:, None]) * [1e-3, 40]
        model = ppmix.GaussianMixture(2, 2.0, ppmix.NormalWishart(x.mean(0), 1e-9, 3.5, [1e6, 1e-3]))
    else:
        x, model = (
            rng.poisson(np.where(labels, 200, 3))[:, None],
            ppmix.PoissonMixture(2, 2, ppmix.Gamma(1, 0.01)),
        )
    expected = exact.log_labels(model, [60, 60]) + exact.log_rows(model, x, [range(60), range(60, 120)])
    result = run(advi, model, x)
    ratios = np.exp(result.sample_stats["log_ratio"][0] - expected)
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios) < 0.1
    assert expected - 0.5 < result.objective < expected


def test_advi_reaches_its_own_optimum():
    # The best Gaussian for the log of a Gamma(a, b) has variance 1 / a: narrower than its own trigamma(a).
    model, x = ppmix.PoissonMixture(2, 50, ppmix.Gamma(2, 1e-3)), np.repeat([0, 500], 20)
    logs = np.log(run(advi, model, x, draws=20_000, tol=0.02).draws["rates"][0, :, 0, 0])
    assert abs(logs.var() - 1 / 2) < abs(polygamma(1, 2) - 1 / 2) / 3
    assert logs.mean() == pytest.approx(psi(2) - np.log(20.001), abs=0.05)


def test_advi_says_when_it_has_not_converged():
    result = run(advi, POISSON, COUNTS, max_iter=250)
    assert [(f.code, f.severity) for f in result.findings] == [("not_converged", "problem")]
    assert len(result.history) == len(result.history_seconds) == 3


def test_advi_does_not_take_a_flat_tail_for_convergence():
    result = run(advi, ppmix.PoissonMixture(2, 5, ppmix.Gamma(1e-3, 1)), np.zeros(30), max_iter=3000)
    assert [(f.code, "near zero" in f.message) for f in result.findings] == [("not_converged", True)]
    assert np.isfinite(result.objective)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (nuts, {"draws": 10**9}, "GiB"),
        (nuts, {"tune": 0}, "tune"),
        (nuts, {"target_accept": 0}, "target_accept"),
        (nuts_latent, {"sample_weight": np.full(8, 1000)}, "at most 2,000"),
        (nuts_latent, {"sample_weight": np.full(8, 0.5)}, "whole sample_weight"),
        (fullrank_advi, {"draws": 10**9}, "GiB"),
    ],
)
def test_bad_options_and_limits_are_refused(method, options, message):
    with pytest.raises(ValueError, match=message):
        fitted(method, POISSON, COUNTS, **options)


def test_nuts_runs_on_when_its_default_run_has_not_converged(reference, monkeypatch):
    monkeypatch.setattr("ppmix.results.fitting._Judge.enough", lambda self, result: False)
    monkeypatch.setattr("ppmix.results.fitting.MORE_DRAWS", 50)
    longer = ppmix.fit(reference.model, reference.data, "nuts", seed=reference.seed)
    assert longer.idata["sample_stats"]["diverging"].shape == (4, 2050)
    np.testing.assert_allclose(longer.draws["weights"][:, :2000], reference.draws["weights"])
