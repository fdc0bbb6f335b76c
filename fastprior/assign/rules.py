"""The matching rules, as rows of data for the same kernels."""

from typing import NamedTuple, TypedDict

import numpy as np

from .._core.assign.anchor import ALL_TIED, BIPARTITE, LAST_BOX, Rule
from .._core.types import DType
from .._util import checks
from .._util.kinds import RuleName
from .._util.subnormals import least_positive


class Settings(TypedDict):
    """Keywords of an Assigner."""

    rule: RuleName
    positive: float
    negative: float
    variances: tuple[float, float, float, float]
    background: int
    ignore: int


class _Row(NamedTuple):
    rescue: int
    strict: bool = False  # an IoU must exceed `positive`, not just reach it
    last_wins: bool = False
    least: float = 0.0
    negative: float = 1.0  # the default is this or `positive`, whichever is lower


RULES: dict[RuleName, _Row] = {
    "ssd": _Row(LAST_BOX),
    "retinanet": _Row(ALL_TIED, negative=0.4),
    "dali": _Row(LAST_BOX, strict=True, last_wins=True),
    "caffe": _Row(BIPARTITE, least=1e-6),
}


def thresholds(rule: RuleName, positive: float, negative: float | None) -> tuple[float, float]:
    positive = checks.number("positive", positive)
    if negative is None:
        negative = min(RULES[rule].negative, positive)
    negative = checks.number("negative", negative)
    if not 0 < negative <= positive <= 1:
        raise ValueError(
            f"0 < negative <= positive <= 1 must hold; got negative={negative}, positive={positive}"
        )
    return positive, negative


def kernel_rule(
    rule: RuleName,
    positive: float,
    negative: float,
    background: int,
    ignore: int,
    units: int,
    dtype: DType,
    flushes: bool,
) -> Rule:
    row, real = RULES[rule], dtype.type
    # The least normal number would lose subnormal IoUs, which the originals do match.
    least = max(real(row.least), least_positive(dtype, flushes))
    high, low = max(real(positive), least), max(real(negative), least)
    if row.strict:
        above = np.nextafter(high, real(2))
        high, low = above, (above if low == high else low)
    return Rule(high, low, least, row.last_wins, row.rescue, background, ignore, units)
