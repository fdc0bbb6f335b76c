"""Every private name of Numba's CPU target that we use. `twins.py` can do without them all."""

import contextlib
import gc
import hashlib
import pickle
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core import (
    caching,
    codegen,
    compiler,
    compiler_machinery,
    ir,
    registry,
    serialize,
    types,
)
from numba.core.compiler_lock import global_compiler_lock as compiler_lock
from numba.core.cpu import CPUTargetOptions
from numba.core.runtime import rtsys

from . import loops

__all__ = [
    "INNER_OPTIONS",
    "KERNEL_OPTIONS",
    "STAND_INS",
    "UNCOUNTED",
    "cache_by_signature",
    "compiler_lock",
    "connect_pool",
    "ignore_literals",
]

# Passes for what no kernel has: `with`, closures, `raise`, array expressions and the like.
_IDLE_PASSES = {
    "annotate_types",
    "dump_parfor_diagnostics",
    "find_literally",
    "inline_closure_likes",
    "inline_inlinables",
    "literal_unroll",
    "LiteralPropagation",
    "make_function_op_code_to_jit_function",
    "nopython_rewrites",
    "Rewrite dynamic raises",
    "with_lifting",
}


# By the id of a plain function, what our kernels call in its place. An overload would be compiled
# again for each caller's options, even one that is a single instruction.
STAND_INS: dict[int, Any] = {}


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _CallStandIns(compiler_machinery.FunctionPass):
    _name = f"{__name__}.call_stand_ins"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for line in block.find_insts(ir.Assign):
                if isinstance(line.value, ir.Global):
                    line.value.value = STAND_INS.get(id(line.value.value), line.value.value)
        return True


class _KernelLibrary(codegen.JITCodeLibrary):
    if hasattr(codegen.CPUCodegen, "_pass_builder"):  # from Numba 0.62 on

        def _optimize_functions(self, module: Any) -> None:
            """Lightly, but some loops vectorise only if they were simplified before inlining."""
            module.data_layout = self._codegen._data_layout
            for function in module.functions:
                if not (function.is_declaration or module.name == "wrapper"):
                    passes, builder = self._codegen._function_pass_manager(opt=1)
                    passes.run(function, builder)

        def _optimize_final_module(self) -> None:
            """Without Numba's first round, which prunes reference counts that helpers lack."""
            passes, builder = self._codegen._module_pass_manager()
            passes.run(self._final_module, builder)


class _InnerLibrary(_KernelLibrary):
    """Code that only kernels call, which waits for one to take it in.

    Numba would optimise it fully and make machine code, then do both again in each caller.
    """

    codegen = SimpleNamespace(set_env=lambda name, environment: None)
    _shared_module: Any

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def _get_module_for_linking(self) -> Any:
        if self._shared_module is None:
            inner, whole = [self], {}
            for library in inner:
                for callee in library._linking_libraries:
                    if not isinstance(callee, _InnerLibrary):
                        whole[callee] = callee._get_module_for_linking()
                    elif callee not in inner:
                        inner.append(callee)
            module = self._final_module.clone()
            # The whole ones come last, as the linker takes from them only what is called by then.
            for part in (*(library._final_module for library in inner[1:]), *whole.values()):
                module.link_in(part, preserve=True)
            for function in module.functions:
                if not function.is_declaration and function.linkage.name == "external":
                    function.linkage = "linkonce_odr"
            self._shared_module = module
        return self._shared_module


class _Compiler(compiler.Compiler):
    library_class: type[_KernelLibrary]

    def compile_extra(self, function: Any) -> Any:
        library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        library.enable_object_caching()
        self.state.library = library
        # Nearly all that compiling allocates stays alive, so looking for garbage is time lost.
        collects = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collects:
                gc.enable()

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes[:] = [p for p in pipeline.passes if p[0].name() not in _IDLE_PASSES]
        pipeline.passes.insert(1, (_CallStandIns, "call stand-ins"))  # once there is IR
        return [pipeline]


class _InnerCompiler(_Compiler):
    library_class = _InnerLibrary


class _KernelCompiler(_Compiler):
    library_class = _KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        jit = numba.njit(error_model="numpy", forceinline=True, **INNER_OPTIONS)
        rewritten = loops.with_loops_apart(function, jit)
        rewritten.__qualname__ = function.__qualname__
        self.state.typingctx.refresh()  # It has not yet met the launches.
        return super().compile_extra(rewritten)


def connect_pool() -> None:
    """Once Numba's threads have started."""
    loops.use_pool(llvm.address_of_symbol("numba_parallel_for"))


def _options(**wanted: bool) -> dict[str, Any]:
    return {name: value for name, value in wanted.items() if hasattr(CPUTargetOptions, name)}


KERNEL_OPTIONS = {"pipeline_class": _KernelCompiler, **_options(no_cfunc_wrapper=True)}
INNER_OPTIONS = {
    "pipeline_class": _InnerCompiler,
    **_options(no_cfunc_wrapper=True, no_cpython_wrapper=True),
}
# Helpers allocate nothing, so they can drop reference counting, whose atomic operations on
# shared arrays would make the threads wait for each other.
UNCOUNTED = _options(_nrt=False)


class _WithoutLiterals(registry.CPUDispatcher):
    def get_call_template(self, args: Any, keywords: Any) -> Any:
        return super().get_call_template(tuple(map(types.unliteral, args)), keywords)


def ignore_literals(dispatcher: Any) -> None:
    """Numba would compile a function anew for each constant that a caller passes."""
    dispatcher.__class__ = _WithoutLiterals


class _Checksummed(caching.CompileResultCacheImpl):
    """Damaged machine code would unpickle well, and crash when it is run."""

    def reduce(self, result: Any) -> tuple[bytes, bytes]:
        data = serialize.dumps(super().reduce(result))
        return hashlib.sha256(data).digest(), data

    def rebuild(self, context: Any, payload: tuple[bytes, bytes]) -> Any:
        checksum, data = payload
        if hashlib.sha256(data).digest() != checksum:
            return None
        return super().rebuild(context, pickle.loads(data))


class _InAnyFolder(_Checksummed):
    """Numba passes over a folder that it cannot write to, even one that holds the code."""

    _locator_classes = tuple(
        type(locator.__name__, (locator,), {"ensure_cache_path": lambda self: None})
        for locator in _Checksummed._locator_classes
    )


class _WritableEntry(caching.FunctionCache):
    _impl_class = _Checksummed


class _ReadOnlyEntry(caching.FunctionCache):
    _impl_class = _InAnyFolder


class _CacheBySignature(caching.NullCache):
    """An entry that cannot be read or written, for whatever reason, costs only a compilation."""

    def __init__(self, named_for: Callable[[Any], Any]) -> None:
        self._named_for = named_for

    def load_overload(self, signature: Any, context: Any) -> Any:
        for entry in (_ReadOnlyEntry, _WritableEntry):
            with contextlib.suppress(Exception):
                # load_overload would first import all that Numba can compile, and SciPy's linear
                # algebra, which doubles the time to start. Finished code needs only the runtime.
                rtsys.initialize(context)
                if loaded := entry(self._named_for(signature))._load_overload(signature, context):
                    return loaded
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(Exception):
            entry = _WritableEntry(self._named_for(signature))
            try:
                entry.save_overload(signature, result)
            except Exception:  # Saving reads the old index first, and that may be damaged.
                entry.flush()
                entry.save_overload(signature, result)


def cache_by_signature(dispatcher: Any, named_for: Callable[[Any], Any]) -> None:
    """Keep each signature's code on disk under the name of the function `named_for` gives."""
    dispatcher._cache = _CacheBySignature(named_for)
