import json

import numpy as np
import pytest

from ppmix import Gamma, GaussianMixture, NormalWishart, PoissonMixture
from ppmix.spec import spec_from_dict, spec_to_dict

PRIOR = NormalWishart(mean=[0, 1], beta=0.5, dof=2.5, scale=[[2, 1], [1, 2]])


@pytest.mark.parametrize(
    "model", [GaussianMixture(3, prior=PRIOR), PoissonMixture(2, prior=Gamma(3, [1, 2])), PoissonMixture(1)]
)
def test_a_spec_is_a_value_that_survives_json(model):
    copy = spec_from_dict(json.loads(json.dumps(spec_to_dict(model))))
    assert copy == model
    assert hash(copy) == hash(model)


def test_a_prior_does_not_follow_the_callers_array():
    mean = np.zeros(2)
    prior = NormalWishart(mean, 1, 3, 1)
    mean[0] = 5
    assert prior.mean[0] == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: GaussianMixture(0), "k must be at least 1"),
        (lambda: GaussianMixture(10**6), "k must be at most"),
        (lambda: GaussianMixture(2.5), "k must be a whole number"),
        (lambda: GaussianMixture(2, alpha=0), "alpha must be positive"),
        (lambda: GaussianMixture(2, covariance="round"), "covariance must be one of"),
        (lambda: GaussianMixture(2, prior=Gamma(1, 1)), "NormalWishart"),
        (lambda: GaussianMixture(2, prior=NormalWishart([0, 0, 0], 1, 2, 1)), "dof must be above 2"),
        (lambda: GaussianMixture(2, prior=PRIOR, covariance="diag"), "diagonal scale"),
        (lambda: NormalWishart([0, 0], 1, 3, np.eye(3)), "disagree on the number of columns"),
        (lambda: NormalWishart([0, 0], 1, 3, [[1, 2], [2, 1]]), "positive definite"),
        (lambda: Gamma(1, -1), "rate must be positive"),
    ],
)
def test_a_bad_spec_names_its_fault(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
