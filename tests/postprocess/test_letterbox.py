import pickle

import numpy as np
import pytest

from fastprior.postprocess.letterbox import Letterbox, placements


def test_the_worked_example(backend, dtype):
    box = Letterbox((333, 500), 640)
    assert (box.resized, box.padding) == ((426, 640), (107, 0))
    back = backend.get(box.undo(backend.put([[100, 150, 300, 350]], dtype)))
    assert back.dtype == dtype
    np.testing.assert_allclose(back, [[78.125, 33.613, 234.375, 189.951]], atol=1e-3)


def test_only_the_centre_clips():
    outside = [[-64, -64, 704, 704]]
    assert Letterbox((250, 500), 640).undo(outside).tolist() == [[0, 0, 500, 250]]
    corner = Letterbox((250, 500), 640, align="corner")
    assert (corner.resized, corner.padding) == ((320, 640), (0, 0))
    assert corner.undo(outside).tolist() == [[-50, -50, 550, 550]]


@pytest.mark.parametrize("align", ["center", "corner"])
@pytest.mark.parametrize("shape", [(5, 4), (2, 3, 4), (3, 5, 2), (4,), (0, 4)])
def test_undo_inverts_apply(align, shape):
    box = pickle.loads(pickle.dumps(Letterbox((777, 333), (384, 640), align=align)))
    boxes = np.random.default_rng(0).uniform(0, 333, shape)
    np.testing.assert_allclose(box.undo(box.apply(boxes)), boxes, strict=True)


def test_many_photos_at_once():
    photos = np.r_[np.random.default_rng(0).integers(1, 3000, (200, 2)), [[1, 5000]]]
    found = placements(photos, (384, 640), "center")
    for (height, width), gains, paddings in zip(photos.tolist(), *found[:2], strict=True):
        gain = min(384 / height, 640 / width)
        down, across = max(1, round(height * gain)), max(1, round(width * gain))
        assert gains.tolist() == [down / height, across / width]
        assert paddings.tolist() == [(384 - down) // 2, (640 - across) // 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Letterbox((0, 5), 640), "photo_size must be whole, positive"),
        (lambda: Letterbox((480, 640, 3), 640), r"photo_size must be a number or \(height, width"),
        (lambda: Letterbox(5, 640, align="centre"), "align must be one of center, corner"),
        (lambda: Letterbox(5, 640).undo([[1, 2, 3]]), r"boxes must have shape \(\.\.\., 4\)"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
