"""Each example runs as a script, and shows the fact that it claims to."""

import runpy
import sys
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from cases import ROOT
from scipy import stats

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def run(tmp_path, monkeypatch):
    def script(name):
        picture = tmp_path / "picture.png"
        monkeypatch.setattr(sys, "argv", [name, str(picture)])
        names = runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        assert plt.imread(picture)[..., :3].std() > 0.05
        return SimpleNamespace(**names)

    yield script
    plt.close("all")


def test_old_faithful(run):
    example = run("old_faithful")
    distortions = [fit.objective for fit in example.steps("kmeans", 6)]
    likelihoods = [fit.objective for fit in example.steps("em", 20)]
    assert (np.diff(distortions) < 1e-9).all() and (np.diff(likelihoods) > -1e-9).all()
    # The published optimum, moved to the standardised columns.
    assert likelihoods[-1] == pytest.approx(-1130.26396 + 272 * np.log(example.RAW.std()).sum(), abs=1e-3)
    assert likelihoods[0] < likelihoods[-1] - 100

    nearest = np.linalg.norm(example.X[:, None] - example.START["means"], axis=2).argmin(axis=1)
    by_hand = [example.X[nearest == k].mean(axis=0) for k in range(2)]
    np.testing.assert_allclose(example.steps("kmeans", 1)[0].params["means"], by_hand)


def test_three_gaussians(run):
    example = run("three_gaussians")
    x, labels = example.simulate()
    truth = zip(example.WEIGHTS, example.MEANS, example.COVARIANCES, strict=True)
    best = np.argmax([w * stats.multivariate_normal(m, c).pdf(x) for w, m, c in truth], axis=0)
    shares = example.responsibilities(x)
    # Within three standard errors of the labelling that knows the true parameters.
    assert (shares.argmax(axis=1) == labels).mean() > (best == labels).mean() - 3 * np.sqrt(
        0.15 * 0.85 / len(x)
    )
    assert 0.1 < (shares.max(axis=1) < 0.8).mean() < 0.5


def test_singularity(run):
    example = run("singularity")
    likelihood, posterior = example.squeezed(np.array([1.0, 1e-6, 1e-12]))
    assert likelihood[2] - likelihood[1] == pytest.approx(np.log(1e6), abs=1e-3)
    assert posterior[0] > posterior[1] > posterior[2]

    em, vb = example.from_the_trap("em"), example.from_the_trap("vb")
    assert "restarted" in em.diagnostics.codes and "restarted" not in vb.diagnostics.codes
    for fit in (em, vb):
        assert fit.converged and fit.params["covariances"].min() > 0.3
    assert example.distance_from_kmeans(3.0) > 0.1 and example.distance_from_kmeans(0.02) < 1e-9


def test_lower_bound(run):
    example = run("lower_bound")
    table = example.half_steps(example.steps(4))
    np.testing.assert_allclose(table["bound"] + table["KL"], table["log p(x)"])
    np.testing.assert_allclose(table["KL"][table["step"] == "E"], 0, atol=1e-8)
    assert (table["KL"][table["step"] == "M"] > 1e-4).all() and (np.diff(table["bound"]) > 0).all()


def test_correlated_gaussian(run):
    example = run("correlated_gaussian")
    assert all(ax.get_title().endswith("passed") for ax in example.figure.axes[:3])
    # The classic slip: z[1] is integrated out, but not drawn afresh.
    assert not example.check(example.SWEEPS["collapsed"][:2]).passed

    lag = {
        name: example.autocorrelation(example.chain(sweep)[100:, 0])[1]
        for name, sweep in example.SWEEPS.items()
    }
    covariance = example.COVARIANCE
    assert lag["plain"] > 0.9 and lag["blocked"] < 0.4
    squared_correlation = covariance[0, 2] ** 2 / covariance[0, 0] / covariance[2, 2]
    assert lag["collapsed"] == pytest.approx(squared_correlation, abs=4 / np.sqrt(4900))

    (narrow, slow), (wide, fast) = (example.vb(factors, 200) for factors in example.FACTORS.values())
    assert (np.diff(slow) < 1e-12).all() and (np.diff(fast) < 1e-12).all()
    np.testing.assert_allclose(np.diag(narrow), 1 / np.diag(example.PRECISION))
    assert narrow[0, 0] < wide[0, 0] < covariance[0, 0]
    for q, kls in ((narrow, slow), (wide, fast)):
        entropies = [stats.multivariate_normal(cov=each).entropy() for each in (covariance, q)]
        assert kls[-1] == pytest.approx(entropies[0] - entropies[1])


def test_two_rates(run):
    example = run("two_rates")
    comparison = example.compare()
    assert comparison.verdicts == {"collapsed": "agrees"}
    for name in comparison.fits:
        rates = comparison.table.loc[["rates[0]", "rates[1]"]].xs(name, level="method")
        assert (abs(rates["mean"] - example.RATES) < 4 * rates["sd"]).all()
    assert comparison.overview.loc["vb", "most_sd_ratio"] < 0.9

    # The picture measures each bound down from the evidence.
    bounds = {line.get_label(): line.get_ydata() for line in example.figure.axes[0].lines}
    assert (np.diff(bounds["vb"]) >= 0).all() and bounds["vb"][-1] < -np.log(2)
    for name in ("gibbs", "collapsed"):
        assert bounds[name].max() <= bounds["vb"][-1] + 1e-6 < np.median(bounds[name][-10:]) + 3
