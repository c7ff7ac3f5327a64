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
from ppmix.results.posterior import Posterior, typical_exposure
from ppmix.results.scoring import each_set, flattened
from ppmix.spec import Arrays

if TYPE_CHECKING:
    from ppmix.results.fit import Fit

SURE = 5.0  # standard errors


def _swept(fit: "Fit", problem: Problem, draws: Arrays) -> Arrays:
    """Labels given each draw, then new parameters given those labels."""
    family, rng, out = fit.family, fit.random(5), []
    prior, weights = family.prior(fit.model.k), weight_prior(fit.model)
    for params in each_set(flattened(draws)):
        stats = problem.rows.gather(family.parameters(params), np.log(params["weights"]), rng)[0]
        out.append(
            {
                "weights": np.exp(weights.update(stats).draw(rng)),
                **family.named(*prior.update(stats).draw(rng)[:2]),
            }
        )
    return {name: np.reshape([each[name] for each in out], array.shape) for name, array in draws.items()}


def drift_findings(fit: "Fit", prior_known: bool) -> list[Finding]:
    """Without the user's own prior, only a shift too large for another weak prior to explain is reported."""
    posterior: Posterior = fit.posterior
    whole = fit.data.weight is None or not (fit.data.weight % 1).any()
    if not (posterior.meaningful.any() and whole and posterior.order.shape[1] >= 20):
        return []
    problem = Problem(fit.model, fit.data)
    sweeps = np.clip(5 * problem.passes_per_batch(problem.rows), 200, 2000)
    step = max(1, min(int(posterior.order[..., 0].size // sweeps), posterior.order.shape[1] // 20))
    # Relabelling conditions on the draw, so both sides get the same treatment.
    pivot, draws = (
        relabel.typical(posterior.draws),
        {name: a[:, ::step] for name, a in posterior.draws.items()},
    )
    before, after = (
        scalars(
            relabel.reordered(side, relabel.matching(side, pivot, typical_exposure(fit.data))),
            fit.model,
            fit.data,
        ).values[posterior.meaningful]
        for side in (draws, _swept(fit, problem, draws))
    )
    names = np.array(posterior.scalars.names)[posterior.meaningful]
    centre = np.median(after, axis=(1, 2), keepdims=True)
    spread = np.subtract(*np.quantile(after, [0.84, 0.16], axis=(1, 2), keepdims=True)) / 2 + 1e-300
    theirs, ours = ((before - centre) / spread).clip(-4, 4), ((after - centre) / spread).clip(-4, 4)
    least = 0.2 if prior_known else 0.6
    shift, width = _sure_mean(theirs - ours, least), _sure_mean(abs(theirs) - abs(ours), least)
    if shift.any():
        worst = abs(shift).argmax()
        alike = (shift != 0) & np.char.startswith(names, names[worst].split("[")[0])
        gap = np.median(before[worst]) - centre[worst].item()
        size = (
            f"{abs(gap / centre[worst].item()):.0%} "
            if not names[worst].startswith("means") and abs(centre[worst]) > 3 * spread[worst]
            else ""
        )
        way = "large" if gap > 0 else "small"
        more = (
            f", and {alike.sum() - 1} more of the {names[worst].split('[')[0]} are off"
            if alike.sum() > 1
            else ""
        )
        message = (
            f"{names[worst]} is {size}too {way} ({abs(gap) / spread[worst].item():.1f} posterior sds){more}"
        )
    elif width.any():
        worst = abs(width).argmax()
        message = f"{names[worst]} varies too {'much' if width[worst] > 0 else 'little'}"
    else:
        return []
    remedy = "Find the faulty update with ppmix.validate" + (
        "." if prior_known else ", and give the model the prior that you used."
    )
    return [
        Finding(
            "wrong_posterior",
            "problem",
            f"These draws are not from this model's posterior: {message}.",
            remedy,
        )
    ]


def _sure_mean(differences: np.ndarray, least: float) -> np.ndarray:
    """The means of (P, chain, draw) values; zero where small, or within Monte Carlo error of zero."""
    means = differences.mean(axis=(1, 2))
    means[abs(means) < least] = 0
    if means.any():
        means[means != 0] *= abs(means[means != 0]) > SURE * convergence.mcse(differences[means != 0])
    return means
