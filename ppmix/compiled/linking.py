"""Have Numba compile an entry point and all that it calls once, as one program, and load it quickly.

Left alone, it optimises a function and makes machine code for it again at every level of calls above it. This file
reaches into Numba's compiler, which is why `pyproject.toml` caps its version. Other people's code is compiled as usual.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from llvmlite import binding as llvm
from llvmlite.binding import Linkage
from numba.core import types
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys
from numba.core.runtime.context import NRTContext
from numba.core.typing import templates

# Numba's own reference counting is atomic, which costs a quarter of a sweep on a few hundred rows. Here no two threads
# share a count: each call from Python makes its own for the arrays that it is given, and starts no thread.
_CHANGE_COUNT = """
define void @NRT_{name}(ptr %count) noinline {{
  %none = icmp eq ptr %count, null
  br i1 %none, label %done, label %change
change:
  %old = load i64, ptr %count
  %new = add i64 %old, {step}
  store i64 %new, ptr %count
  br i1 {frees}, label %check, label %done
check:
  %unused = icmp eq i64 %new, 0
  br i1 %unused, label %free, label %done
free:
  call void @NRT_MemInfo_call_dtor(ptr %count)
  br label %done
done:
  ret void
}}
"""
_PLAIN_COUNTING = (
    "declare void @NRT_MemInfo_call_dtor(ptr)"
    + _CHANGE_COUNT.format(name="incref", step=1, frees="false")
    + _CHANGE_COUNT.format(name="decref", step=-1, frees="true")
)


class _Callee(JITCodeLibrary):
    """Code that is only copied into its callers, as it is."""

    alone: Any = None  # its module, without its own callees

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        if any(function.name.startswith("_ZN7cpython") for function in self._final_module.functions):
            return super().finalize()  # Python calls it too
        self._finalized = True
        self.alone, self._shared_module = super()._get_module_for_linking(), None

    def _get_module_for_linking(self) -> Any:
        """For other people's code, which shares Numba's own functions with ours."""
        if self._shared_module is None and self.alone is not None:
            self._shared_module = self.alone.clone()
            _link(self._shared_module, self._linking_libraries, set())
        return super()._get_module_for_linking()


def _link(module: Any, libraries: list[Any], linked: set[Any]) -> None:
    """Each library once, however many calls lead to it."""
    for library in libraries:
        if library in linked:
            continue
        linked.add(library)
        if getattr(library, "alone", None) is None:
            module.link_in(library._get_module_for_linking(), preserve=True)
        else:
            module.link_in(library.alone, preserve=True)
            _link(module, library._linking_libraries, linked)


class _Program(_Callee):
    def finalize(self) -> None:
        module = self._final_module
        _link(module, self._linking_libraries, set())
        callees = [function.name for function in module.functions if function.linkage == Linkage.linkonce_odr]
        counting = llvm.parse_assembly(_PLAIN_COUNTING)
        counting.data_layout = module.data_layout
        module.link_in(counting)
        # LLVM may now change how these are called. Not `internal`: the loader would still hand that to other code.
        for name in (*callees, "NRT_incref", "NRT_decref"):
            module.get_function(name).linkage = Linkage.private
        # The hot loops are unrolled by hand, as lanes. The rest are mostly short, and unrolling slows them.
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization, options.loop_unrolling, options.loop_interleaving = True, False, False
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(module, builder)
        self._finalize_final_module()


_every_field = NRTContext.get_meminfos


def _counts_within(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Numba unpacks every field of an array to find its reference count, which doubles the code to compile."""
    if isinstance(kind, types.Array):
        return [(kind, context._context.data_model_manager[kind].get(builder, value, "meminfo"))]
    return _every_field(context, builder, kind, value)


def _set_if_defined(codegen: Any, set_env: Any, name: str, environment: Any) -> None:
    """A callee has no machine code, and so no variable for the Python objects that it might have needed."""
    if codegen._engine.is_symbol_defined(name):
        set_env(name, environment)


@contextmanager
def _without_collection() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@contextmanager
def _setting(owner: Any, name: str, value: Any) -> Iterator[None]:
    usual = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, usual)


class WholeProgram(Compiler):
    """Numba compiles callees while it infers their caller's types, under one lock for the whole process."""

    def compile_extra(self, func: Any) -> Any:
        codegen = self.state.targetctx.codegen()
        self.state.library = _Program(codegen, func.__qualname__)
        self.state.library.enable_object_caching()
        with (
            _setting(codegen, "_library_class", _Callee),
            _setting(codegen, "set_env", partial(_set_if_defined, codegen, codegen.set_env)),
            _setting(NRTContext, "get_meminfos", _counts_within),
            _without_collection(),
        ):
            return super().compile_extra(func)


class _ForAnyCaller(dict[Any, Any]):
    """Numba's keys end in the caller's options, so that it would compile a callee again for each kind of caller."""

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(key[:-1])

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key[:-1], value)


def register(function: Any, source_for: Any, options: dict[str, Any]) -> None:
    """Let compiled code call `function`, as `numba.extending.overload` does."""
    template: Any = templates.make_overload_template(
        function, source_for, options | {"no_cpython_wrapper": True}, strict=False, inline="never"
    )
    template._impl_cache = _ForAnyCaller()
    templates.infer_global(function, types.Function(templates.infer(template)))


class QuickCache(FunctionCache):
    """Numba's cache first imports all that it would need to compile, which takes longer than a small fit."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)
