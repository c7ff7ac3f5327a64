"""The parts of `validate`, each against something outside it."""

import numpy as np
import pymc as pm
import pytest
from exact import log_rows
from scipy import stats

from ppmix import Gamma, GaussianMixture, NormalWishart, PoissonMixture
from ppmix.checks.validation.joint import Joint
from ppmix.checks.validation.ledger import Ledger, Statistic
from ppmix.checks.validation.mixtures import joints
from ppmix.checks.validation.residuals import Aspect, readings, residuals

# `validate` silences these for the whole of its run.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

STRUCTURES = ["full", "tied", "diag", "spherical"]
MIXTURES = [
    PoissonMixture(3, 0.5, Gamma([0.6, 4], [1, 0.5])),
    *(GaussianMixture(2, 1.0, NormalWishart([0, 3], 0.5, 2.5, 2.0), structure) for structure in STRUCTURES),
]


@pytest.fixture(scope="module")
def zoo():
    with pm.Model() as model:
        precision = pm.Wishart("precision", 4, np.eye(2))
        pm.MvNormal("pairs", pm.ZeroSumNormal("centre", shape=2), tau=precision, observed=np.zeros((3, 2)))
        weights, slopes = pm.Dirichlet("weights", [0.5, 1, 2]), pm.Laplace("slopes", 0, 1, shape=3)
        labels = pm.Categorical("labels", weights, shape=4)
        pm.StudentT("y", nu=4, mu=slopes[labels], sigma=pm.Uniform("sd", 0.5, 2), observed=np.zeros(4))
        pm.Bernoulli("flips", logit_p=np.tri(3) @ slopes, observed=[0, 1, 1])
        pm.Binomial("caught", pm.Poisson("size", 30), pm.Beta("p", 0.7, 2), observed=3)
    return model, Joint(model)


def test_batched_density_is_pymcs(zoo):
    model, joint = zoo
    values = joint.draw(4, np.random.default_rng(0))
    for i in range(4):
        point = {name: array[i] for name, array in values.items()}
        fixed = pm.observe(model, {name: point[name] for name in (*joint.free, *joint.observed)})
        expected = fixed.compile_fn(fixed.logp(), inputs=[], mode="FAST_COMPILE")({})
        assert sum(joint.term(name, values)[i] for name in point) == pytest.approx(expected)


def require_null_readings(joint, values, names):
    rng = np.random.default_rng(1)
    for name in names:
        for aspect, found in readings(joint, name, values, rng).items():
            assert abs(found).max() <= 1
            assert abs(found.sum()) <= 4.5 * np.sqrt(found @ found) + 1e-9, (name, aspect)


def test_exact_draws_read_zero_in_every_kind_of_space(zoo):
    joint = zoo[1]
    values = joint.draw(6000, np.random.default_rng(0))
    require_null_readings(joint, values, joint.free)
    for name in ("precision", "weights", "slopes", "sd", "p", "centre"):
        scores = residuals(joint, name, values, np.random.default_rng(2)).scores
        assert stats.kstest(scores.ravel(), "norm").pvalue > 1e-4, name


def test_residual_of_a_normal_conditional_is_its_z_score():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=np.zeros(3))
    joint = Joint(model)
    values = joint.draw(2000, np.random.default_rng(0))
    z = (values["mu"] - values["y"].sum(axis=1) / 4) * 2
    assert np.corrcoef(z, residuals(joint, "mu", values, np.random.default_rng(1)).scores[:, 0])[0, 1] > 0.85


@pytest.mark.parametrize("model", MIXTURES)
def test_completed_states_are_draws_of_pymcs_model(model):
    (joint,), rng = joints(model, (5,), None, None), np.random.default_rng(0)
    parameters = set(joint.free) - {"labels"}
    for missing in (parameters, parameters - {"means"}, {"labels"}):
        values = joint.draw(3000, rng)
        assert not joint.complete(values, missing, rng)
        require_null_readings(joint, values, sorted(missing))


@pytest.mark.parametrize("model", MIXTURES)
def test_predictive_is_a_ratio_of_marginal_likelihoods(model):
    (joint,) = joints(model, (5,), None, None)
    x, labels = joint.draw(1, np.random.default_rng(0))["x"], np.array([0, 1, 1, 0, 0])
    member = np.eye(model.k)[labels][None]
    member[:, 4] = 0
    posterior = joint.posterior(x, member)
    gain = (posterior.log_normaliser(4, 1) - posterior.log_normaliser(4, 0))[0]
    exact = log_rows(model, x[0], [[0, 3, 4], [1, 2]]) - log_rows(model, x[0], [[0, 3], [1, 2, 4]])
    assert gain[0] - gain[1] == pytest.approx(exact)


def test_bets_on_skewed_noise_keep_their_level_however_often_we_look():
    def rejected(rng, shift):
        ledger = Ledger(slots=1, sizes=1)
        for _ in range(15):
            ledger.add(Statistic("v", "paired", Aspect("mean")), 0, (rng.random(20) < 0.1 + shift) - 0.1)
            if ledger.rejects(0.1):
                return True
        return False

    rng = np.random.default_rng(0)
    assert np.mean([rejected(rng, 0) for _ in range(200)]) <= 0.1
    assert all(rejected(rng, 0.15) for _ in range(10))
