"""Which update is wrong.

An error upstream unsettles everything drawn from it, so the loudest statistic may belong to a right update.
But a right Gibbs update is an exact draw given the values that it saw: some of its neighbours as they were
before the sweep, and the rest as they are after it. A variable is cleared if any such mix explains it.
"""

from collections.abc import Iterator
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from ppmix.checks.validation.ledger import Statistic
from ppmix.checks.validation.residuals import Aspect, readings
from ppmix.checks.validation.trial import Trial
from ppmix.spec import Arrays

# Sizes of z: no sign of a fault; worth a look; enough to describe a fault by; enough to blame a variable.
QUIET, AUDIBLE, TELLING, CLEAR = 2.5, 3.0, 3.3, 3.7
MAX_MIXES = 8
# Of statistics that are about as loud, the one that is easiest to act on is reported.
PLAINNESS = {"level": 1.5, "other": 1.3, "sharpness": 1.2, "tails": 1.0, "indirect": 0.9}
ONE_ELEMENT = 0.85


class Suspect(NamedTuple):
    """A variable and the statistic that describes its fault, in a `group` of sizes and at the best `size`.

    `stale` is a neighbour that it saw only as it was before the sweep, though that did not see it either.
    """

    name: str
    statistic: Statistic
    group: int | None
    size: int
    z: float
    loudness: float
    stale: str | None = None


class Explanation(NamedTuple):
    """The largest z and t left under a mix of old and new neighbours; z stops at sqrt(count), t does not."""

    z: float
    t: float
    unseen: frozenset[str] = frozenset()


def suspects(trial: Trial) -> tuple[list[Suspect], bool]:
    """Likeliest first, and whether that is settled or more calls might change it."""
    movers = [name for name in trial.free if name in trial.moved - trial.collapsed]
    loud = sorted((_suspect(trial, name) for name in movers), key=lambda s: -s.loudness)
    if loud[0].loudness < CLEAR:  # only the fit to the data has changed
        fit = _suspect(trial, trial.leader()[0].variable)
        return [fit._replace(name=s.name) for s in loud], len(loud) == 1
    loud = [suspect for suspect in loud if suspect.loudness >= AUDIBLE]
    first = loud[0]
    # A before-and-after change may have come from upstream, unless the variable hardly moves.
    its_own = first.statistic.test != "paired" or trial.creeps(first.name)
    if len(movers) == 1 or (len(loud) == 1 and its_own):
        return loud, True
    left = {s.name: _explanation(trial, s) for s in loud[1:] if trial.is_scored(s.name)}
    if first.statistic.test != "paired" and all(e.z < CLEAR and not e.unseen for e in left.values()):
        return [first], True
    if trial.is_scored(first.name):
        left[first.name] = _explanation(trial, first)
    guilty = [s for s in loud if s.name in left and left[s.name].z > CLEAR]
    if guilty:
        return sorted(guilty, key=lambda s: -left[s.name].t), True
    # Each is right given what it saw, but in no order could they have seen that.
    stale = [
        s._replace(stale=other)
        for s in loud
        for other in sorted(left[s.name].unseen if s.name in left else ())
        if other in left and s.name in left[other].unseen and trial.joints[0].precedes(other, s.name)
    ]
    return stale or [s for s in loud if s.loudness >= max(CLEAR, 0.7 * loud[0].loudness)], False


def _suspect(trial: Trial, name: str) -> Suspect:
    accounts = trial.ledger.accounts
    wealths = {key: wealth for key, wealth in trial.ledger.log_wealths().items() if key[0].variable == name}
    if not wealths:
        return Suspect(name, Statistic(name, "paired", Aspect("mean")), None, 0, 0.0, 0.0)

    def appeal(key: tuple[Statistic, int | None]) -> float:
        (_, test, (kind, of), _), z = key[0], abs(accounts[key].z)
        direct = test in ("conditional", "collapsed") and z > TELLING
        plainness = PLAINNESS.get(kind, PLAINNESS["other"]) if direct else PLAINNESS["indirect"]
        return z * plainness * (ONE_ELEMENT if isinstance(of, int) else 1)

    statistic, group = max(wealths, key=appeal)
    sizes = [size for s, size in wealths if s == statistic and size is not None]
    size = max(sizes, key=lambda size: wealths[statistic, size])
    loudness = abs(accounts[max(wealths, key=wealths.__getitem__)].z)
    return Suspect(name, statistic, group, size, accounts[statistic, group].z, loudness)


def _explanation(trial: Trial, suspect: Suspect) -> Explanation:
    """The first mix that clears the variable, or failing that the one that suits it best."""
    sizes = range(len(trial.joints)) if suspect.group is None else [suspect.group]
    tried = []
    for mix in zip(*(_mixes(trial, size, suspect.name) for size in sizes), strict=True):
        found = [
            readings(trial.joints[size], suspect.name, values, trial.rng)
            for size, (values, _) in zip(sizes, mix, strict=True)
        ]
        aspects = [a for a in found[0] if a == suspect.statistic.aspect or not isinstance(a.of, int)]
        pooled = [np.concatenate([f[aspect] for f in found if aspect in f]) for aspect in aspects]
        z = max((abs(r.sum()) / np.sqrt(r @ r + 1e-20) for r in pooled), default=0.0)
        t = max((abs(r.mean()) / (r.std() + 1e-3) * np.sqrt(len(r)) for r in pooled), default=0.0)
        tried.append(Explanation(z, t, frozenset(mix[0][1])))
        if z < QUIET:
            break
    return min(tried, key=lambda explanation: explanation.z)


def _mixes(trial: Trial, size: int, name: str) -> Iterator[tuple[Arrays, set[str]]]:
    """States that the update may have seen, each with the neighbours whose new values are not in it."""
    joint, batch = trial.joints[size], trial.sample(size)
    others = [v for v in joint.neighbours(name) if v in trial.moved - trial.collapsed]
    # The order of a sweep is unknown, but first and last place are the likeliest.
    counts = sorted(range(len(others) + 1), key=lambda n: min(n, len(others) - n))
    for later in islice((subset for n in counts for subset in combinations(others, n)), MAX_MIXES):
        yield batch.after | {v: batch.before[v] for v in later}, set(later)
    # A blocked or collapsed update saw no value at all of the variables that are drawn after it.
    unseen = {"labels": set(joint.free) - {"labels"}, "precisions": {"means"}}.get(name)
    if unseen and joint.rows is not None and (name != "labels" or trial.marginal):
        values = dict(batch.after)
        joint.complete(values, unseen, trial.rng)
        yield values, unseen
