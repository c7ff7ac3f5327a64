"""Count the verdicts of `validate` on right samplers: python -m benchmarks.false_alarms [RUNS] [CALLS]

Runs are short, so that there can be many. All but one in twenty of a mixture's fix the number of rows.
"""

import sys
from collections import Counter

import ppmix
from benchmarks.slips import RIGHT

runs, calls = [int(argument) for argument in sys.argv[1:]] + [1000, 200][len(sys.argv) - 1 :]
alarms, made = Counter(), 0
for seed in range(runs):
    lap, place = divmod(seed, len(RIGHT))
    case = RIGHT[place]
    rows = [2, 5, 20][lap % 3] if hasattr(case.model, "family") and lap % 20 else None
    result = ppmix.validate(case.model, case.step, seed=seed, calls=calls, rows=rows, max_seconds=None)
    alarms[case.name] += not result.passed
    made += result.calls
    if not result.passed:
        print(f"{case.name}, seed {seed}, rows {rows}\n{result}", flush=True)
    if (seed + 1) % 100 == 0 or seed + 1 == runs:
        print(f"{alarms.total()} false alarms in {seed + 1:,} runs and {made:,} calls", flush=True)
