import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
from cases import local_cluster
from distributed import Client

import ppmix
from benchmarks.slips import poisson

MODEL = poisson.MODEL

with pm.Model() as NORMAL:
    pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=np.zeros(3))


def normal_sampler(shift=0.0, width=1.0, memory=0.0):
    def sampler(y, rng):
        z = rng.standard_normal(300)
        for i in range(1, 300):
            z[i] = memory * z[i - 1] + np.sqrt(1 - memory**2) * z[i]
        return {"mu": y.sum() / 4 + (shift + width * z) / 2}

    return sampler


def text(result):
    return " ".join(str(result).split())


def test_a_right_sampler_passes_however_slowly_it_mixes():
    assert ppmix.calibrate(NORMAL, normal_sampler(memory=0.99), seed=0).passed


def test_right_samplers_seldom_fail():
    """At 5%, more than 2 false alarms in 8 has a chance of 0.006."""
    results = [ppmix.calibrate(NORMAL, normal_sampler(), seed=seed, runs=20, level=0.05) for seed in range(8)]
    assert sum(not result.passed for result in results) <= 2


def test_a_bias_of_the_size_that_a_pass_names_is_caught():
    size = re.search(r"bias of ([\d.]+) sd", text(ppmix.calibrate(NORMAL, normal_sampler(), seed=0, runs=50)))
    assert not ppmix.calibrate(NORMAL, normal_sampler(shift=float(size[1])), seed=0, runs=50).passed


@pytest.mark.parametrize(
    ("fault", "words"),
    [({"shift": 0.7}, "too large"), ({"width": 0.5}, "too tight"), ({"width": 2}, "too spread out")],
)
def test_the_verdict_says_which_way(fault, words):
    result = ppmix.calibrate(NORMAL, normal_sampler(**fault), seed=0)
    assert result.suspects == ["mu"] and f"Draws of mu are {words}" in text(result)


def test_a_sampler_that_ignores_the_data_fails():
    def prior(x, rng):
        return {"weights": rng.dirichlet([0.7] * 3, 100), "rates": rng.gamma(3, 2, (100, 3))}

    result = ppmix.calibrate(MODEL, prior, seed=0)
    assert "the log-likelihood are too small" in text(result)
    assert result.plot().axes[0].get_title() == "the log-likelihood"
    assert json.loads(json.dumps(result.to_dict()))["passed"] is False


def test_ignoring_the_data_shows_though_a_variable_is_left_out():
    with pm.Model() as scaled:
        pm.Normal("y", pm.Normal("mu", 0, 1), pm.LogNormal("sd", 0, 0.3), observed=np.zeros(4))
    with pm.Model() as latent:
        labels = pm.Categorical("labels", [0.5, 0.5], shape=3)
        pm.Normal("y", pm.Normal("mu", 0, 1, shape=2)[labels], 0.5, observed=np.zeros(3))
    for model, shape in [(scaled, 50), (latent, (50, 2))]:
        result = ppmix.calibrate(model, lambda y, rng, shape=shape: {"mu": rng.normal(size=shape)}, seed=0)
        assert "the log-likelihood of y are too small" in text(result)

    def resampled(y, rng):
        """From the prior, by likelihood. Sorting must do no harm."""
        mu = np.sort(rng.normal(size=(3000, 2)))
        likelihood = np.exp(-2 * (y[:, None, None] - mu) ** 2).sum(axis=2).prod(axis=0)
        return {"mu": rng.choice(mu, 20, p=likelihood / likelihood.sum())}

    assert ppmix.calibrate(latent, resampled, seed=0, runs=100).passed
    with pytest.raises(ValueError, match="return draws of mu"):
        ppmix.calibrate(latent, lambda y, rng: {"labels": rng.integers(2, size=(20, 3))})


@pytest.mark.parametrize(("factor", "suspects"), [(1, []), (1.5, ["rates"])])
def test_parameters_beside_labels_are_tested_though_the_weights_are_collapsed(factor, suspects):
    def sampler(x, rng):
        state, step = {"labels": np.zeros(len(x), int)}, poisson.gibbs(MODEL, labels_last=True)
        draws = [dict(step(state, x, rng)) for _ in range(40)][20:]
        return {"labels": [d["labels"] for d in draws], "rates": [factor * d["rates"] for d in draws]}

    assert ppmix.calibrate(MODEL, sampler, seed=0, rows=4, runs=60).suspects == suspects


def test_a_chain_of_labels_alone_is_judged_by_its_partitions():
    def sampler(slip):
        def run(x, rng):
            state, step = {"labels": np.zeros(len(x), int)}, poisson.collapsed(poisson.PROCESS, slip)
            return {"labels": [step(state, x, rng)["labels"].copy() for _ in range(30)][10:]}

        return run

    assert ppmix.calibrate(poisson.PROCESS, sampler(None), seed=0, rows=6, runs=100).passed
    assert ppmix.calibrate(poisson.PROCESS, sampler("new table twice"), seed=0, rows=6).suspects == ["labels"]


def test_gibbs_is_calibrated_and_vb_is_overconfident():
    assert ppmix.calibrate(MODEL, "gibbs", seed=0, runs=60).passed
    assert "too tight" in text(ppmix.calibrate(MODEL, "vb", seed=0))
    with pytest.raises(ValueError, match="point estimate"):
        ppmix.calibrate(MODEL, "em")
    with pytest.raises((TypeError, ValueError), match="walkers"):
        ppmix.calibrate(MODEL, "gibbs", walkers=3)


def test_crashes_hand_over_the_data():
    result = ppmix.calibrate(NORMAL, lambda y, rng: {"mu": [0.0, np.nan]}, seed=0)
    assert result.suspects == ["mu"] and "NaN" in text(result) and result.crash.x.shape == (3,)
    assert "raised ZeroDivisionError" in text(ppmix.calibrate(NORMAL, lambda y, rng: 1 / 0, seed=0))


def test_an_executor_changes_nothing():
    def run(executor):
        return ppmix.calibrate(NORMAL, normal_sampler(), seed=0, runs=30, executor=executor).to_dict()

    with (
        ThreadPoolExecutor(2) as threads,
        local_cluster(processes=False, protocol="tcp://") as cluster,
        Client(cluster) as client,
    ):
        assert run(None) == run(threads) == run(client)
