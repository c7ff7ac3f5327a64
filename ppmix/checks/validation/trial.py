"""The test of one update: draw from the joint distribution, apply the update, and bet on what comes out."""

import time
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ppmix.checks.validation.calling import Crashed, Update, changed
from ppmix.checks.validation.collapsed import collapsed_readings
from ppmix.checks.validation.features import features
from ppmix.checks.validation.joint import Joint
from ppmix.checks.validation.ledger import Account, Ledger, Statistic
from ppmix.checks.validation.mixtures import MixtureJoint
from ppmix.checks.validation.residuals import Aspect, Readings, readings, tables, traits
from ppmix.checks.validation.stacks import flat
from ppmix.spec import Arrays

# Calls that look for what an update reads. A Metropolis step often decides alike on different values, so it
# takes many to show that it ignores one.
PROBES, SURE_PROBES = 3, 100
FAR = 10.0  # prior sds, or units of log
BATCH_ELEMENTS = 60_000  # small enough to stay in the processor's cache
KEPT_REPLICATES, KEPT_ELEMENTS = 2500, 500_000  # at each size, to describe a fault by
# Until this many calls, each conditional reading is also taken before the step, to see if pairing helps.
PAIRING_TRIAL = 150
CONTROL_DRAWS, CONTROL_Z = 4000, 3.3  # PyMC's own draws are doubted if so many of them read beyond this z


class Batch(NamedTuple):
    before: Arrays
    after: Arrays


class _Call:
    """One call of an update on a batch, which can be made again with the same random numbers."""

    def __init__(self, update: Update, joint: Joint, before: Arrays, seed: int) -> None:
        self.update, self.joint, self.before, self.seed = update, joint, before, seed
        self.after = update(joint, before, seed)

    def repeats(self, changes: Arrays | None = None) -> bool:
        again = self.update(self.joint, self.before | (changes or {}), self.seed)
        return not any(changed(self.after[name], again[name]).any() for name in self.update.returns)

    def ignores(self, names: Iterable[str], others: Arrays) -> bool:
        """Whether other values of these variables give the same result.

        Such a state may be impossible, so a crash on it is no fault of the update: it shows that they were read.
        """
        try:
            return self.repeats({name: others[name] for name in names})
        except Crashed:
            return False


