"""The PyMC side: the specs in `ppmix.models`, and PyMC's own inference on them."""

from typing import TYPE_CHECKING, Any

from ppmix.data import as_data
from ppmix.spec import Mixture, one_of

if TYPE_CHECKING:
    import pymc as pm

MAX_LABELS = 10_000_000


def to_pymc(
    model: Mixture, x: Any, form: str = "marginal", *, sample_weight: Any = None, exposure: Any = None
) -> "pm.Model":
    """The mixture as a PyMC model of `x`, in the data's own units.

    Its free variables are `weights`, and `precisions` and `means`, or `rates`. The "marginal" form sums
    the labels out. The "latent" form adds `labels`, and writes a row out as often as its weight says.
    """
    one_of("form", form, ("marginal", "latent"))
    data = as_data(model, x, sample_weight, exposure).in_memory("to_pymc")
    if model.prior is None:
        from ppmix.inference.handwritten.priors import with_prior

        model = with_prior(model, data)
    if form == "latent":
        data = data.repeated("the latent form", MAX_LABELS)

    from ppmix.inference.reference.specs import build, with_constant_prior

    return with_constant_prior(build(model, data, latent=form == "latent"))
