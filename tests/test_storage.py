"""A saved fit is the same fit, in this release and in every later one."""

import json
import os
import pickle

import arviz as az
import numpy as np
import pytest
import xarray as xr
from cases import ROOT, dataset
from scipy import stats

import ppmix
from ppmix import GaussianMixture, PoissonMixture
from ppmix.results import storage

FAITHFUL, COUNTS = dataset("faithful"), dataset("insect_sprays")["count"].to_numpy()
ODD = FAITHFUL.set_axis(["a/b\0 é\n", "=chain"], axis=1).assign(note="x")
BESIDE = {"exposure": 1 + np.arange(72) % 3 / 2, "sample_weight": np.arange(72) % 4}
STICKS = {"weights": "dirichlet_process"}
SHORT = {"draws": 60, "chains": 2}
CASES = {
    "kmeans": (GaussianMixture(2), FAITHFUL.to_numpy(), "kmeans", {}),
    "pruned em, odd names": (GaussianMixture(6), ODD, "em", {"prune": True}),
    "em from a start, unfinished": (PoissonMixture(2), COUNTS, "em", {"init": [3, 9], "max_iter": 2}),
    "vb": (GaussianMixture(2), FAITHFUL, "vb", {}),
    "vb, sticks, exposure": (PoissonMixture(6, **STICKS), COUNTS, "vb", BESIDE),
    "gibbs": (GaussianMixture(2), ODD, "gibbs", {}),
    "gibbs, exposure": (PoissonMixture(2), COUNTS[:, None], "gibbs", BESIDE | SHORT),
    "collapsed, sticks": (PoissonMixture(6, **STICKS), COUNTS, "collapsed", SHORT),
}
VERSION_1 = ROOT / "tests" / "saved"


@pytest.fixture(scope="module")
def point():
    return ppmix.fit(GaussianMixture(2), FAITHFUL, "em", seed=0)


def assert_same(loaded, fit, x, exposure=None):
    for name in ("predict", "predict_proba", "score_samples"):
        np.testing.assert_array_equal(*(getattr(f, name)(x, exposure=exposure) for f in (loaded, fit)))
    unit = None if exposure is None else 1
    np.testing.assert_array_equal(*(f.sample(5, seed=1, exposure=unit)[0] for f in (loaded, fit)))
    assert (loaded.model, loaded.bic, str(loaded)) == (fit.model, fit.bic, str(fit))
    assert loaded.to_dict() == json.loads(json.dumps(fit.to_dict(), allow_nan=False))
    assert loaded.diagnostics.table.equals(fit.diagnostics.table)
    np.testing.assert_array_equal(loaded.history, fit.history)


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_fit_is_the_same_with_or_without_its_rows(case, tmp_path):
    model, x, method, options = CASES[case]
    fit, path = ppmix.fit(model, x, method, seed=2**70, **options), tmp_path / "fit.nc"
    fit.save(path)
    whole = ppmix.load(path)
    assert_same(whole, fit, x, options.get("exposure"))
    np.testing.assert_array_equal(whole.predict_proba(), fit.predict_proba())

    whole.save(path, rows=False)
    ppmix.load(path).save(path)
    bare = pickle.loads(pickle.dumps(ppmix.load(path)))
    assert_same(bare, fit, x, options.get("exposure"))
    for needs_rows in (bare.predict, bare.plot, bare.clustering, lambda: bare.save(path, rows=True)):
        with pytest.raises(ValueError, match="rows that were fitted"):
            needs_rows()
    tree = az.from_netcdf(path)
    assert not {"observed_data", "constant_data"} & set(tree.children)
    if fit.kind != "point":
        np.testing.assert_array_equal(tree.posterior["weights"], bare.idata.posterior["weights"])
        assert az.summary(tree, round_to="none").loc["weights[0]", "mean"] == pytest.approx(
            fit.params["weights"][0], abs=0.01
        )


def test_a_loaded_fit_plots(point, tmp_path):
    point.save(tmp_path / "fit.nc")
    assert ppmix.load(tmp_path / "fit.nc").plot().axes[0].get_xlabel() == "eruptions"


