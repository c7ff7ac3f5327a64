"""What each hand-written method compiles, in a new process with an empty cache."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from timing import Row
from whole_fits import DATA

SCRIPT = """
import sys, pandas, ppmix
fit = ppmix.fit(ppmix.GaussianMixture(2), pandas.read_csv(sys.argv[1]), sys.argv[2], seed=0)
print(fit.result.compile_seconds)
"""


def first_use() -> Iterator[Row]:
    for method in ("kmeans", "em", "vb", "gibbs", "collapsed"):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", SCRIPT, str(DATA / "faithful.csv"), method]
            seconds = float(subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}))
        yield Row("First-use compilation", method, "the limit", seconds, 20, 1, True)
