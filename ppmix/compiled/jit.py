"""Compile functions and the methods of named tuples with Numba, and cache them on disk.

A function marked `@compiled` can be called from Python and from other compiled code. Numba's cache watches only
the file of the function that Python called, so its name here carries a digest of every compiled source: after an
edit or an upgrade, no stale callee is run.
"""

import _signal
import hashlib
import inspect
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from pathlib import Path
from types import FunctionType
from typing import Any, cast

import numba
from numba.core import event, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing.templates import infer_getattr, make_overload_method_template

from ppmix import progress
from ppmix.compiled.linking import QuickCache, WholeProgram, register

# Only fused multiply-adds: reordering sums would undo the centring that keeps far clusters exact.
_OPTIONS: Any = {"fastmath": {"contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}
_method_names: set[str] = set()


class Interpreted:
    """Given an argument of this type, a compiled function runs its own source in Python instead."""


@cache
def _digest() -> str:
    package = Path(__file__).parents[1]
    sources = (path.read_bytes() for path in sorted(package.rglob("*.py")))
    compiled_sources = (text for text in sources if b"ppmix.compiled.jit" in text or b"llvmlite" in text)
    return hashlib.sha256(b"".join(compiled_sources)).hexdigest()[:12]


def _entry_point(source: Any) -> Any:
    renamed = FunctionType(source.__code__, source.__globals__, source.__name__, source.__defaults__)
    renamed.__qualname__ = f"{source.__qualname__}_{_digest()}"
    dispatcher = numba.njit(nogil=True, pipeline_class=WholeProgram, **_OPTIONS)(renamed)
    with suppress(RuntimeError):  # no folder can be written: compile in each process
        dispatcher._cache = QuickCache(renamed)
    return dispatcher


def _uninterrupted(dispatcher: Any, args: tuple[Any, ...]) -> Any:
    """Hold Ctrl-C back until compiled code has returned.

    Numba runs Python code to build the result, and crashes the interpreter if that raises. `_signal` is `signal`
    without its conversions to enums, which cost more than a small kernel does.
    """
    handler = _signal.getsignal(_signal.SIGINT)
    if not callable(handler) or threading.get_ident() != threading.main_thread().ident:
        return dispatcher(*args)
    held = []

    def hold(*received: Any) -> None:
        held.append(received)
        if global_compiler_lock.is_locked():  # compiling is slow, and safe to break off
            handler(*received)

    _signal.signal(_signal.SIGINT, hold)
    try:
        return dispatcher(*args)
    finally:
        _signal.signal(_signal.SIGINT, handler)
        if held:
            handler(*held[0])


def _register_method(name: str, signature: inspect.Signature, options: Any) -> None:
    """One overload serves every named tuple with a method of this name, so they share one signature."""

    def resolve(self: Any, *args: Any) -> Any:
        return getattr(getattr(self.instance_class, name, None), "__wrapped__", None)

    if name in _method_names:
        return
    _method_names.add(name)
    resolve.__signature__ = signature  # type: ignore[attr-defined]
    register(resolve, resolve, options)
    general: Any = make_overload_method_template(types.BaseNamedTuple, name, resolve, inline="never")

    @infer_getattr
    class OnlyOurs(general):
        """Plain `overload_method` would hide a field of this name in anyone's named tuple."""

        def _resolve(self, kind: Any, attribute: str) -> Any:
            return None if attribute in kind.fields else super()._resolve(kind, attribute)


def _compile[F: Callable[..., Any]](source: F, **extra: Any) -> F:
    entry_point = cache(partial(_entry_point, source))

    @wraps(source)
    def call(*args: Any) -> Any:
        for argument in args:
            if isinstance(argument, Interpreted):
                return source(*args)
        return _uninterrupted(entry_point(), args)

    signature, options = inspect.signature(source), _OPTIONS | extra
    if "self" in signature.parameters:
        _register_method(source.__name__, signature, options)
    else:
        register(call, wraps(source)(lambda *args: source), options)
    return cast(F, call)


def compiled[F: Callable[..., Any]](source: F) -> F:
    """Compile a function, or a method of a NamedTuple, on first use. Arguments are positional."""
    return _compile(source, _nrt=True, forceinline=False)


def loop[F: Callable[..., Any]](source: F) -> F:
    """As `compiled`, for code that creates no array and so can go without reference counting."""
    return _compile(source, _nrt=False, forceinline=False)


def inlined[F: Callable[..., Any]](source: F) -> F:
    """As `loop`, for a few lines that must melt into their caller."""
    return _compile(source, _nrt=False, forceinline=True)


class _CompileClock(event.Listener):
    """Says once that ppmix is compiling, and adds up the time that it takes."""

    seconds = 0.0
    _began = threading.local()

    @staticmethod
    def _is_entry_point(happening: Any) -> bool:
        return happening.data["dispatcher"].py_func.__qualname__.endswith(_digest())

    def on_start(self, happening: Any) -> None:
        if self._is_entry_point(happening):
            if not self.seconds:
                progress.note("Compiling the hand-written methods with Numba; later runs reuse the result.")
            self._began.at = time.perf_counter()

    def on_end(self, happening: Any) -> None:
        if self._is_entry_point(happening):
            self.seconds += time.perf_counter() - self._began.at


compile_clock = _CompileClock()
event.register("numba:compile", compile_clock)
