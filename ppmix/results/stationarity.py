"""Are these draws from the posterior at all?

A Gibbs sweep leaves the posterior unchanged. So if one sweep from each draw moves a parameter's average, or its
spread, the draws came from somewhere else.
"""

from typing import TYPE_CHECKING

import numpy as np

from ppmix.families.weights import weight_prior
from ppmix.inference.handwritten.problem import Problem
from ppmix.inference.result import Finding
from ppmix.results import convergence, relabel
from ppmix.results.layout import scalars
from ppmix.results.posterior import typical_exposure
from ppmix.results.scoring import each_set, flattened
from ppmix.results.yardstick import Yardstick
from ppmix.spec import Arrays

if TYPE_CHECKING:
    from ppmix.results.fit import Fit

SURE = 5.0  # standard errors
# The least drift that is reported, in posterior sds. Without the user's own prior, it must be too large for another
# weak prior to explain.
LEAST_DRIFT, LEAST_WITHOUT_PRIOR = 0.2, 0.6
LEAST_DRAWS = 20  # of each chain
LEAST_SWEEPS, MOST_SWEEPS = 200, 2000


def _swept(fit: "Fit", problem: Problem, draws: Arrays) -> Arrays:
    """Labels given each draw, then new parameters given those labels."""
    family, rng, out = fit.family, fit.random("drift"), []
    prior, weights = family.prior(fit.model.k), weight_prior(fit.model)
    for params in each_set(flattened(draws)):
        stats = problem.rows.gather(*family.mixture(params), rng)[0]
        shares = np.exp(weights.update(stats).draw(rng))
        out.append({"weights": shares, **family.named(*prior.update(stats).draw(rng)[:2])})
    return {name: np.reshape([each[name] for each in out], array.shape) for name, array in draws.items()}


def _before_and_after(fit: "Fit") -> list[np.ndarray]:
    """The parameters that mean something, as (P, chain, draw): in some of the draws, and one sweep later."""
    posterior, problem = fit.posterior, Problem(fit.model, fit.data)
    chains, length = posterior.order.shape[:2]
    sweeps = np.clip(5 * problem.passes_per_batch(problem.rows), LEAST_SWEEPS, MOST_SWEEPS)
    step = max(1, min(int(chains * length // sweeps), length // LEAST_DRAWS))
    draws, pivot = (
        {name: a[:, ::step] for name, a in posterior.draws.items()},
        relabel.typical(posterior.draws),
    )

    def relabelled(side: Arrays) -> np.ndarray:
        """Relabelling conditions on the draw, so both sides get the same treatment."""
        side = relabel.reordered(side, relabel.matching(side, pivot, typical_exposure(fit.data)))
        return scalars(side, fit.model, fit.data).values[posterior.meaningful]

    return [relabelled(draws), relabelled(_swept(fit, problem, draws))]


def drift_findings(fit: "Fit", prior_known: bool) -> list[Finding]:
    posterior = fit.posterior
    whole = fit.data.uncountable_row is None
    if not (posterior.meaningful.any() and whole and posterior.order.shape[1] >= LEAST_DRAWS):
        return []
    before, after = _before_and_after(fit)
    names, stick = np.array(posterior.scalars.names)[posterior.meaningful], Yardstick.of(after)
    theirs, ours = stick.scores(before), stick.scores(after)
    least = LEAST_DRIFT if prior_known else LEAST_WITHOUT_PRIOR
    shift, width = _sure_mean(theirs - ours, least), _sure_mean(abs(theirs) - abs(ours), least)
    if shift.any():
        fault = _shifted(names, shift, stick, before)
    elif width.any():
        worst = abs(width).argmax()
        fault = f"{names[worst]} varies too {'much' if width[worst] > 0 else 'little'}"
    else:
        return []
    message = f"These draws are not from this model's posterior: {fault}."
    also = "" if prior_known else ", and give the model the prior that you used"
    return [
        Finding("wrong_posterior", "problem", message, f"Find the faulty update with ppmix.validate{also}.")
    ]


def _shifted(names: np.ndarray, shift: np.ndarray, stick: Yardstick, before: np.ndarray) -> str:
    """As in "rates[0] is 15% too large (1.2 posterior sds), and 1 more of the rates are off"."""
    worst = int(abs(shift).argmax())
    variable, sds = names[worst].split("[")[0], stick.shift(before, worst)
    size = abs(stick.centre[worst]) / stick.sd[worst]  # a percentage of a value near zero would mean little
    percent = f"{abs(sds) / size:.0%} " if variable != "means" and size > 3 else ""
    fault = f"{names[worst]} is {percent}too {'large' if sds > 0 else 'small'} ({abs(sds):.1f} posterior sds)"
    others = np.count_nonzero(shift[np.char.startswith(names, variable)]) - 1
    return f"{fault}, and {others} more of the {variable} are off" if others else fault


def _sure_mean(differences: np.ndarray, least: float) -> np.ndarray:
    """The means of (P, chain, draw) values; zero where small, or within Monte Carlo error of zero."""
    means = differences.mean(axis=(1, 2))
    means[abs(means) < least] = 0
    if means.any():
        large = means != 0
        means[large] *= abs(means[large]) > SURE * convergence.mcse(differences[large])
    return means
