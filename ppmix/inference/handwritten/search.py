"""Find the best optimum of EM's or VB's objective, spending effort only while the answer is in doubt.

1. Climb from one good start. If it ends plainly right, stop.
2. Climb from a few more, of different kinds. If enough of them end at the best height, stop.
3. Otherwise give many more starts a few passes each, and finish the most promising.
4. Then move one component at a time (merge or delete one, split another) while that helps. That is also tried,
   briefly, if the starts agreed on components that do not look like single groups.

A large data set is searched on a sample, and the winner is finished on all the rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from typing import Any

import numpy as np

from ppmix.compiled.rows import as_rows
from ppmix.compiled.stats import Stats
from ppmix.inference.handwritten.ascent import CONVERGED, UNFINISHED, Run, climb
from ppmix.inference.handwritten.clarity import LIKELY, PLAIN, SUSPECT, UNCLEAR
from ppmix.inference.handwritten.problem import BATCH_WORK, Problem
from ppmix.inference.handwritten.proposals import Proposals, cheapest_merges, without
from ppmix.spec import Arrays

MORE_STARTS, FINALISTS = 28, 4
MOST_RESTARTS, FEW_ROWS, FINE_ROWS = 5, 1000, 50_000
GLANCE, LOOK = 10, 60  # passes spent on a doubtful start, and on a promising one
SAME_HEIGHT, ROUGHLY, CONTENDING = 0.05, 0.01, 10.0  # nats


class Search(ABC):
    """A subclass gives the rule to climb by. `shrinks` says whether a solution may use fewer than K components."""

    shrinks = False
    least_starts = 1  # after the first, unless that is plainly right

    def __init__(
        self,
        problem: Problem,
        rng: np.random.Generator,
        max_iter: int,
        tol: float,
        tick: Callable[[int], Any],
    ) -> None:
        self.problem, self.rng, self.max_iter, self.tol, self.tick = problem, rng, max_iter, tol, tick
        self.k, self.propose = problem.model.k, Proposals(problem, rng)
        self._rules: dict[int, Any] = {}
        self.rows = problem.for_passes(problem.sample)
        self.restarts = 0
        self._settled: list[tuple[Run, Run]] = []  # where each optimum led, so that none is worked on twice

    @abstractmethod
    def make_rule(self, k: int) -> Any:
        """The rule for `k` components."""

    def rule(self, k: int) -> Any:
        return self._rules.get(k) or self._rules.setdefault(k, self.make_rule(k))

    def arrange(self, stats: Stats) -> Stats:
        """A proposal in the form that the rule takes."""
        return stats

    def solve(self, n_init: int | None, init: Arrays | None) -> list[Run]:
        """The runs, best first; the best has climbed to convergence on all the rows."""
        if init is not None:
            start = self.problem.rows.gather(*self.problem.family.mixture(init), None)[0]
            runs = [Run(start, start)]
        elif self.tol == 0 and n_init == 1:
            runs = [self._begin(self.propose.fresh(0))]
        else:
            runs = self._explore(n_init)
        self.rows = self.problem.rows
        if self.problem.is_sampled and init is None and self.tol:
            runs = self._on_all_rows(runs)
        best = runs[0] if self.tol else Run(runs[0].gathered, runs[0].gathered)
        self._finish(best, leaps=init is None and self.tol > 0)
        if init is not None and self.shrinks and self.tol:
            best = self._finish(self._shrink(best), leaps=True)
        return [best, *runs[1:]]

    def _begin(self, stats: Stats) -> Run:
        start = self.arrange(stats)
        return Run(start, start)

    def _starts(self, kinds: range, count: int) -> Iterator[Run]:
        return (self._begin(self.propose.fresh(kind)) for kind in islice(cycle(kinds), count))

    def _climb(self, run: Run, passes: int, tol: float = ROUGHLY, leaps: bool = True) -> Run:
        """Go on for `passes` more, or until within `tol` nats of the top. A run that shrinks sheds what collapses."""
        batch = self.problem.passes_per_batch(self.rows)
        if run.outcome == CONVERGED and tol < ROUGHLY:
            run.outcome = UNFINISHED
        while (
            run.outcome == UNFINISHED
            and (room := min(passes, max(batch, 6), self.max_iter - len(run.history))) > 0
        ):
            run.advance(self.rows, self.rule(len(run.gathered.n)), room, tol, leaps)
            self.tick(room)
            passes -= room
            if run.outcome >= 0 and self.shrinks and len(run.gathered.n) > 1:
                run.gathered, run.history, run.outcome = without(run.gathered, run.outcome), [], UNFINISHED
                passes += room
        return run

    def _finish(self, run: Run, leaps: bool) -> Run:
        """Climb to convergence. A component that collapses is started again, as half of a sound one."""
        tol = self.tol * self.problem.data.total
        while self._climb(run, self.max_iter, tol, leaps).outcome >= 0 and self.restarts < MOST_RESTARTS:
            self.restarts += 1
            start = self._grow(without(run.gathered, run.outcome), plainly=False) if self.k > 1 else None
            if start is not None:
                run.gathered, run.history, run.outcome = start, [], UNFINISHED
        return run

    def _explore(self, n_init: int | None) -> list[Run]:
        if n_init or self.k == 1:
            return _ranked([self._settle(run) for run in self._starts(range(8), n_init or 1)])
        runs, clarity, votes, agreed = self._poll()
        if agreed:
            return _ranked([self._relocate(runs[0], patience=1), *runs]) if clarity == SUSPECT else runs
        few = self._few_rows
        if (few or votes <= 1) and (len(self._occupied(runs[0]).n) == self.k or not self.shrinks):
            starts = self._starts(range(2, 8), MORE_STARTS if few else MORE_STARTS // 3)
            finalists = _ranked([self._climb(run, GLANCE) for run in starts])[:FINALISTS]
            runs = _ranked(runs + [self._settle(run, None if few else runs[0]) for run in finalists])
        return _ranked([self._relocate(runs[0], patience=2), *runs])

    @property
    def _few_rows(self) -> bool:
        """A few rows have many chance optima and cost little, so they get more starts."""
        return len(self.problem.sample.x) < FEW_ROWS

    def _poll(self) -> tuple[list[Run], int, int, bool]:
        """The first starts, best first; the best's clarity; how many reached it; and whether that is enough."""
        few, margin = self._few_rows, 10 * SAME_HEIGHT if self.problem.is_sampled else SAME_HEIGHT
        runs = [self._settle(self._begin(self.propose.first()))]
        clarity, votes, starts = self._clarity(runs[0]), 0, self._starts(range(2), 8)
        # The first start has no vote: its swaps lead to the same place from anywhere, right or wrong.
        heights: list[float] = []
        while clarity != PLAIN:
            # Among many components, starts without swaps seldom reach even a right answer.
            enough = (votes >= 1 or len(heights) >= 3) if clarity == LIKELY else votes >= 3 + few
            if enough and len(heights) >= self.least_starts:
                break
            if (run := next(starts, None)) is None:
                return runs, clarity, votes, False
            run, best = self._settle(run, None if few else runs[0]), runs[0]
            runs, heights = _ranked([*runs, run]), [*heights, run.value]
            if run.value > best.value + margin:
                clarity = self._clarity(run)
            votes = sum(height > runs[0].value - margin for height in heights)
        return runs, clarity, votes, True

    def _clarity(self, run: Run) -> int:
        whole = run.outcome == CONVERGED and len(run.gathered.n) == self.k
        return self.propose.clarity(self._members(run.gathered)) if whole else UNCLEAR

    def _settle(self, run: Run, rival: Run | None = None) -> Run:
        """Take a start as far as it will go, unless it falls hopelessly behind a rival."""
        if not self.shrinks:
            hopeless = rival is not None and not _may_reach(self._climb(run, GLANCE), rival.value)
            return run if hopeless else self._climb(run, LOOK)
        self._climb(run, GLANCE)
        for start, settled in self._settled if run.outcome == CONVERGED else ():
            if _same(run, start):
                return settled
        start = Run(run.scored, run.gathered, run.history[-1:])
        self._settled.append((start, self._enlarge(self._shrink(run))))
        return self._settled[-1][1]

    def _occupied(self, run: Run) -> Stats:
        n = run.gathered.n
        kept = n > min(0.1, 1e-3 * n.max()) if self.shrinks else n > 0
        return run.gathered if kept.all() else Stats(*(part[kept] for part in run.gathered))

    def _improves(self, stats: Stats | None, best: Run, passes: int = GLANCE) -> Run | None:
        """The run from this proposal, if it overtakes `best`. One that is closing in is given longer."""
        if stats is None:
            return None
        run = self._climb(self._begin(stats), passes)
        if run.value <= best.value + SAME_HEIGHT and _may_reach(run, best.value + SAME_HEIGHT):
            self._climb(run, LOOK)
        return run if run.value > best.value + SAME_HEIGHT else None

    def _reductions(self, stats: Stats, count: int) -> Iterator[Stats]:
        for rank, (a, b) in enumerate(cheapest_merges(stats)[:count] if len(stats.n) > 1 else []):
            yield without(stats, b, a)
            if rank == 0 and len(stats.n) > 2:  # of two, deleting one ends where merging them does
                yield without(stats, int(stats.n.argmin()))

    def _shrink(self, best: Run) -> Run:
        """Merge or delete components while the objective rises."""
        while best.outcome < 0:
            trials = (self._improves(stats, best, 5) for stats in self._reductions(self._occupied(best), 2))
            if (better := next(filter(None, trials), None)) is None:
                break
            best = better
        return self._climb(best, LOOK)

    def _members(self, stats: Stats) -> np.ndarray:
        """The likeliest component of each row of the sample; any, if one has collapsed."""
        stats, sample = self.arrange(stats), self.problem.sample
        labels, step = np.arange(len(sample.x)) % len(stats.n), 1 + int(BATCH_WORK / self.problem.work)
        for rows in sample._replace(labels=labels).pieces(step):
            climb(rows, self.rule(len(stats.n)), stats, np.empty(1), 0.0, False)
        return labels

    def _grow(self, stats: Stats, plainly: bool) -> Stats | None:
        """Split a component, more likely a large and wide one."""
        stats = by_size(stats)
        spread = (
            np.mean(stats.squares / (stats.squares.sum(axis=0) + 1e-300), axis=1) + stats.n / stats.n.sum()
        )
        target = int(self.rng.choice(len(spread), p=spread / spread.sum()))
        return self.propose.split(stats, target, np.flatnonzero(self._members(stats) == target), plainly)

    def _enlarge(self, best: Run) -> Run:
        """While there is room, split whichever component that helps."""
        while best.outcome < 0 and len(self._occupied(best).n) < self.k:
            stats = by_size(self._occupied(best))
            labels = self._members(stats)
            splits = (
                self.propose.split(stats, k, np.flatnonzero(labels == k), True) for k in range(len(stats.n))
            )
            better = next(filter(None, (self._improves(split, best) for split in splits)), None)
            if better is None:
                break
            best = self._climb(better, LOOK)
        return best

    def _relocate(self, best: Run, patience: int) -> Run:
        """Take a component from where it does least and split another, until that has failed often enough."""
        failures = 0
        while failures < min(patience * (3 + len(best.gathered.n)), 30):
            stats = by_size(self._occupied(best))
            k, failures = len(stats.n), failures + 1
            if best.outcome >= 0:
                best, stats = self._begin(self.propose.fresh(failures)), without(best.gathered, best.outcome)
            elif k == self.k or (k > 1 and failures % 2):
                merges = cheapest_merges(stats)
                a, b = merges[min(int(self.rng.exponential(1.5)), len(merges) - 1)]
                stats = (
                    without(stats, b, a)
                    if self.rng.random() < 0.6
                    else without(stats, int(self.rng.integers(k)))
                )
            if better := self._improves(self._grow(stats, plainly=failures <= k), best):
                best, failures = self._settle(better), 0
            elif not best.history:
                self._climb(best, LOOK)
        return best

    def _on_all_rows(self, runs: list[Run]) -> list[Run]:
        """Optima that the sample could not tell apart are ranked again on all the rows."""
        noise = 10 * len(self.problem.sample.x) ** 0.5  # two optima may differ by a few nats on each row
        optima = distinct([runs[0], *(run for run in runs[1:] if run.outcome == CONVERGED)])
        close = [run for run in optima[:FINALISTS] if run.value >= runs[0].value - noise]
        runs = [Run(run.gathered, run.gathered) for run in close]
        if len(runs) > 1:
            runs = _ranked([self._climb(run, 2) for run in runs])
            # Two passes recover most of what the sample cost an optimum, which is about its first gain.
            near = [
                run
                for run in runs
                if run.history and 2 * run.value - run.history[0] > runs[0].value - CONTENDING
            ]
            runs = _ranked([self._climb(run, GLANCE) for run in near]) if len(near) > 1 else runs
        if self.shrinks and len(self._occupied(runs[0]).n) < self.k:
            runs[0] = self._split_finely(self._climb(runs[0], LOOK))
        return runs

    def _split_finely(self, best: Run) -> Run:
        """Many rows can pay for a split that the sample could not. Splits are tried on some FINE_ROWS of them."""
        data = self.problem.data
        if data.n < 2 * FINE_ROWS:
            return self._enlarge(best)
        some = data.take(slice(None, None, data.n // FINE_ROWS))
        self.rows = self.problem.for_passes(as_rows(some.x, some.weight, some.exposure))
        before = self._climb(Run(best.gathered, best.gathered), LOOK)
        after, self.rows = self._enlarge(before), self.problem.rows
        return (after is not before and self._improves(after.gathered, best, LOOK)) or best


def _may_reach(run: Run, height: float) -> bool:
    """Whether thirty more passes at its recent pace would take a run there."""
    recent = run.history[-4:] if run.outcome == UNFINISHED else []
    return run.value + (10 * (recent[-1] - recent[0]) if len(recent) == 4 else 0) > height


def by_size(stats: Stats) -> Stats:
    order = np.argsort(-stats.n, kind="stable")
    return Stats(*(part[order] for part in stats))


def _ranked(runs: list[Run]) -> list[Run]:
    return sorted(runs, key=lambda run: -run.value)


def _same(a: Run, b: Run) -> bool:
    """Equal heights are not enough: symmetric data have different optima that are equally good."""
    if not abs(a.value - b.value) < SAME_HEIGHT:
        return False
    ours, theirs = a.gathered, b.gathered
    gaps = ours.n[:, None, None] * (ours.mean[:, None] - theirs.mean) ** 2
    near = gaps <= 0.25 * ours.squares[:, None] + 1e-20 * ours.mean[:, None] ** 2  # within half an sd
    return bool(near.all(axis=2).any(axis=1)[ours.n > 1].all())


def distinct(ranked: list[Run]) -> list[Run]:
    kept = ranked[:1]
    for run in ranked[1:]:
        if run.value > -np.inf and not any(run is other or _same(run, other) for other in kept):
            kept.append(run)
    return kept
