"""The Numba plumbing and the hand-written special functions."""

import shutil
import subprocess
import sys
from collections import namedtuple

import numba
import numpy as np
from cases import ROOT
from numba.core.registry import cpu_target
from scipy import special

from ppmix.compiled import elementary, lanes, scalars
from ppmix.compiled.jit import compiled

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


@compiled
def ours(rng):
    return np.zeros((2, 3)).sum() + max(1.0, 2.0) + rng.standard_gamma(3.0)


def test_other_peoples_code_keeps_atomic_reference_counts_and_can_share_numba_s_functions():
    expected = 2 + np.random.default_rng(0).standard_gamma(3.0)
    numba.njit(lambda: np.zeros(1))()
    find = cpu_target.target_context.codegen()._engine.get_function_address
    atomic = find("NRT_decref")
    assert ours(np.random.default_rng(0)) == expected
    assert find("NRT_decref") == atomic
    assert numba.njit(lambda rng: ours(rng))(np.random.default_rng(0)) == expected


@numba.njit
def by_lanes(x, y, out):
    for r in range(0, len(x), lanes.WIDTH):
        lanes.store(out, (0, r), elementary.exp(lanes.load(x, r)))
        lanes.store(out, (1, r), elementary.log(lanes.load(y, r)))
        lanes.store(out, (2, r), elementary.lgamma(lanes.load(y, r)))


def test_vector_exp_log_and_lgamma():
    x, out = -np.geomspace(1e-12, 300, 4096), np.empty((3, 4096))
    y = np.concatenate([np.geomspace(1e-200, 1e200, 2048), np.linspace(0.01, 30, 2048)])
    x[0], y[0] = 0, 1
    by_lanes(x, y, out)
    assert out[0, 0] == 1
    np.testing.assert_allclose(out[:2], [np.exp(x), np.log(y)], rtol=2e-14)
    np.testing.assert_allclose(out[2], special.gammaln(y), rtol=2e-14, atol=2e-14)


def test_digamma():
    x = np.geomspace(1e-6, 1e12, 200)
    np.testing.assert_allclose(
        [scalars.digamma(value) for value in x], special.digamma(x), rtol=1e-13, atol=1e-14
    )
