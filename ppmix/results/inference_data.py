"""A fit as an ArviZ DataTree."""

from typing import TYPE_CHECKING, Any

import arviz_base
import numpy as np
import xarray as xr

from ppmix.inference.result import require_room
from ppmix.results import scoring
from ppmix.results.layout import dimensions

if TYPE_CHECKING:
    from ppmix.results.fit import Fit


def to_datatree(fit: "Fit", log_likelihood: bool, posterior_predictive: bool, labels: bool) -> xr.DataTree:
    posterior, data = fit.posterior, fit.data
    shape, sets = posterior.order.shape[:2], scoring.flattened(posterior.draws)
    groups: dict[str, Any] = {"posterior": fit.draws, "sample_stats": posterior.sample_stats}
    if log_likelihood or posterior_predictive or labels:
        require_room(
            shape[0] * shape[1], int(data.total) * (log_likelihood + labels + data.d * posterior_predictive)
        )
        data = data.repeated("to_arviz", most=2**31)
        observed = data.x.astype(np.int64) if fit.model.family == "poisson" else data.x
        groups["observed_data"] = {"x": observed[:, 0] if data.d == 1 else observed}
    if log_likelihood:
        groups["log_likelihood"] = {
            "x": scoring.pointwise_log_likelihood(fit.family, data, sets).reshape(*shape, -1)
        }
    if posterior_predictive:
        count = len(sets["weights"])
        exposure = None if data.exposure is None else np.tile(data.exposure, count)
        x, _ = scoring.simulate(
            fit.family, sets, np.arange(count).repeat(data.n), exposure, fit.random("predictive")
        )
        groups["posterior_predictive"] = {"x": x.reshape(*shape, *groups["observed_data"]["x"].shape)}
    if labels:
        drawn = np.array(list(scoring.draw_labels(fit.family, data, sets, fit.random("labels"))))
        groups["posterior"]["labels"] = drawn.reshape(*shape, -1)

    dims: Any = dimensions(data) | {"labels": ["row"], "x": ["row"] if data.d == 1 else ["row", "feature"]}
    coords: Any = {"feature": data.features, "feature_bis": data.features}
    datasets = {
        group: arviz_base.dict_to_dataset(
            arrays,
            dims={"x": ["row"]} if group == "log_likelihood" else dims,
            coords=coords,
            sample_dims=[] if group == "observed_data" else ["chain", "draw"],
            check_conventions=False,
        )
        for group, arrays in groups.items()
        if arrays
    }
    return xr.DataTree.from_dict(datasets)
