"""The kernels that `fit` runs go through the same door as anyone's."""

import numpy as np
import pytest
from kernels import collapsed_step, gibbs_step

from ppmix import Gamma, GaussianMixture, NormalWishart, PoissonMixture, validate
from ppmix.testing import assert_valid

PLANE = NormalWishart([0, 1], 0.5, 3.5, 2.0)
MODELS = {
    "counts": PoissonMixture(3, 0.7, Gamma(3, 0.5)),
    "count sticks": PoissonMixture(12, prior=Gamma(3, 0.5), weights="dirichlet_process"),
    "Gaussian sticks": GaussianMixture(12, prior=PLANE, weights="dirichlet_process"),
    **{c: GaussianMixture(3, prior=PLANE, covariance=c) for c in ("full", "tied", "diag", "spherical")},
    "vague counts": PoissonMixture(3, 1e-4, Gamma(1e-3, 1e-3)),
    "nearly singular": GaussianMixture(2, prior=NormalWishart(np.zeros(2), 0.01, 1.05, 1.0)),
}
KERNELS = pytest.mark.parametrize("kernel", [gibbs_step, collapsed_step])


@KERNELS
@pytest.mark.parametrize("name", MODELS)
def test_kernel_is_valid(kernel, name):
    assert_valid(MODELS[name], kernel(MODELS[name]), calls=3000, rows=6, max_seconds=None)


@pytest.mark.parametrize("name", ["counts", "Gaussian sticks", "tied"])
def test_collapsed_labels_are_valid_on_more_rows_than_are_drawn_at_once(name):
    assert_valid(MODELS[name], collapsed_step(MODELS[name]), calls=3000, rows=40, max_seconds=None)


@KERNELS
def test_exposure(kernel):
    model, exposure = PoissonMixture(2, prior=Gamma([2, 3], [1, 0.5])), np.linspace(0.2, 3, 7)
    assert_valid(model, kernel(model, exposure), exposure=exposure, calls=3000, max_seconds=None)
    assert not validate(model, kernel(model), exposure=exposure, seed=0, max_seconds=None).passed