def test_many_rows_are_stored_only_on_request(point, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MOST_VALUES", 500)
    for rows in (None, True):
        point.save(tmp_path / f"{rows}.nc", rows=rows)
        assert ("observed_data" in xr.load_datatree(tmp_path / f"{rows}.nc")) == bool(rows)


@pytest.mark.parametrize("trouble", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_whole(point, tmp_path, monkeypatch, trouble):
    def fail(descriptor):
        raise trouble

    (path := tmp_path / "fit.nc").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(trouble)):
        point.save(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old", [path])


def test_any_damage_is_noticed(point, tmp_path):
    point.save(path := tmp_path / "fit.nc")
    good = path.read_bytes()
    places = [*range(0, len(good), 499), len(good) - 40, len(good) - 1]
    flipped = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in places]
    for content in [*flipped, b"", good[:100], good[: len(good) // 2], good[:-1]]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            ppmix.load(path)


def test_foreign_and_newer_files_are_told_apart(point, tmp_path, monkeypatch):
    az.from_dict({"posterior": {"a": np.zeros((1, 4))}}).to_netcdf(tmp_path / "other.nc")
    (tmp_path / "pickle.nc").write_bytes(pickle.dumps(point))
    for name in ("other.nc", "pickle.nc"):
        with pytest.raises(ValueError, match="not a fit that ppmix saved"):
            ppmix.load(tmp_path / name)
    with monkeypatch.context() as later:
        later.setattr(storage, "FORMAT", 2)
        point.save(tmp_path / "newer.nc")
    with pytest.raises(ValueError, match=r"newer format 2.*upgrade"):
        ppmix.load(tmp_path / "newer.nc")


# The files below are never written again. What each must predict follows from its documented contents and SciPy.


def test_version_1_point_estimate():
    fit, stored = ppmix.load(VERSION_1 / "v1_em.nc"), xr.load_datatree(VERSION_1 / "v1_em.nc")["estimate"]
    parts = zip(*(stored[name].values for name in ("weights", "means", "covariances")), strict=True)
    density = sum(w * stats.multivariate_normal(m, c).pdf(FAITHFUL) for w, m, c in parts)
    np.testing.assert_allclose(fit.score_samples(FAITHFUL[["waiting", "eruptions"]]), np.log(density))
    assert fit.score_samples().sum() == pytest.approx(-1130.26396, abs=1e-4)
    assert fit.converged


def test_version_1_variational_fit_without_rows():
    fit, stored = ppmix.load(VERSION_1 / "v1_vb.nc"), xr.load_datatree(VERSION_1 / "v1_vb.nc")
    prior, density = json.loads(stored.attrs["model"])["prior"], 0
    parts = (stored["statistics"][name].values for name in ("count", "mean", "scatter"))
    for n, mean, scatter in zip(*parts, strict=True):  # Bishop (2006), equations 10.60-10.63 and 10.81
        beta, dof, gap = prior["beta"] + n, prior["dof"] + n - 1, mean - prior["mean"]
        spread = np.linalg.inv(prior["scale"]) + scatter + prior["beta"] * n / beta * np.outer(gap, gap)
        t = stats.multivariate_t(mean - prior["beta"] / beta * gap, spread * (1 + beta) / (beta * dof), dof)
        density += (1 + n) / 274 * t.pdf(FAITHFUL)
    np.testing.assert_allclose(fit.score_samples(FAITHFUL), np.log(density))
    assert fit.summary().loc["weights[0]", "mean"] == pytest.approx(0.357, abs=0.005)


def test_version_1_draws_with_exposure():
    fit, stored = ppmix.load(VERSION_1 / "v1_gibbs.nc"), xr.load_datatree(VERSION_1 / "v1_gibbs.nc")
    weights, rates = (stored["posterior"][name].values for name in ("weights", "rates"))
    density = [(weights * stats.poisson.pmf(x, 2 * rates)).sum(axis=-1).mean() for x in range(30)]
    np.testing.assert_allclose(fit.score_samples(np.arange(30), exposure=2), np.log(density))
    np.testing.assert_array_equal(fit.data.weight, BESIDE["sample_weight"])
    assert not fit.converged and "low_ess" in fit.diagnostics.codes


def test_version_1_draws_from_nuts_can_be_saved_again(tmp_path):
    fit = ppmix.load(VERSION_1 / "v1_nuts.nc")
    np.testing.assert_allclose(fit.params["rates"], [3.4848, 15.8062], atol=0.4)
    fit.save(tmp_path / "again.nc")
    assert_same(ppmix.load(tmp_path / "again.nc"), fit, COUNTS)
    assert az.from_netcdf(tmp_path / "again.nc").sample_stats["diverging"].dtype == bool
