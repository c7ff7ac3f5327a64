"""Validate each planted slip, beside a plain two-sample test: python -m benchmarks.slips [--fresh]"""

import sys
import time

import numpy as np
from scipy.stats import ks_2samp

import ppmix
from ppmix.checks.validation.calling import Update, borrowed_globals
from ppmix.checks.validation.mixtures import joints
from ppmix.checks.validation.stacks import flat

from . import SLIPS

LEVEL, ROWS, MOST_CALLS = 0.001, 20, 20_000


def columns(joint, values):
    """Every parameter, and the log-likelihood."""
    parts = [flat(values[name]) for name in joint.free if name != "labels"]
    return np.column_stack([*parts, *(joint.term(name, values) for name in joint.observed)])


def two_sample_calls(case, limit):
    """Calls until a Kolmogorov-Smirnov test tells the step's results from fresh draws; None past `limit`.

    Bonferroni's correction covers the columns. The repeated looks go uncorrected, in this test's favour.
    """
    (joint,) = joints(case.model, (ROWS,), None, None)
    update, rng = Update(None, case.step), np.random.default_rng(0)
    stepped, fresh = [], []
    while update.calls < limit:
        count = min(max(24, update.calls // 2), limit - update.calls)
        after = update(joint, joint.draw(count, rng), int(rng.integers(2**32)))
        if missing := set(joint.free) - update.returns:
            after.update({name: joint.draw(count, rng)[name] for name in joint.complete(after, missing, rng)})
        stepped.append(columns(joint, after))
        fresh.append(columns(joint, joint.draw(count, rng)))
        p = ks_2samp(np.concatenate(stepped), np.concatenate(fresh), method="asymp").pvalue
        if p.min() < LEVEL / len(p):
            return update.calls
    return None


def main(cases):
    ratios, caught, placed, seconds = [], 0, 0, []
    print("| Slip | Blamed | Calls | Two-sample calls | CPU seconds |\n|---|---|--:|--:|--:|")
    for case in cases:
        began = time.process_time()
        result = ppmix.validate(case.model, case.step, seed=0, max_seconds=None)
        seconds.append(time.process_time() - began)
        limit = min(20 * result.calls, MOST_CALLS)
        with borrowed_globals():
            plain = two_sample_calls(case, limit)
        right = result.suspects[:1] == [case.culprit]
        caught, placed = caught + (not result.passed), placed + right
        ratios.append(np.inf if result.passed else result.calls / (plain or limit))
        blamed = "MISSED" if result.passed else result.suspects[0] + f" (not {case.culprit})" * (not right)
        plain = f"{plain:,}" if plain else f"over {limit:,}"
        print(f"| {case.name} | {blamed} | {result.calls:,} | {plain} | {seconds[-1]:.1f} |", flush=True)
    print(f"\n{caught} of {len(cases)} caught, {placed} placed on the right variable")
    print(f"calls over the two-sample test's: median at most {np.median(ratios):.3f}")
    print(f"CPU seconds a slip: median {np.median(seconds):.1f}, most {max(seconds):.1f}")


if "--fresh" in sys.argv:
    from .fresh import FRESH

    main(FRESH)
else:
    main(SLIPS)
