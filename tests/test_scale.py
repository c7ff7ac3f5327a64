"""Threads, memory maps and Dask give the in-memory answer, to the last bit."""

import os
import signal
import threading
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from cases import blobs, local_cluster
from distributed import Client

import ppmix
from ppmix import GaussianMixture, PoissonMixture
from ppmix.compiled import chunks

X = blobs(300_000, 2, 3, spread=3.0)[0].astype(np.float32)
OPTIONS = {"kmeans": {}, "em": {}, "vb": {}, "gibbs": {"chains": 2, "draws": 4, "tune": 1}}


def run(x, method, model=GaussianMixture(3), **more):  # noqa: B008
    return ppmix.fit(model, x, method, seed=0, **OPTIONS[method], **more)


def assert_same(a, b):
    for name, values in a.params.items():
        np.testing.assert_array_equal(values, b.params[name])


@pytest.mark.parametrize("method", OPTIONS)
def test_where_the_rows_are_changes_nothing(method, tmp_path):
    np.save(tmp_path / "x.npy", X)
    weight = np.arange(len(X)) % 3 + 1 if method in ("em", "gibbs") else None
    expected = run(X, method, cores=1, sample_weight=weight)
    for x in (X, np.load(tmp_path / "x.npy", mmap_mode="r"), da.from_array(X, chunks=(70_001, 1))):
        assert_same(run(x, method, cores=2, sample_weight=weight), expected)


def test_chains_do_not_depend_on_the_number_of_cores():
    assert_same(
        *(ppmix.fit(GaussianMixture(3), X[:300], "collapsed", draws=50, cores=n, seed=0) for n in (1, 2))
    )


def test_a_dask_frame_of_counts():
    frame = pd.DataFrame({"site": "a", "n": np.random.default_rng(0).poisson(np.repeat([3, 20], 150_000))})
    fit = run(dd.from_pandas(frame, npartitions=3), "em", PoissonMixture(2))
    assert_same(fit, run(frame, "em", PoissonMixture(2)))
    assert fit.data.names == ("n",)
    assert "converged" in str(fit)


def test_prediction_on_dask_input_is_lazy_and_still_checked():
    fit, bad = run(X[:2000], "em"), X.copy()
    bad[123_456, 1] = np.nan

    def refuse(*args, **kwargs):
        raise AssertionError("computed")

    with dask.config.set(scheduler=refuse):
        shares, labels = (
            fit.predict_proba(da.from_array(X)),
            fit.predict(da.from_array(bad, chunks=(50_000, 2))),
        )
    np.testing.assert_array_equal(shares.compute(), fit.predict_proba(X))
    with pytest.raises(ValueError, match="row 123456, column 1"):
        labels.compute()


@pytest.mark.parametrize("method", ["collapsed", "nuts"])
def test_methods_that_need_all_rows_say_so(method):
    with pytest.raises(TypeError, match="in memory"):
        ppmix.fit(GaussianMixture(3), da.from_array(X[:500]), method)


def test_a_cluster_that_loses_a_worker_gives_the_same_answer(monkeypatch):
    expected, passes, gather = run(X, "em"), [], chunks.Chunks.gather
    with local_cluster() as cluster, Client(cluster) as client:
        victim = next(iter(client.run(os.getpid).values()))

        def lose_a_worker(*args):
            passes.append(1)
            if len(passes) == 2:
                os.kill(victim, signal.SIGKILL)
            return gather(*args)

        monkeypatch.setattr(chunks.Chunks, "gather", lose_a_worker)
        assert_same(run(da.from_array(X, chunks=(100_000, 2)), "em"), expected)
    assert len(passes) > 2


def test_working_memory_is_far_below_rows_times_components():
    x = blobs(1_000_000, 1, 3)[0]
    ppmix.fit(GaussianMixture(40), x[:5000], "em", n_init=1, max_iter=2, tol=0, seed=0)
    tracemalloc.start()
    ppmix.fit(GaussianMixture(40), x, "em", n_init=1, max_iter=2, tol=0, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes * 40 / 10


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("em", {"tol": 0, "max_iter": 10**9}),
        ("kmeans", {"tol": 0, "max_iter": 10**9}),
        ("collapsed", {"tune": 10**9}),
    ],
)
def test_ctrl_c_stops_work_that_would_never_end(method, options):
    ppmix.fit(GaussianMixture(3), X[:500], method, seed=0)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        ppmix.fit(GaussianMixture(3), X[:500], method, seed=0, **options)
