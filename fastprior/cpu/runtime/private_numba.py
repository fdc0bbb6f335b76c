"""Every private name of Numba's CPU target that we use. `compile.py` can do without them all.

They buy a shorter first call and a quicker start: docs/internals.md says how much.
"""

import gc
import inspect
import pickle
from types import SimpleNamespace
from typing import Any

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

from ..._util import kernel_cache

__all__ = [
    "INNER_OPTIONS",
    "KERNEL_OPTIONS",
    "REPLACEMENTS",
    "UNCOUNTED",
    "check_names",
    "compiler_lock",
    "ignore_literals",
    "with_cache",
]

_HAS_NEW_PASSES = numba.version_info.short >= (0, 62)
# What this file calls, overrides or sets, for each class.
_NAMES = {
    codegen.JITCodeLibrary: "_codegen _final_module _finalized _get_module_for_linking "
    "_linking_libraries _optimize_final_module _optimize_functions _shared_module",
    codegen.JITCPUCodegen: "_data_layout _function_pass_manager _module_pass_manager",
    compiler.CompileResult: "_rebuild _reduce",
    compiler.Compiler: "compile_extra define_pipelines",
    registry.CPUDispatcher: "_cache get_call_template",
    CPUTargetOptions: "_nrt no_cfunc_wrapper no_cpython_wrapper",
}


def check_names() -> None:
    """Raises AttributeError now for a name that would otherwise fail at the first call."""
    for owner, names in _NAMES.items():
        known = set(dir(owner))
        for base in owner.__mro__:  # The attributes that its instances are given.
            for setter in filter(inspect.isfunction, map(vars(base).get, ("__init__", "_init"))):
                known.update(setter.__code__.co_names)
        for name in set(names.split()) - known:
            raise AttributeError(f"{owner.__name__} has no {name}")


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
REPLACEMENTS: dict[int, Any] = {}


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _CallReplacements(compiler_machinery.FunctionPass):
    _name = f"{__name__}.call_replacements"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for line in block.find_insts(ir.Assign):
                if isinstance(line.value, ir.Global):
                    line.value.value = REPLACEMENTS.get(id(line.value.value), line.value.value)
        return True


class _KernelLibrary(codegen.JITCodeLibrary):
    if _HAS_NEW_PASSES:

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
        pipeline.passes.insert(1, (_CallReplacements, "call replacements"))  # once there is IR
        return [pipeline]


class _InnerCompiler(_Compiler):
    library_class = _InnerLibrary


class _KernelCompiler(_Compiler):
    library_class = _KernelLibrary


KERNEL_OPTIONS = {"pipeline_class": _KernelCompiler, "no_cfunc_wrapper": True}
INNER_OPTIONS = {**KERNEL_OPTIONS, "pipeline_class": _InnerCompiler, "no_cpython_wrapper": True}
# Helpers allocate nothing, so they can drop reference counting, whose atomic operations on
# shared arrays would make the threads wait for each other.
UNCOUNTED = {"_nrt": False}


class _WithoutLiterals(registry.CPUDispatcher):
    def get_call_template(self, args: Any, keywords: Any) -> Any:
        return super().get_call_template(tuple(map(types.unliteral, args)), keywords)


def ignore_literals(dispatcher: Any) -> None:
    """Numba would compile a function anew for each constant that a caller passes."""
    dispatcher.__class__ = _WithoutLiterals


class _Cache(caching.NullCache):
    """For a dispatcher with one signature. It reads any of the files, and writes the first."""

    def __init__(self, files: list[str]) -> None:
        self._files = files

    def load_overload(self, signature: Any, context: Any) -> Any:
        if stored := next(filter(None, map(kernel_cache.read, self._files)), None):
            # Numba's cache would first import all that it can compile, and SciPy's linear
            # algebra, which doubles the time to start. Finished code needs only the runtime.
            rtsys.initialize(context)
            return compiler.CompileResult._rebuild(context, *pickle.loads(stored))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # It would hold this process's addresses.
            kernel_cache.write(self._files[0], serialize.dumps(result._reduce()))


def with_cache(dispatcher: Any, files: list[str]) -> Any:
    dispatcher._cache = _Cache(files)
    return dispatcher
