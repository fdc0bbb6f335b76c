"""What the losses' kernels are given.

A loss has a result for each *group*: a run of as many images as every other group has.
"""

from typing import NamedTuple

from ..assign.records import GroundTruth, Predictions
from ..math.arithmetic import ZERO
from ..strided import NO_REF, StridedRef
from ..types import Array, Real

# Values of ClassRule.kind.
BCE, FOCAL, VARIFOCAL = range(3)
# Values of Totals.kind. A guarded sum checks that the background's label has not become a class.
PLAIN_SUM, GUARDED_SUM, YOLO_TERMS, SET_TERMS, SOFTMAX_SET_TERMS = range(5)


class Rows(NamedTuple):
    """How many rows a loss has."""

    groups: int
    images: int  # of one group
    width: int  # rows of one image
    cost: int  # of a row on the CPU, beside writing one value


class ClassRule(NamedTuple):
    kind: int
    alpha: Real
    gamma: Real
    detached: bool  # The focal weight carries no gradient.


class Targets(NamedTuple):
    """The parts of a dense assignment. A loss may leave out the last two."""

    labels: StridedRef  # int64 and contiguous
    quality: StridedRef
    boxes: StridedRef


class ClassArgs(NamedTuple):
    logits: StridedRef
    images: int
    width: int  # priors in each image
    classes: int
    by_class: bool  # In memory, one class's logits follow each other; else one prior's do.
    group_size: int
    targets: Targets
    background: int
    ignore: int
    weights: StridedRef  # a row for each class
    rule: ClassRule


class PairArgs(NamedTuple):
    predicted: StridedRef
    target: StridedRef
    weight: StridedRef
    metric: int


class YoloArgs(NamedTuple):
    distances: StridedRef  # a row for each point, and a column for each bin of each side
    images: int
    width: int
    bins: int
    points: Array  # all x, all y, both in strides, and then all strides
    image_width: Real
    image_height: Real
    targets: Targets


class Points(NamedTuple):
    job: YoloArgs
    decoded: Array  # flat: (images, 4, points)


class SetArgs(NamedTuple):
    """Each decoder layer is a group."""

    predictions: Predictions
    width: int
    group_size: int
    softmax: bool
    no_object_weight: Real
    targets: Targets


class Matches(NamedTuple):
    """The boxes of a set loss's queries."""

    job: SetArgs
    gt: GroundTruth
    given: StridedRef  # rows within each image, for all layers; if absent, `slots` says
    slots: Array
    labels: Array  # those of `SetArgs.targets`, to write


class Totals(NamedTuple):
    """From partial sums to results. A group has `class_parts` and `row_parts` of them."""

    kind: int
    rows: Rows
    class_sums: Array
    class_parts: int
    row_sums: Array
    row_parts: int
    faults: Array
    out: Array
    scales: Array  # what each result's sum was multiplied by
    # The first of these that is given is the divisor. Without any, it is the rows' last term.
    divisor: StridedRef = NO_REF
    fixed_divisor: Real = ZERO
    boxes: tuple[StridedRef, StridedRef] = (NO_REF, NO_REF)  # each image's first slot and last
    no_object_weight: Real = ZERO


class Gradients(NamedTuple):
    """To write. Each has the axes of the input that it belongs to."""

    boxes: StridedRef
    logits: StridedRef


class Upstream(NamedTuple):
    """The gradient of the results, and `Totals.scales`: a row for each group."""

    gradient: StridedRef
    scales: StridedRef
    class_column: int
