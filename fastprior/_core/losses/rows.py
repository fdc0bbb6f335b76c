"""What a loss does for one row: a prior, a pair of boxes, a point or a query.

Each back end has one loop that sums rows' terms, and one that writes rows' gradients. The type of
the job chooses their body from these tables when the loop is compiled. So a new loss is a record,
its two functions, and a row here.
"""

from collections.abc import Callable
from typing import Any

from ..types import Array
from .multibox import prior_terms, put_prior_gradient
from .sets import put_query_gradient, query_terms
from .sums import (
    ClassArgs,
    Gradients,
    Matches,
    MultiBoxArgs,
    PairArgs,
    Points,
    SetArgs,
    Terms,
    Upstream,
    YoloArgs,
)
from .terms import label_terms, pair_terms, put_pair_gradient
from .yolo import point_terms, put_point_gradient

TERMS_OF: dict[type, Callable[..., Terms]] = {
    ClassArgs: label_terms,
    PairArgs: pair_terms,
    Points: point_terms,
    Matches: query_terms,
    MultiBoxArgs: prior_terms,
}
GRADIENT_OF: dict[type, Callable[..., None]] = {
    PairArgs: put_pair_gradient,
    YoloArgs: put_point_gradient,
    SetArgs: put_query_gradient,
    MultiBoxArgs: put_prior_gradient,
}


def row_terms(job: Any, group: int, image: int, row: int, faults: Array) -> Terms:
    """The row's share of its group's sums. Bad input is reported to `faults`."""
    return TERMS_OF[type(job)](job, group, image, row, faults)


def put_row_gradient(
    job: Any, group: int, image: int, row: int, upstream: Upstream, out: Gradients
) -> None:
    GRADIENT_OF[type(job)](job, group, image, row, upstream, out)
