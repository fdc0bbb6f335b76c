"""`fastprior.scalar` in a user's own functions."""

import numba
import numpy as np
import pytest
from numba import cuda

from fastprior import box_area, box_iou, scalar

from ..support import assert_same_bits
from .oracles import ROTATED, UPRIGHT, scattered

pytestmark = pytest.mark.filterwarnings("ignore:.*Grid size")


def upright(first, second, out):
    for i in range(len(first)):
        a = first[i, 0], first[i, 1], first[i, 2], first[i, 3]
        b = second[i, 0], second[i, 1], second[i, 2], second[i, 3]
        out[0, i], out[1, i], out[2, i] = scalar.iou(a, b), scalar.iof(a, b), scalar.ios(a, b)
        out[3, i], out[4, i], out[5, i] = scalar.giou(a, b), scalar.diou(a, b), scalar.ciou(a, b)
        out[6, i] = scalar.area(a)


def rotated(first, second, out):
    for i in range(len(first)):
        a = first[i, 0], first[i, 1], first[i, 2], first[i, 3], first[i, 4]
        b = second[i, 0], second[i, 1], second[i, 2], second[i, 3], second[i, 4]
        out[0, i] = scalar.rotated_iou(a, b, scalar.DEGREES_CCW)
        out[1, i] = scalar.rotated_iof(a, b, scalar.DEGREES_CCW)
        out[2, i] = scalar.rotated_ios(a, b, scalar.DEGREES_CCW)
        out[3, i] = scalar.probiou(a, b, scalar.DEGREES_CCW)
        out[4, i] = scalar.rotated_iou(a, b, 0)


@pytest.mark.parametrize(("angle", "kind"), [(None, "f4"), (None, "i4"), ("degrees-ccw", "f4")])
def test_the_bits_of_box_iou(backend, angle, kind):
    pair = [scattered(12, seed, kind, angle, 20) for seed in (0, 1)]
    expected = [
        box_iou(*pair, metric=m, angle=angle, aligned=True) for m in (ROTATED if angle else UPRIGHT)
    ]
    expected = np.array([*expected, expected[0] * np.nan if angle else box_area(pair[0])])
    function, out = rotated if angle else upright, backend.put(np.zeros_like(expected))
    compiled = numba.njit(function) if backend.name == "cpu" else cuda.jit(function)[1, 1]
    compiled(*map(backend.put, pair), out)
    assert_same_bits(backend.get(out), expected)


def test_plain_python_and_mixed_tuples():
    a, b = (0.1, 0, 4, 4.3), (1, 0.7, 5, 6)
    expected = box_iou([a], [b], metric="ciou").item()
    assert scalar.ciou(a, b) == numba.njit(lambda: scalar.ciou(a, b))() == expected
    expected = box_iou([(*a, 1)], [(*b, 2)], angle="radians-cw").item()
    assert scalar.rotated_iou((*a, 1), (*b, 2), scalar.RADIANS_CW) == expected > 0
    assert scalar.iou((1, 1, 1, 1), (1, 1, 1, 1)) == 0


def test_the_name_of_a_convention_is_no_constant():
    def by_name(box):
        return scalar.rotated_iou(box, box, "degrees-cw")

    for function, error in (by_name, TypeError), (numba.njit(by_name), numba.TypingError):
        with pytest.raises(error, match=r"must be a constant: scalar\.RADIANS_CW"):
            function((0.0, 0.0, 4.0, 2.0, 30.0))
