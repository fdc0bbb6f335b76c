"""What can be done with detections: picking rows, and other libraries' forms."""

import json
import pickle

import numpy as np
import pytest

from fastprior import Detections, Postprocessor
from fixtures.heads import synthetic_outputs

from ..support import assert_same_bits

PHOTOS = [(20, 30), (9, 9), (33, 17)]


def detections(backend, name):
    post = Postprocessor(name, 32, **{"prototypes": 2} if "seg" in name else {})
    outputs = synthetic_outputs(post, classes=3, images=3, objects=3)
    outputs[0][1] = 0
    return post([backend.put(part) for part in outputs], PHOTOS)


@pytest.mark.parametrize("name", ["yolo-end2end-pose", "yolo-end2end-seg", "yolov8-obb"])
def test_select(backend, name):
    found = detections(backend, name)
    whole = vars(backend.fetch(found))
    offsets = whole.pop("offsets")
    for mask in np.arange(offsets[-1]) % 2 == 1, np.zeros(offsets[-1], bool):
        chosen = found.select(backend.put(mask))
        assert type(chosen) is type(found)
        assert backend.get(chosen.offsets).tolist() == [mask[:stop].sum() for stop in offsets]
        for part, values in whole.items():
            assert_same_bits(backend.get(getattr(chosen, part)), values[mask])
    for wrong in mask[1:], np.arange(len(mask)):
        with pytest.raises(ValueError, match=f"mask must be {len(mask)} booleans"):
            found.select(wrong)


def test_each_image_has_masks_of_its_own_size(backend):
    found = pickle.loads(pickle.dumps(detections(backend, "yolo-end2end-seg")))
    assert found.masks.shape[1:] == (33, 30)
    assert [image["masks"].shape[1:] for image in found.to_dicts()] == PHOTOS
    assert found[-1].mask_sizes == ((33, 17),)


def test_coco_masks(backend):
    found = detections(backend, "yolo-end2end-seg")
    entries = json.loads(json.dumps(found.to_coco(np.array([7, 8, 9]), {0: 1, 1: 5, 2: 90})))
    masks = [mask for image in found for mask in backend.get(image.masks)]
    ids = np.repeat([7, 8, 9], backend.get(found.counts))
    categories = np.array([1, 5, 90])[backend.get(found.labels)]
    assert len(masks) > 2
    for entry, mask, *wanted in zip(entries, masks, ids, categories, strict=True):
        (height, width), counts = entry["segmentation"].values()
        pixels = np.repeat(np.arange(len(counts)) % 2, counts).reshape(width, height).T
        np.testing.assert_array_equal(pixels, mask)
        assert [entry["image_id"], entry["category_id"]] == wanted


def test_a_full_mask_starts_with_no_zeros():
    outputs = [np.array([[0, 0, 8, 8, 0.5, 0, 1]]), np.ones((1, 2, 2))]
    (entry,) = Postprocessor("yolo-end2end-seg", 8, prototypes=1)(outputs).to_coco(["a"])
    assert (entry["image_id"], entry["segmentation"]["counts"]) == ("a", [0, 64])


@pytest.mark.parametrize(("extras", "third"), [([20, 10, 0.25], 0.25), ([20, 10], 1)])
def test_keypoints(extras, third):
    post = Postprocessor("yolo-end2end-pose", points=1, visibility=len(extras) == 3)
    found = post(np.array([[0, 0, 40, 40, 0.75, 0, *extras]]))
    assert found.to_dicts()[0]["keypoints"].tolist() == [[[20, 10, third]]]
    assert found.to_coco([1])[0]["keypoints"] == [20, 10, third]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((5,), "one id for each of 1 images"),
        (([5, 6],), "one id for each of 1 images"),
        (([5.5],), "image_ids must be a whole number"),
        (([5], [1, 2]), "no id for the label 2"),
    ],
)
def test_bad_ids(arguments, message):
    with pytest.raises(ValueError, match=message):
        Postprocessor("yolo-end2end")(np.array([[0, 0, 40, 40, 0.75, 2]])).to_coco(*arguments)


def test_parts_that_are_lists_go_by_row():
    found = Detections([0, 1, 2], [[0] * 4, [1] * 4], [0.5, 0.25], ["cat", "dog"], [0, 1])
    assert found[1].labels == found.select([False, True]).labels == ["dog"]
    found = Detections([0, 0, 1], [[1, 2, 4, 6]], [0.5], [3], [0])
    entry = {"image_id": 8, "category_id": 3, "bbox": [1, 2, 3, 4], "score": 0.5}
    assert found.to_coco([7, 8]) == [entry]
    assert found.select([False]).to_coco([7, 8]) == []
