"""The one way in to `ppmix.models`."""

import pymc as pm
from pymc.model.transform.optimization import freeze_dims_and_data

from ppmix.data import Data
from ppmix.models.gaussian import gaussian_mixture
from ppmix.models.poisson import poisson_mixture
from ppmix.spec import Mixture


def build(model: Mixture, data: Data, latent: bool = False) -> pm.Model:
    """The PyMC model of checked rows in memory, for a spec that has its prior."""
    coords = {"component": range(model.k), "feature": data.features, "feature_": data.features}
    with pm.Model(coords=coords) as built:
        if model.family == "gaussian":
            gaussian_mixture(model, data.x, latent=latent, sample_weight=data.weight)
        else:
            x = data.x[:, 0] if data.vector else data.x
            poisson_mixture(model, x, data.exposure, latent=latent, sample_weight=data.weight)
    return built


def with_constant_prior(built: pm.Model) -> pm.Model:
    """Given a posterior that it did not sample, PyMC would warn that the prior's `pm.Data` had changed."""
    prior = [var.name for var in built.data_vars if var.name.startswith("prior_")]
    return freeze_dims_and_data(built, dims=[], data=prior)
