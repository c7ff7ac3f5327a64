"""The verdict on a sampler. Gibbs is the reference here, so that these need no PyMC."""

import re
from functools import cache

import numpy as np
import pytest
from cases import dataset

import ppmix
from ppmix.checks.agreement import judge

FAITHFUL = dataset("faithful")


@cache
def right():
    return ppmix.fit(ppmix.GaussianMixture(2), FAITHFUL, seed=7)


def altered(name, change):
    return right().draws | {name: change(right().draws[name])}


def test_each_kind_of_sampler_gets_its_verdict():
    def narrower(means):
        return 0.8 * means + 0.2 * means.mean(axis=(0, 1))

    others = {
        "mirrored": {name: array[:, :, ::-1] for name, array in right().draws.items()},
        "too wide": altered("covariances", lambda covariances: 1.05 * covariances),
        "too sure": altered("means", narrower),
        "too short": {name: array[:, :30] for name, array in right().draws.items()},
        "stuck": altered("means", lambda means: means + np.array([0, 0, 0, 1.0])[:, None, None, None]),
    }
    comparison = ppmix.compare(
        right().model, FAITHFUL, ["collapsed", "em"], reference="gibbs", others=others, seed=0
    )
    assert comparison.verdicts == {
        "collapsed": "agrees",
        "mirrored": "agrees",
        "too wide": "disagrees",
        "too sure": "disagrees",
        "too short": "inconclusive",
        "stuck": "inconclusive",
    }
    # A variance of n rows is known to sqrt(2 / n) of itself, and the larger component has 175.
    size = re.match(r"covariances.* is ([\d.]+) posterior sds too high", comparison.judged["too wide"].reason)
    assert float(size[1]) == pytest.approx(0.05 / (2 / 175) ** 0.5, abs=0.15)
    assert "spread" in comparison.judged["too sure"].reason
    assert comparison.table.loc[("means[0, waiting]", "too sure"), "sd_ratio"] == pytest.approx(0.8, abs=0.05)
    assert max(map(len, str(comparison).splitlines())) < 80


def test_a_reference_that_has_not_converged_settles_nothing():
    comparison = ppmix.compare(
        right().model, FAITHFUL, [], reference="gibbs", others={"a": right().draws}, draws=40, seed=0
    )
    assert comparison.verdicts == {"a": "inconclusive"}


def test_finding_no_difference_is_not_enough_to_agree():
    short, long = (ppmix.fit(right().model, FAITHFUL, draws=draws, seed=0) for draws in (95, 1000))
    assert judge(long, right(), 1).word == "agrees"
    assert judge(short, right(), 1).reason.startswith("It has not converged")
    assert judge(right(), short, 1).reason.startswith("gibbs has not converged")
    # With so many to share the false alarms, the margin is some 20 standard errors.
    assert judge(long, right(), 10**30).reason.startswith("Too noisy")


def test_right_samplers_seldom_disagree():
    """At the stated 1%, more than 2 false alarms in 36 has a chance of 0.006."""
    x, model = np.random.default_rng(0).poisson(np.repeat([110, 140], 100)), ppmix.PoissonMixture(2)
    fits = [ppmix.fit(model, x, seed=seed) for seed in range(72)]
    words = [judge(a, b, 1).word for a, b in zip(fits[::2], fits[1::2], strict=True)]
    assert words.count("disagrees") <= 2
    assert words.count("agrees") >= 33


def test_a_dirichlet_process_is_judged_by_label_free_quantities():
    x = dataset("insect_sprays")["count"]
    model, other = (
        ppmix.PoissonMixture(15, alpha, ppmix.Gamma(1, 0.1), "dirichlet_process") for alpha in (1.0, 0.5)
    )
    wrong = ppmix.fit(other, x, seed=1).draws
    comparison = ppmix.compare(
        model, x, ["gibbs"], reference="collapsed", others={"other alpha": wrong}, seed=0
    )
    assert comparison.verdicts == {"gibbs": "agrees", "other alpha": "disagrees"}
