"""What the thread pool needs that Numba lacks: atomic operations, and C function pointers.

An address is an int64, and so is every value at one. All operations are sequentially consistent.
"""

from types import SimpleNamespace
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils
from numba.extending import intrinsic

_WORD, _INT = ir.IntType(64), ir.IntType(32)
_C_FUNCTION = ir.FunctionType(_WORD, [_WORD, _INT])
_ORDER = "seq_cst"


def _word_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, _WORD.as_pointer())


@intrinsic
def load(context: Any, address: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_word_at(builder, args[0]), _ORDER, 8)

    return types.int64(types.int64), lower


def _read_modify_write(operation: str) -> Any:
    @intrinsic
    def instruction(context: Any, address: Any, value: Any) -> Any:
        """Returns the old value."""

        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.atomic_rmw(operation, _word_at(builder, args[0]), args[1], _ORDER)

        return types.int64(types.int64, types.int64), lower

    return instruction


add = _read_modify_write("add")
store = exchange = _read_modify_write("xchg")


@intrinsic
def compare_and_swap(context: Any, address: Any, expected: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        swapped = builder.cmpxchg(_word_at(builder, args[0]), args[1], args[2], _ORDER)
        return builder.extract_value(swapped, 1)

    return types.boolean(types.int64, types.int64, types.int64), lower


@intrinsic
def call(context: Any, function: Any, pointer: Any, number: Any) -> Any:
    """A C function of a pointer and an int. It may take fewer, and return less or nothing."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.call(builder.inttoptr(args[0], _C_FUNCTION.as_pointer()), args[1:])

    return types.int64(types.int64, types.int64, types.int32), lower


@intrinsic
def on_stack(context: Any, value: Any) -> Any:
    """The address of a copy, until the function that calls this returns."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        borrowed = _borrowed(context, builder, signature.args[0], args[0])
        return builder.ptrtoint(cgutils.alloca_once_value(builder, borrowed), _WORD)

    return types.int64(types.unliteral(value)), lower


def _borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """With arrays that have no owner, whose references the threads would count in turn."""
    if isinstance(kind, types.Array):
        field = context.data_model_manager[kind].get_field_position("meminfo")
        return builder.insert_value(value, value.type.elements[field](None), field)
    for i, inner in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
        item = _borrowed(context, builder, inner, builder.extract_value(value, i))
        value = builder.insert_value(value, item, i)
    return value


@intrinsic
def reraise(context: Any, exception: Any) -> Any:
    """Raise what a C function of `c_function_of` returned, on any thread, unless that is 0."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, args[0])):
            pointer = builder.inttoptr(args[0], callconv.excinfo_ptr_t)
            status = SimpleNamespace(code=callconv.RETCODE_USEREXC, excinfoptr=pointer)
            context.call_conv.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.void(types.int64), lower


def c_function_of(dispatcher: Any) -> Any:
    """An intrinsic that takes a tuple, and gives the address of a C function.

    Given the address of such a tuple and an int, that calls the dispatcher's function with the
    two. It returns 0, or for `reraise` the address of the exception that the function raised.
    """

    @intrinsic
    def address(typing: Any, arguments: Any) -> Any:
        call = typing.resolve_function_type(
            types.Dispatcher(dispatcher), (arguments, types.int64), {}
        )
        compiled = dispatcher.overloads[call.args]

        def lower(context: Any, caller: Any, signature: Any, args: Any) -> Any:
            context.add_linking_libs([compiled.library])
            function = ir.Function(caller.module, _C_FUNCTION, caller.module.get_unique_name("job"))
            function.linkage = "internal"
            function.attributes.add("noinline")
            builder = ir.IRBuilder(function.append_basic_block())
            given = builder.load(builder.inttoptr(function.args[0], args[0].type.as_pointer()))
            status, _ = context.call_internal_no_propagate(
                builder,
                compiled.fndesc,
                compiled.signature,
                [given, builder.sext(function.args[1], _WORD)],
            )
            exception = builder.ptrtoint(status.excinfoptr, _WORD)
            builder.ret(builder.select(status.is_user_exc, exception, _WORD(0)))
            return caller.ptrtoint(function, _WORD)

        return types.int64(arguments), lower

    return address
