"""What is off, which way and by how much."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.special import ndtri

from ppmix.checks.validation.blame import Suspect
from ppmix.checks.validation.joint import Joint
from ppmix.checks.validation.residuals import residuals, tables
from ppmix.checks.validation.spaces import Definite
from ppmix.checks.validation.trial import Trial
from ppmix.spec import Arrays
from ppmix.text import listed

# Of two words round a slash, the first is for a negative z.
PHRASES = {
    "tails": "draws have the wrong shape, with too few/many at the centre and in the far tails",
    "tilt": "draws lie too near/far_from the middle of the prior",
    "sharpness": "the likeliest values are drawn too seldom/often",
    "prior": "their prior counts for too little/much",
    "likelihood": "the data count for too little/much",
    "index": "low/high values are drawn too often",
    "favours": "components with small/large {} are chosen too often",
    "empty": "rows open an empty component too seldom/often",
    "own count": "rows leave/keep their label too often, as if the counts were_short_of/held the row",
    "own fit": "rows leave/keep their label too often, as if the predictive were_short_of/held the row",
    "own row": "rows leave/keep their label too often, as if all the sums were_short_of/held the row",
    "groups": "too few/many components end up occupied",
    "pairs": "rows share a label too seldom/often",
    "mean": "values drift down/up",
    "variance": "values drift towards/away_from the middle of the prior",
    "density": "the log-density of {} drifts down/up",
}


def _phrase(kind: str, z: float) -> str:
    return re.sub(r"(\w+)/(\w+)", lambda pair: pair[1 + (z > 0)].replace("_", " "), PHRASES[kind])


def element(name: str, place: Iterable[Any]) -> str:
    return f"{name}[{', '.join(str(int(i)) for i in place)}]"


def figure(value: float) -> str:
    return f"{value:,.0f}" if 10 <= value < 1e6 else f"{value:#.2g}".rstrip(".")


def _ratio(log_ratio: float, words: tuple[str, str]) -> str:
    """As in "1.0% too small" and "4.0 times too large"."""
    word, factor = words[int(log_ratio > 0)], np.exp(min(abs(log_ratio), 200))
    if factor > 1.95:
        return f"{figure(factor)} times too {word}"
    return f"{figure(100 * abs(np.expm1(log_ratio)))}% too {word}"


def finding(trial: Trial, suspect: Suspect) -> str:
    joint, (name, test, (kind, of), _) = trial.joints[suspect.size], suspect.statistic
    where = f" with {joint.rows} rows" if suspect.group is not None and len(trial.joints) > 1 else ""
    evidence, sample = f"(z = {suspect.z:.1f}{where})", trial.sample(suspect.size)
    if suspect.stale:
        return (
            f"drawn given {suspect.stale} from before the sweep, while the update of {suspect.stale} did not "
            f"see the new {name} either; one of the two uses stale values {evidence}."
        )
    if kind in ("level", "spread"):
        space = joint.spaces[name]
        subject = space.noun if of is None else f"{space.noun} of {element(name, space.places[int(of)])}"
        measure = _level if kind == "level" else _spread
        amount = measure(joint, name, of, sample.after, trial.rng) if test == "conditional" else None
        if amount is None or amount[0] * suspect.z <= 0:
            words = ("small", "large") if kind == "level" else ("tight", "spread out")
            amount = 0.0, f"too {words[int(suspect.z > 0)]}" + _bias(trial, suspect)
        return f"{subject} are {amount[1]} given {_given(joint, name)} {evidence}."
    phrase = _phrase(kind, float(suspect.z)).format(of or name)
    if test != "conditional":
        return f"{phrase}{_bias(trial, suspect)} {evidence}."
    if kind == "sharpness":
        table = tables(joint, name, sample.after, trial.rng)[0]
        got = np.mean(table.probability.take(table.places(table.current)) == table.probability.max(axis=0))
        due = table.probability.max(axis=0).mean()
        if (got - due) * suspect.z > 0:
            return (
                f"{phrase}: the likeliest came up in {got:.1%} of draws, where {due:.1%} is due {evidence}."
            )
    return f"{phrase} given {_given(joint, name)}{_bias(trial, suspect)} {evidence}."


def _given(joint: Joint, name: str) -> str:
    others = joint.neighbours(name)
    if joint.rows is not None:
        return "the parameters" if name == "labels" else "the labels"
    return listed(others) if 0 < len(others) < 4 else "the rest"


def _bias(trial: Trial, suspect: Suspect) -> str:
    count = trial.ledger.accounts[suspect.statistic, suspect.group].count
    unit = "sd" if "paired" not in suspect.statistic.test else "of a typical step"
    return f", by {figure(abs(suspect.z) / np.sqrt(count))} {unit}"


def _level(
    joint: Joint, name: str, of: Any, values: Arrays, rng: np.random.Generator
) -> tuple[float, str] | None:
    """The shift that brings the draws into line with their conditional, found by taking it out."""
    space, value, shift = joint.spaces[name], values[name], 0.0
    lines = range(space.alike) if of is None else [of]
    if of is not None and isinstance(space, Definite) and of not in range(space.alike):
        return None
    for _ in range(12):
        found = residuals(joint, name, values | {name: value}, rng, lines)
        slope = np.minimum(found.slopes, np.quantile(found.slopes, 0.99)).mean()
        if not slope > 0:
            return None
        step = found.scores.mean() / slope
        # Far out, scores stop growing with the distance, so that the steps must.
        if abs(found.scores.mean()) >= 2 and step * shift > 0:
            step = np.sign(step) * max(abs(step), abs(shift))
        shift += step
        for line in lines:
            value = space.move(value, line, np.array([-step]))
        if abs(step) < 0.05 * abs(shift) or abs(found.scores.mean()) < 0.3:
            break
    words = ("small", "large")
    if space.logarithmic:
        return shift, _ratio(shift, words)
    return shift, f"too {words[int(shift > 0)]} by {figure(abs(shift))}"


def _spread(joint: Joint, name: str, of: Any, values: Arrays, rng: np.random.Generator) -> tuple[float, str]:
    scores = residuals(joint, name, values, rng, None if of is None else [of]).scores
    # Scores stop growing far out, so a wide spread is read from a quantile.
    sd = np.quantile(abs(scores), 0.8) / ndtri(0.9) if scores.std() > 1.5 else np.sqrt(np.mean(scores**2))
    return np.log(sd), "about " + _ratio(np.log(sd), ("tight", "spread out"))
