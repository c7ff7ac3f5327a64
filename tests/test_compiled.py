"""The Numba plumbing and the hand-written special functions."""

import shutil
import subprocess
import sys
from collections import namedtuple

import numba
import numpy as np
from cases import ROOT
from scipy import special

import ppmix.families  # noqa: F401
from ppmix.compiled import lanes, scalars

SCRIPT = """
from ppmix.caller import outer
from ppmix.compiled.jit import compile_clock
print(outer(1.0), compile_clock.seconds > 0)
"""
MODULE = "from ppmix.compiled.jit import compiled\n{}\n@compiled\ndef {}(x):\n    return {}\n"


def test_the_cache_is_used_but_never_stale(tmp_path):
    package = shutil.copytree(
        ROOT / "ppmix", tmp_path / "ppmix", ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "caller.py").write_text(MODULE.format("from ppmix.callee import inner", "outer", "inner(x)"))

    def start():
        return subprocess.Popen(
            [sys.executable, "-B", "-c", SCRIPT], cwd=tmp_path, stdout=subprocess.PIPE, text=True
        )

    (package / "callee.py").write_text(MODULE.format("", "inner", "x + 1"))
    cold = [start(), start()]
    assert [process.communicate()[0].split()[0] for process in cold] == ["2.0", "2.0"]
    assert start().communicate()[0].split() == ["2.0", "False"]
    (package / "callee.py").write_text(MODULE.format("", "inner", "x + 2"))
    assert start().communicate()[0].split() == ["3.0", "True"]


def test_other_peoples_named_tuples_keep_their_fields():
    theirs = namedtuple("Theirs", "score draw")(2.0, 3.0)
    assert numba.njit(lambda value: value.score * value.draw)(theirs) == 6.0


@numba.njit
def both(x, y, out):
    for r in range(0, len(x), lanes.WIDTH):
        lanes.store(out, (0, r), lanes.exp(lanes.load(x, r)))
        lanes.store(out, (1, r), lanes.log(lanes.load(y, r)))


def test_vector_exp_and_log():
    x, y, out = -np.geomspace(1e-12, 300, 4096), np.geomspace(1e-5, 1e200, 4096), np.empty((2, 4096))
    x[0], y[0] = 0, 1
    both(x, y, out)
    np.testing.assert_allclose(out, [np.exp(x), np.log(y)], rtol=2e-14)


def test_digamma():
    x = np.geomspace(1e-6, 1e12, 200)
    np.testing.assert_allclose(
        [scalars.digamma(value) for value in x], special.digamma(x), rtol=1e-13, atol=1e-14
    )
