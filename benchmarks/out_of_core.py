"""Fit 10^8 rows from a memory map, and report the peak memory that the process itself held.

    uv run python benchmarks/out_of_core.py

It needs Linux, and 1.6 GB of temporary disk. Pages of the map that the kernel keeps cached are not counted: it drops
them whenever memory is short.
"""

import re
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import ppmix

ROWS, PIECE = 100_000_000, 1_000_000
MEANS = np.array([[0.0, 0.0], [3.0, 4.0], [6.0, -1.0]])


def own_memory() -> int:
    return 1024 * int(re.findall(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def watch(seen: list[int]) -> None:
    while True:
        seen.append(own_memory())
        time.sleep(0.02)


def main() -> None:
    rng, model, seen = np.random.default_rng(0), ppmix.GaussianMixture(3), [0]
    with tempfile.NamedTemporaryFile() as file:
        for _ in range(ROWS // PIECE):
            (MEANS[rng.integers(3, size=PIECE)] + rng.normal(size=(PIECE, 2))).tofile(file)
        x = np.memmap(file.name, np.float64, "r", shape=(ROWS, 2))
        threading.Thread(target=watch, args=(seen,), daemon=True).start()
        for method in ("kmeans", "em", "vb"):
            seen[:] = [0]
            fit = ppmix.fit(model, x, method, seed=0)
            error = abs(fit.params["means"] - MEANS).max()
            print(
                f"{method}: {fit.seconds:.1f} s, {max(seen) / 1e6:.0f} MB for {x.nbytes / 1e6:.0f} MB of rows, ",
                end="",
            )
            print(f"means within {error:.4f} of the truth")


if __name__ == "__main__":
    main()
