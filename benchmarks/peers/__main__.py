"""Time ppmix and its peers in one run, on one core, and print the table that docs/performance.md holds.

    env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE uv run --group peers python benchmarks/peers [JOB ...] [--picture FILE]

It needs Linux, and R's bayesm (Debian: r-cran-bayesm).
"""

import argparse
import logging
import os
import warnings
from importlib import import_module

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"):
    os.environ[variable] = "1"

import scaling  # noqa: E402
from timing import Row  # noqa: E402

JOBS = {
    "passes": "passes",
    "em_fits": "whole_fits",
    "vb_fits": "whole_fits",
    "kmeans_fits": "whole_fits",
    "predictions": "whole_fits",
    "effective_draws": "samplers",
    "sweeps": "samplers",
    "descriptions": "descriptions",
    "first_use": "first_use",
    "growth": "scaling",
    "two_cores": "scaling",
}


def duration(seconds: float) -> str:
    unit, name = (1, "s") if seconds >= 1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "µs")
    return f"{seconds / unit:.3g} {name}"


def line(row: Row) -> str:
    ratio = row.theirs / row.ours
    notes = ["**missed**"] * (ratio < row.target) + ["answers differ"] * (not row.same)
    cells = (
        row.job,
        row.case,
        duration(row.ours),
        f"{row.peer}: {duration(row.theirs)}",
        f"{float(f'{ratio:.3g}'):g}x",
    )
    return f"| {' | '.join(cells)} | {', '.join([f'{row.target:g}x', *notes])} |"


def picture(rows: list[Row], path: str) -> None:
    from ppmix.plots.style import colour, new_figure

    figure, axes = new_figure(size=(8, 0.8 + 0.17 * len(rows)))
    ratios, places = [row.theirs / row.ours for row in rows], range(len(rows))
    colours = [colour(0 if ratio >= row.target else 1) for ratio, row in zip(ratios, rows, strict=True)]
    axes.barh(places, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.plot([row.target for row in rows], places, "k|", label="target")
    axes.set_yticks(places, [f"{row.job}; {row.case}; {row.peer}" for row in rows], fontsize=7)
    axes.set(xscale="log", xlabel="times faster than the peer", ylim=(len(rows), -1))
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", choices=JOBS)
    parser.add_argument("--picture")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    os.sched_setaffinity(0, {min(scaling.CORES)})
    print("| Job | Case | ppmix | Peer | Ratio | Target |\n|---|---|---|---|---|---|")
    rows = []
    for job in arguments.jobs or JOBS:
        for row in getattr(import_module(JOBS[job]), job)():
            rows.append(row)
            print(line(row), flush=True)
    if arguments.picture:
        picture(rows, arguments.picture)


main()
