import json
import random
import re
import runpy
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ppmix
from benchmarks.slips import RIGHT, SLIPS, foreign, gaussian, poisson
from ppmix.testing import assert_valid

MODEL, GIBBS = poisson.MODEL, poisson.gibbs(poisson.MODEL)
CASES = {case.name: case for case in SLIPS}


def check(model, step, **options):
    return ppmix.validate(model, step, **{"seed": 0, "max_seconds": None} | options)


def quick(model, step, **options):
    return check(model, step, **{"calls": 600, "rows": 5} | options)


def text(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize("case", RIGHT, ids=lambda case: case.name)
def test_right_samplers_pass(case):
    result = check(case.model, case.step, calls=200)
    assert result.passed, result
    assert result.suspects == [] and "would have shown" in text(result)
    assert max(map(len, str(result).splitlines())) <= 80


@pytest.mark.parametrize(
    "name",
    [
        "Poisson Gibbs: rate for scale",
        "Poisson Gibbs: weights left out of labels",
        "Poisson Gibbs: stale counts",
        "Gaussian collapsed: own row left in",
        "Chinese restaurant: new table twice",
        "Gaussian Gibbs, D=2: dof off by one",
        "Gaussian Gibbs, D=2: beta left out of the mean's spread",
        "Regression: n - 1 for n",
        "Hierarchy: missing Jacobian",
    ],
)
def test_slip_is_placed(name):
    result = check(CASES[name].model, CASES[name].step)
    assert not result.passed and result.suspects[0] == CASES[name].culprit, result


def scaled_rates(factor):
    def step(state, x, rng):
        state = GIBBS(state, x, rng)
        return state | {"rates": state["rates"] * factor}

    return step


def test_verdict_gives_the_direction_and_size():
    result = check(MODEL, scaled_rates(0.95), rows=20)
    size = re.search(r"rates: draws are ([\d.]+)% too small given the labels \(z = -", text(result))
    assert float(size[1]) == pytest.approx(5, rel=0.5)  # 3 standard errors at z = 6


def test_an_error_of_the_size_that_a_pass_names_is_caught():
    size = re.search(r"([\d.]+)% in rates", text(quick(MODEL, GIBBS)))
    assert quick(MODEL, scaled_rates(1 + float(size[1]) / 100)).suspects == ["rates"]


def permuted(state, x, rng):
    state, order = GIBBS(state, x, rng), rng.permutation(3)
    return {
        "labels": order.argsort()[state["labels"]],
        "weights": state["weights"][order],
        "rates": state["rates"][order],
    }


def untidy(state, x, rng):
    """In place, from the global generators, with lists and one-hot labels."""
    labels = poisson.labels_given(state, x, np.random.default_rng(random.getrandbits(32)))
    n, total = poisson.sums(MODEL, labels, x)
    state.update(labels=np.eye(3)[labels], weights=list(np.random.dirichlet(0.7 + n)), note="ignored")
    state["rates"][:] = stats.gamma.rvs(3 + total, scale=1 / (0.5 + n))
    x[:] = 0


def without_weights(state, x, rng):
    labels = poisson.collapsed(MODEL)(state, x, rng)["labels"]
    return {"labels": labels, "rates": poisson.rates_given(MODEL, labels, x, rng)}


def without_labels(state, x, rng):
    state = GIBBS(state, x, rng)
    return {"weights": state["weights"], "rates": state["rates"]}


@pytest.mark.parametrize(
    "step", [permuted, untidy, without_weights, without_labels, poisson.metropolis(MODEL, width=8)]
)
def test_valid_kernels_of_other_kinds_pass(step):
    assert_valid(MODEL, step, calls=1500, rows=5, max_seconds=None)


def test_an_irreversible_kernel_passes():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=0.0)

    def rotate(state, y, rng):
        posterior = y / 2, 0.5**0.5
        return stats.norm.ppf((stats.norm.cdf(state["mu"], *posterior) + 0.1) % 1, *posterior)

    assert_valid(model, rotate, calls=3000, max_seconds=None)


def test_a_restaurant_may_number_its_tables_in_any_way():
    step = poisson.collapsed(poisson.PROCESS)
    assert quick(poisson.PROCESS, lambda *given: {"labels": 90 - 7 * step(*given)["labels"]}).passed


def test_covariances_and_compact_shapes_are_accepted():
    def step(state, x, rng):
        state = gaussian.gibbs(gaussian.LINE)(state, x, rng)
        return state | {
            "means": np.ravel(state["means"]),
            "covariances": 1 / np.ravel(state.pop("precisions")),
        }

    assert quick(
        gaussian.LINE, lambda *given: {k: v for k, v in step(*given).items() if k != "precisions"}
    ).passed


def updates(slip=None):
    return {
        "labels": lambda state, x, rng: poisson.labels_given(state, x, rng, slip),
        "weights": lambda state, x, rng: {"weights": poisson.weights_given(MODEL, state["labels"], rng)},
        "rates": lambda state, x, rng: (
            state | {"rates": poisson.rates_given(MODEL, state["labels"], x, rng, slip)}
        ),
    }


def test_separate_updates_are_tested_alone():
    assert quick(MODEL, updates()).passed
    assert quick(MODEL, updates() | {"labels": poisson.collapsed(MODEL)}).passed
    both = updates("shape off by one") | {"labels": updates("weights left out of labels")["labels"]}
    assert sorted(quick(MODEL, both).suspects) == ["labels", "rates"]


