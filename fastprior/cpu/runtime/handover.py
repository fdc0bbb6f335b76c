"""Lets the thread that finishes a job's last part go on with what needs them all."""

from typing import Any

from numba import types
from numba.extending import intrinsic


@intrinsic
def count_done(context: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Add to an int64 counter, and return the sum.

    Unlike after `fetch_add`, a thread then sees what the others wrote before they added theirs.
    """

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counter = builder.gep(
            context.make_array(counters)(context, builder, args[0]).data, [args[1]]
        )
        return builder.add(builder.atomic_rmw("add", counter, args[2], "acq_rel"), args[2])

    return types.int64(counters, types.intp, types.int64), lower
