import numpy as np
import pytest

from fastprior import preset

from ..support import assert_same_bits, recorded


def test_ssd300_is_the_recorded_layers():
    levels = [case.values[0].output for case in recorded("caffe", lambda c: "ssd300" in c.id)]
    priors = preset("ssd300", 300)
    assert_same_bits(priors.boxes, np.concatenate(levels, axis=1)[0])
    assert priors.level_offsets == (0, 5776, 7942, 8542, 8692, 8728, 8732)
    assert (priors.variances, priors.normalized) == ((0.1, 0.1, 0.2, 0.2), True)


def test_unknown_name_lists_the_presets():
    with pytest.raises(ValueError, match=r"one of ssd300.*got 'yolo'"):
        preset("yolo")


def test_fixed_size():
    with pytest.raises(ValueError, match=r"fixed .* 300"):
        preset("ssd300", 512)