def test_what_never_moves_fails():
    def frozen_weights(state, x, rng):
        labels = poisson.labels_given(state, x, rng)
        return {"labels": labels, "rates": poisson.rates_given(MODEL, labels, x, rng)}

    def last_row_skipped(state, x, rng):
        state["labels"][:-1] = poisson.labels_given(state, x, rng)[:-1]
        return updates()["rates"](state | updates()["weights"](state, x, rng), x, rng)

    assert "weights: never moved" in text(quick(MODEL, frozen_weights))
    assert "labels[4] never moved" in text(quick(MODEL, last_row_skipped))
    assert len(quick(MODEL, lambda state, x, rng: state).suspects) == 3
    assert quick(MODEL, lambda state, x, rng: {"labels": state["labels"]}).suspects == ["labels"]


@pytest.mark.parametrize("width", [1, 0.001])
def test_a_metropolis_step_that_never_updates_what_it_reads_fails(width):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1), pm.LogNormal("sd", 0, 0.3), observed=np.zeros(4))

    def step(state, y, rng):
        def log_p(mu):
            return -(mu**2) / 2 - ((y - mu) ** 2).sum() / (2 * state["sd"] ** 2)

        old, new = state["mu"], state["mu"] + width * rng.normal()
        return {"mu": new if np.log(rng.random()) < log_p(new) - log_p(old) else old}

    assert [check(model, step, seed=seed, calls=200).suspects for seed in range(3)] == [["sd"]] * 3


def test_an_update_is_not_blamed_for_a_crash_on_an_impossible_state():
    """To learn what an update reads it is given other values, such as fewer trials than successes."""
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("n", 3), pm.Beta("p", 20, 0.5), observed=1)
    step = {
        "p": lambda state, y, rng: rng.beta(20 + y, 0.5 + state["n"] - y),
        "n": lambda state, y, rng: y + rng.poisson(3 * (1 - state["p"])),
    }
    assert_valid(model, step, calls=200, max_seconds=None)


def test_a_crash_can_be_repeated():
    def fragile(state, x, rng):
        state = GIBBS(state, x, rng)
        return state | {"largest": [x[state["labels"] == k].max() for k in range(3)]}

    result = quick(MODEL, fragile)
    assert not result.passed and "raised ValueError in fragile" in text(result)
    with pytest.raises(ValueError, match="zero-size"):
        fragile(result.crash.state, result.crash.x, result.crash.rng)
    assert json.loads(json.dumps(result.to_dict()))["crash"]["x"] == result.crash.x.tolist()
    with pytest.raises(AssertionError, match="FAILED"):
        assert_valid(MODEL, fragile)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("rates", [1, np.nan, 1], "NaN"),
        ("rates", [1, 2], "shape (2,), where (3,)"),
        ("rates", [1, -2, 1], "negative"),
        ("rates", "many", "not an array of numbers"),
        ("weights", [1, 1, 1], "do not sum to 1"),
        ("labels", [1, 2, 3, 1, 1], "outside 0 to 2"),
    ],
)
def test_impossible_results_are_named(name, value, words):
    result = quick(MODEL, lambda state, x, rng: state | {name: value})
    assert result.suspects == [name] and words in text(result) and result.crash.x.shape == (5,)


def test_the_seed_fixes_the_result_and_global_generators_are_restored():
    results = []
    for outside in (1, 2):
        np.random.seed(outside)
        results.append(quick(MODEL, untidy, calls=200).to_dict())
        assert np.random.random() == np.random.RandomState(outside).random()
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("step", "rows"), [(poisson.collapsed(MODEL), None), (updates("shape off by one"), 5)]
)
def test_a_run_that_ran_out_of_time_says_so_and_can_be_repeated(step, rows):
    first = check(MODEL, step, rows=rows, max_seconds=1e-9)
    saved = json.loads(json.dumps(first.to_dict()))
    again = ppmix.validate(MODEL, step, rows=rows, seed=saved["seed"], rounds=saved["rounds"])
    assert "rounds=v.rounds" in text(first) and first.calls < 2000
    assert (again.findings, again.statistics) == (first.findings, first.statistics)
    with pytest.raises(ValueError, match="rounds must be"):
        check(MODEL, step, rows=rows, rounds=first.rounds * 2)


def test_refusals():
    with pm.Model() as flat:
        pm.Normal("y", pm.Flat("mu"), observed=0.0)
    with pm.Model() as tilted:
        pm.Potential("penalty", -(pm.Normal("mu") ** 2))
    for model, words in [
        (flat, "'mu' has a flat prior"),
        (tilted, "'penalty'"),
        (ppmix.PoissonMixture(2), "no prior"),
    ]:
        with pytest.raises(ValueError, match=words):
            check(model, GIBBS)
    with pytest.raises(TypeError, match="state, x, rng"):
        check(MODEL, lambda state, x: state)
    with pytest.raises(ValueError, match="rows"):
        check(foreign.REGRESSION, GIBBS, rows=3)


def test_a_density_that_disagrees_with_its_draws_is_not_held_against_the_step():
    with pm.Model() as model:
        pm.CustomDist("v", dist=lambda size: pm.Normal.dist(size=size), logp=lambda v: -((v - 1) ** 2) / 2)
    result = check(model, lambda state, x, rng: rng.normal(), calls=1000)
    assert result.passed and "disagree with its own density" in text(result)


def test_the_example_with_its_table_and_plot():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "validate_sampler.py"))
    result = check(example["model"], example["step"])
    assert result.suspects == ["rates"] and result.table.loc[0, "variable"] == "rates"
    assert "rates" in result.plot().get_suptitle()
    assert quick(example["model"], example["fixed_step"]).passed
