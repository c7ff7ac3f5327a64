"""The mathematics of each family, behind one small interface that every algorithm uses.

A family is three named tuples whose methods are compiled, and a `Family` that ties them to a spec.

A *belief* over K components; prior, posterior and variational factor are one type:
    update(stats)       the belief after seeing those rows
    draw(rng)           parameters drawn from it
    estimate()          typical parameters; from a flat belief, the maximum-likelihood ones
    expected()          parameters whose scores are E[log p(x | parameters)]
    log_normaliser()    so that log p(rows) = posterior's - prior's + the rows' log base measure
    log_likelihood()    of the rows that a flat belief has seen, at their true parameters: an unbiased estimate, up
                        to a constant for each row, or infinity where the rows are too few
    divergence(prior)   KL(self || prior)
    collapsed(stats)    a component whose estimate has degenerated, or -1
    predictive()        see below

*Parameters*, which their first two fields determine:
    score(block, size, log_weights)   log weight + log density, less the base measure, for a block of rows
    anchors()                         where to centre the statistics, how many columns need cross products, and
                                      whether only their sum over components matters

A *predictive*, the belief with its parameters integrated out, which follows single rows in O(D^2):
    log_density(k, block, r, labels)          less the base measure, for the lanes of rows from r on. Each is left
                                              out of the component of its label, which is -1 for a new row
    move(k, x, row, exposure, sign, prior)    add (+1) or remove (-1) a row, in place
"""

from ppmix.families.axis_aligned import AxisAlignedFamily
from ppmix.families.correlated import CorrelatedFamily
from ppmix.families.family import Family
from ppmix.families.poisson import PoissonFamily
from ppmix.spec import GaussianMixture, Mixture

__all__ = ["Family", "family_of"]


def family_of(model: Mixture, d: int) -> Family:
    if not isinstance(model, GaussianMixture):
        return PoissonFamily(model.prior, d)
    kind = CorrelatedFamily if model.covariance in ("full", "tied") else AxisAlignedFamily
    return kind(model.prior, d, shared=model.covariance in ("tied", "spherical"))
