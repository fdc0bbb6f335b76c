"""Runs a kernel's `prange` loops on Numba's threads, from the same code that runs them on one.

`parallel=True` compiles a loop's body three times over, and the serial twin a fourth. Here the
body becomes a function of a start and a stop, which each thread calls for its own part.
"""

import ast
import ctypes
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORD, _ADDRESS = ir.IntType(64), ir.IntType(8).as_pointer()
# A NumPy ufunc's loop (arrays, lengths, strides, data), and the pool's function that runs one.
_PART = ir.FunctionType(ir.VoidType(), [_WORD.as_pointer()] * 3 + [_ADDRESS])
_POOL = ir.FunctionType(ir.VoidType(), [_PART.as_pointer(), *_PART.args, *[_WORD] * 3])

# Code is loaded before the pool starts, if that ever does, so it finds the function through this.
_pool, _POOL_NAME = ctypes.c_void_p(), "fastprior_pool"
llvm.add_symbol(_POOL_NAME, ctypes.addressof(_pool))


def use_pool(address: int | None) -> None:
    """Without an address, one thread runs all the parts."""
    _pool.value = address


def with_loops_apart(kernel: FunctionType, jit: Callable[[Any], Any]) -> FunctionType:
    """The kernel, with a launch of its compiled body in place of each `for ... in prange(count)`.

    A loop reads the kernel's variables, and whatever it assigns is its own: there are no
    reductions. The kernel's first parameter is the number of threads.
    """
    if "prange" not in kernel.__code__.co_names:
        return kernel
    try:
        lines, first_line = inspect.getsourcelines(kernel.__code__)
    except OSError:  # A frozen program has no source. As it stands, the kernel runs on one thread.
        return kernel
    tree = ast.parse("\n" * (first_line - 1) + "".join(lines))
    variables, scope = kernel.__code__.co_varnames, dict(kernel.__globals__)

    def define(function: Any) -> FunctionType:
        function.decorator_list = []
        exec(compile(ast.Module([function], []), kernel.__code__.co_filename, "exec"), scope)
        return cast(FunctionType, scope[function.name])

    class Launches(ast.NodeTransformer):
        def visit_For(self, loop: Any) -> Any:
            if not ast.unparse(loop.iter).startswith("prange("):
                return self.generic_visit(loop)
            names = [node for node in ast.walk(loop) if isinstance(node, ast.Name)]
            own = {name.id for name in names if isinstance(name.ctx, ast.Store)}
            read = ", ".join(sorted({name.id for name in names}.intersection(variables) - own))
            name, (count,) = f"{kernel.__name__}_{loop.lineno}", map(ast.unparse, loop.iter.args)
            # The mask tells LLVM that no index is negative.
            part = f"for _ in range(_start & {2**63 - 1}, _stop): pass"
            body = _statement(f"def {name}(_start, _stop, {read}):\n {part}", loop)
            body.body[0].target, body.body[0].body = loop.target, loop.body
            scope[name] = _launcher(jit(define(body)))
            return _statement(f"{name}({variables[0]}, {count}, ({read},))", loop)

    return define(Launches().visit(tree).body[0])


def _statement(source: str, where: ast.stmt) -> Any:
    return ast.parse("\n" * (where.lineno - 1) + source).body[0]


def _launcher(body: Any) -> Any:
    @intrinsic
    def launch(typing: Any, tasks: Any, count: Any, values: Any) -> Any:
        call = typing.resolve_function_type(
            types.Dispatcher(body), (types.int64, types.int64, *values), {}
        )
        compiled = body.overloads[call.args]

        def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
            context.add_linking_libs([compiled.library])
            job = cgutils.make_anonymous_struct(builder, [*args, cgutils.false_bit])
            part = _define_part(context, builder.module, compiled, job.type)
            place = cgutils.alloca_once_value(builder, job)
            _run_parts(builder, part, args[0], builder.bitcast(place, _ADDRESS))
            with cgutils.if_unlikely(builder, builder.extract_value(builder.load(place), 3)):
                context.call_conv.return_user_exc(builder, MemoryError, ("no room for a kernel",))

        return types.void(types.int64, types.int64, values), lower

    return launch


def _define_part(context: Any, module: Any, compiled: Any, job_type: Any) -> Any:
    """A ufunc's loop over bytes from address 0 on, so that an element's address is its task."""
    function = ir.Function(module, _PART, module.get_unique_name("part"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    first, length = builder.load(function.args[0]), builder.load(function.args[1])
    job = builder.bitcast(function.args[3], job_type.as_pointer())
    tasks, count, values, _ = cgutils.unpack_tuple(builder, builder.load(job), 4)
    args = [builder.sdiv(builder.mul(count, t), tasks) for t in (first, builder.add(first, length))]
    for i, kind in enumerate(compiled.signature.args[2:]):
        args.append(_borrowed(context, builder, kind, builder.extract_value(values, i)))
    status, _ = context.call_internal_no_propagate(
        builder, compiled.fndesc, compiled.signature, args
    )
    with cgutils.if_unlikely(builder, status.is_error):  # Only an allocation can fail.
        builder.store(cgutils.true_bit, cgutils.gep_inbounds(builder, job, 0, 3))
    builder.ret_void()
    return function


def _borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """With arrays that have no owner, whose references the threads would count in turn."""
    if isinstance(kind, types.Array):
        field = context.data_model_manager[kind].get_field_position("meminfo")
        return builder.insert_value(value, value.type.elements[field](None), field)
    for i, inner in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
        item = _borrowed(context, builder, inner, builder.extract_value(value, i))
        value = builder.insert_value(value, item, i)
    return value


def _run_parts(builder: Any, part: Any, tasks: Any, job: Any) -> None:
    module = builder.module
    variable = module.globals.get(_POOL_NAME) or ir.GlobalVariable(
        module, _POOL.as_pointer(), _POOL_NAME
    )
    pool = builder.load(variable)
    args = [*(cgutils.alloca_once_value(builder, x) for x in (_WORD(0), tasks, _WORD(1))), job]
    several = builder.icmp_signed(">", tasks, _WORD(1))
    with builder.if_else(builder.and_(several, cgutils.is_not_null(builder, pool))) as (many, one):
        with many:  # No inner dimensions, and one array.
            builder.call(pool, [part, *args, _WORD(0), _WORD(1), tasks])
        with one:
            builder.call(part, args)