class Trial:
    """Sizes are indices into `joints`. What is measured in a round depends on earlier rounds alone."""

    def __init__(self, joints: list[Joint], update: Update, rng: np.random.Generator) -> None:
        self.joints, self.update, self.rng = joints, update, rng
        self.free = joints[0].free
        self.ledger = Ledger(sum(_slots(joints[0], name) for name in joints[0].scope), len(joints))
        self.moved: set[str] = set()
        self.collapsed: set[str] = set()  # integrated out by the update
        self.unknown: set[str] = set()  # those of them that cannot be drawn afresh
        self.marginal = False  # a mixture's labels are updated with no look at the parameters
        self.doubted: set[str] = set()  # PyMC's own draws of these disagree with its density
        self.kept: list[list[Batch]] = [[] for _ in joints]
        self.counts, self.seconds = np.zeros((2, len(joints)))
        self.rounds: list[list[int]] = []
        self.pace = 0.0  # seconds a call in the last round
        self.moves = [{name: np.zeros(j.pilot[name][0].size) for name in j.free} for j in joints]
        self._noise: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))

    def _seed(self) -> int:
        return int(self.rng.integers(2**63))

    def probe(self) -> set[str]:
        """Learn what the update moves. Return what it neither returns nor reads: those may be collapsed."""
        joint, name = self.joints[min(2, len(self.joints) - 1)], self.update.name
        call = _Call(self.update, joint, joint.draw(PROBES, self.rng), self._seed())
        returned = self.update.returns
        self.moved = {v for v in self.free if changed(call.before[v], call.after[v]).any()}
        omitted = [v for v in self.free if v not in returned]
        parameters = [v for v in self.free if v != "labels"] if joint.rows else []
        # One of several updates has no need of a variable that is outside its conditional distribution.
        needed = {v for v in omitted if name is None or any(v in joint.neighbours(r) for r in returned)}
        if not (omitted or parameters) or not call.repeats():  # a generator of its own hides what it reads
            self.marginal = bool(parameters) and omitted == parameters
            return needed
        others = joint.draw(PROBES, self.rng)
        if parameters and "labels" in returned and (omitted or name is None):
            self.marginal = call.ignores(parameters, others)
        unread = {v for v in needed if call.ignores([v], others)}
        return self._surely_unread(unread) if unread and not self.marginal else unread

    def _surely_unread(self, names: set[str]) -> set[str]:
        """Try them again on many values, and far out, where even very short moves are often refused."""
        joint = self.joints[min(1, len(self.joints) - 1)]
        call = _Call(self.update, joint, joint.draw(SURE_PROBES, self.rng), self._seed())
        others = joint.draw(SURE_PROBES, self.rng)
        for name in sorted(names):
            space = joint.spaces[name]
            if space.places and not joint.is_discrete(name):
                far = FAR * space.unit(0) * self.rng.standard_normal(SURE_PROBES)
                others[name] = space.move(others[name], 0, far)
        return {name for name in names if call.ignores([name], others)}

    def play_round(self, counts: np.ndarray) -> int:
        """Make `counts[size]` calls at each size, and return how many that is."""
        spent = self.seconds.sum()
        if counts.any():
            self.rounds.append(counts.tolist())
        for size in np.flatnonzero(counts):
            batches = -(-counts[size] * self.joints[size].elements // BATCH_ELEMENTS)
            for part in np.array_split(range(counts[size]), min(batches, counts[size])):
                self._play(int(size), len(part))
        self.pace = (self.seconds.sum() - spent) / max(counts.sum(), 1)
        return int(counts.sum())

    def _play(self, size: int, count: int) -> None:
        began, joint = time.process_time(), self.joints[size]
        before = joint.draw(count, self.rng)
        after = self.update(joint, before, self._seed())
        moves = {name: changed(before[name], after[name]).sum(axis=0) for name in self.free}
        if self.collapsed:
            self.unknown = joint.complete(after, self.collapsed, self.rng)
        for name in self.free:
            if name in self.moved and self.is_scored(name):
                self._bet_on_conditional(size, name, Batch(before, after))
        if self.marginal and isinstance(joint, MixtureJoint):
            for (test, aspect), values in collapsed_readings(joint, before, after).items():
                self.ledger.add(Statistic("labels", test, aspect), size, values)
        seed = self._seed()
        old, new = (features(joint, values, self.collapsed, seed) for values in (before, after))
        for (name, aspect), value in new.items():
            if (difference := value - old[name, aspect]).any():
                self.ledger.add(Statistic(name, "paired", aspect), size, difference)
        for name, counts in moves.items():
            self.moves[size][name] += counts
        self.moved |= {name for name, counts in moves.items() if counts.any()}
        if self.counts[size] < min(KEPT_REPLICATES, KEPT_ELEMENTS / joint.elements):
            self.kept[size].append(Batch(before, after))
        self.counts[size] += count
        self.seconds[size] += time.process_time() - began

    def is_scored(self, name: str) -> bool:
        """Whether its conditional distribution can be worked out."""
        return name not in self.doubted and not self.unknown & {name, *self.joints[0].neighbours(name)}

    def creeps(self, name: str) -> bool:
        """Whether a call leaves the variable near where it was, as a Metropolis step does."""
        plain, paired = self._noise[name]
        return bool(paired < plain)

    def _bet_on_conditional(self, size: int, name: str, batch: Batch) -> None:
        """An update that takes small steps shows more in the change of a reading than in the reading."""
        joint, seed = self.joints[size], self._seed()
        new = readings(joint, name, batch.after, np.random.default_rng(seed))
        tests = {"conditional": new}
        if not self.collapsed and (self.counts.sum() < PAIRING_TRIAL or self.creeps(name)):
            old = readings(joint, name, batch.before, np.random.default_rng(seed))
            tests["paired conditional"] = {aspect: (new[aspect] - old[aspect]) / 2 for aspect in new}
            self._noise[name] += _power(new), 4 * _power(tests["paired conditional"])
        for test, found in tests.items():
            for aspect, values in found.items():
                self.ledger.add(Statistic(name, test, aspect, _share(joint, name, aspect)), size, values)

    def sample(self, size: int) -> Batch:
        """The replicates kept at one size, as one batch."""
        sides = zip(*self.kept[size], strict=True)
        return Batch(*({name: np.concatenate([b[name] for b in side]) for name in side[0]} for side in sides))

    def leader(self, live: bool = False) -> tuple[Statistic, int | None, Account]:
        """The account that has won most; if `live`, of those that are still being added to."""
        wealths = self.ledger.log_wealths()
        if live:
            wealths = {
                k: w
                for k, w in wealths.items()
                if k[0].test != "paired conditional" or self.creeps(k[0].variable)
            }
        statistic, size = max(wealths, key=wealths.__getitem__)
        return statistic, size, self.ledger.accounts[statistic, size]

    def rejects(self, level: float) -> bool:
        """Whether the update is wrong. A reading that PyMC's own draws fail too is not held against it."""
        while self.moved - self.collapsed and self.ledger.rejects(level):
            statistic, _, account = self.leader()
            if statistic.test != "conditional" or self._control_z(statistic) * np.sign(account.z) < CONTROL_Z:
                return True
            self.doubted.add(statistic.variable)
            self.ledger.close(statistic.variable)
        return False

    def _control_z(self, statistic: Statistic) -> float:
        """The statistic's z on PyMC's own draws, with no step applied."""
        joint, control = self.joints[0], Account()
        if joint.rows is not None:  # a mixture's density is held to its draws by our tests
            return 0.0
        exact = joint.draw(int(min(4 * self.counts[0], CONTROL_DRAWS)), self.rng)
        for _ in range(1 if statistic.aspect.of is None else 4):  # each try reads a few lines, at random
            found = readings(joint, statistic.variable, exact, self.rng)
            if statistic.aspect in found:
                control.add(found[statistic.aspect], np.zeros(1))
                break
        return control.z

    def due(self, size: int, name: str) -> np.ndarray:
        """For each element, how many of the calls would have moved it in an exact draw of its conditional."""
        joint = self.joints[size]
        space, pilot = joint.spaces[name], joint.pilot
        if not joint.is_discrete(name):
            return self.counts[size] * space.varies * flat(space.safe(pilot[name])).mean(axis=0)
        chance = np.zeros(space.varies.shape)
        for table in tables(joint, name, pilot, self.rng):
            chance[table.sites] = 1 - (table.probability**2).sum(axis=0).mean(axis=0)
        return self.counts[size] * chance


def _power(found: Readings) -> float:
    return float(sum(values @ values for values in found.values()))


def _slots(joint: Joint, name: str) -> int:
    """The most that the shares of its statistics add up to. Conditional ones are both plain and paired."""
    if name in joint.observed:
        return 1
    density, own, conditional, collapsed = (1, 4, 5, 7) if joint.is_discrete(name) else (1, 2, 6, 0)
    return density + own + 2 * conditional + collapsed


def _share(joint: Joint, name: str, aspect: Aspect) -> float:
    if aspect.of is None:
        return 1.0
    return 1 / len(traits(joint, name) if isinstance(aspect.of, str) else joint.spaces[name].places)
