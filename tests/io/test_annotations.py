"""Boxes from memory: what an Annotations takes, refuses and gives."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastprior
from fastprior import Annotations, box_convert
from fastprior.io.synthetic import synthetic_annotations
from fixtures import oracles

DATA = synthetic_annotations(60)
PIXELS = np.repeat(DATA.image_sizes, DATA.counts, axis=0)[:, [1, 0, 1, 0]]
FORMATS = "xyxy", "xywh", "cxcywh"


def assert_equal(found, expected):
    for field in dataclasses.fields(Annotations):
        ours, theirs = getattr(found, field.name), getattr(expected, field.name)
        if isinstance(theirs, np.ndarray):
            np.testing.assert_array_equal(ours, theirs, strict=True)
        else:
            assert ours == theirs


def from_arrays(boxes=DATA.boxes, labels=DATA.labels - 1, counts=DATA.counts, **options):
    options = {"image_sizes": DATA.image_sizes, "box_format": "xyxy", **options}
    return Annotations.from_arrays(boxes, labels, counts, **options)


@pytest.mark.parametrize("units", ["pixels", "fractions"])
@pytest.mark.parametrize("box_format", FORMATS)
def test_each_format_is_read_and_no_other_is_taken_for_it(box_format, units):
    boxes = box_convert(DATA.boxes, "xyxy", box_format) / (PIXELS if units == "fractions" else 1)
    data = from_arrays(boxes, box_format=box_format, units=units)
    np.testing.assert_allclose(data.boxes, DATA.boxes, atol=1e-9)
    for other in {(f, u) for f in FORMATS for u in ("pixels", "fractions")} - {(box_format, units)}:
        with pytest.raises(ValueError, match=f"look like .*{box_format}', units='{units}'"):
            from_arrays(boxes, box_format=other[0], units=other[1])


@pytest.mark.parametrize("box_format", FORMATS)
def test_boxes_that_really_cross_the_border_are_read(box_format):
    """As whole bodies do, in data sets of crowds."""
    grown = DATA.boxes + np.array([-1, -1, 1, 1]) * PIXELS / 4
    data = from_arrays(box_convert(grown, "xyxy", box_format), box_format=box_format)
    np.testing.assert_allclose(data.boxes, grown, atol=1e-9)


def test_people_who_are_cut_off_at_the_bottom():
    boxes = np.c_[np.arange(100, 500, 10), np.arange(200, 400, 5), np.tile([40, 150], (40, 1))]
    data = from_arrays(boxes, [0] * 40, None, image_sizes=(480, 640), box_format="xywh")
    assert data.boxes[-1].tolist() == [490, 395, 530, 545]


def test_one_image_in_other_units():
    image = int(np.flatnonzero(DATA.counts > 1)[3])
    scale = np.where((np.repeat(np.arange(len(DATA)), DATA.counts) == image)[:, None], PIXELS, 1)
    with pytest.raises(ValueError, match=f"those of image {image} are fractions"):
        from_arrays(DATA.boxes / scale)
    with pytest.raises(ValueError, match=f"those of image {image} are pixels"):
        from_arrays(DATA.boxes / PIXELS * scale, units="fractions")


@pytest.mark.parametrize(
    "kind", [list, pd.Series, pl.Series, lambda parts: [*map(np.array, parts)]]
)
def test_a_list_for_each_image(kind):
    boxes = [[], [[1.0, 2.0, 3.0, 4.0], [5.0, 5.0, 5.0, 9.0]], [[2.0, 2.0, 8.0, 8.0]]]
    data = from_arrays(kind(boxes), kind([[], ["b", "c"], ["a"]]), None, image_sizes=(9, 10))
    assert (data.counts.tolist(), data.labels.tolist()) == ([0, 1, 1], [2, 1])
    assert (data.class_names, data.skipped) == (("a", "b", "c"), {"no_area": 1})
    assert (data.image_sizes.tolist(), data.image_names) == ([[9, 10]] * 3, ("0", "1", "2"))


def test_one_image_and_none():
    assert len(from_arrays([[1, 2, 3, 4]], [0], None, image_sizes=9)) == 1
    assert len(from_arrays(np.empty((0, 4)), [], None, image_sizes=9)) == 1
    assert len(from_arrays([], [], None, image_sizes=9)) == 0


@pytest.mark.parametrize(
    ("labels", "given", "expected", "names"),
    [
        ([2, 0], None, [3, 1], ("0", "1", "2")),
        ([2.0, 0.0], ["a", "b", "c"], [3, 1], ("a", "b", "c")),
        (["2", "0"], ["a", "b", "c"], [3, 1], ("a", "b", "c")),
        ([90, 1], {90: "z", 1: "a", 5: "m"}, [3, 1], ("a", "m", "z")),
        (["b", "a"], ["b", "x", "a"], [1, 3], ("b", "x", "a")),
        (["2", "1"], ["2", "1"], [1, 2], ("2", "1")),
    ],
)
def test_labels_are_names_or_ids(labels, given, expected, names):
    data = from_arrays([[1, 2, 3, 4]] * 2, labels, None, image_sizes=9, class_names=given)
    assert (data.labels.tolist(), data.class_names) == (expected, names)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": DATA.labels, "class_names": DATA.class_names}, "id 5, which has no name"),
        ({"labels": DATA.labels - 2}, "labels has ids from -1"),
        ({"labels": DATA.labels / 2}, "labels must be class names or whole ids; got 0.5"),
        ({"labels": pd.Series(["a", None] * 999)[: len(DATA.labels)]}, "labels has a missing"),
        ({"labels": DATA.labels[1:]}, "one class for each box"),
        ({"counts": DATA.counts + 1}, "counts must .* sum to"),
        ({"boxes": DATA.boxes[:, :3]}, r"boxes must have shape \(N, 4\)"),
        ({"image_sizes": DATA.image_sizes[1:]}, r"image_sizes must have shape \(60, 2\)"),
        ({"image_ids": [1, 2]}, "image_ids must have one entry for each of the 60"),
        ({"box_format": "coco"}, "box_format must be one of"),
    ],
)
def test_bad_arrays_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        from_arrays(**change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": DATA.labels - 1}, "labels must be from 1 to 5.*got 0 to 4"),
        ({"class_names": DATA.class_names[1:]}, "labels must be from 1 to 4"),
        ({"boxes": box_convert(DATA.boxes, "xyxy", "xywh")}, "boxes must be .*other formats"),
        ({"boxes": DATA.boxes / PIXELS}, "boxes must be pixels, .* are fractions"),
        ({"boxes": np.vstack([[np.nan] * 4, DATA.boxes[1:]])}, "boxes must be finite.*row 0"),
        ({"counts": DATA.counts[1:]}, "counts must"),
        ({"image_sizes": 0 * DATA.image_sizes}, "image_sizes must be positive"),
        ({"image_names": ()}, "image_names must have one entry"),
    ],
)
def test_it_checks_itself(change, message):
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(DATA, **change)


@pytest.mark.parametrize(
    "index",
    [slice(10, 20), slice(None, None, -7), slice(9, 2), [5, -1, 5], [], DATA.counts > 9, range(3)],
    ids=str,
)
def test_images_are_chosen_as_in_numpy(index):
    found, images = DATA[index], np.arange(len(DATA))[index]
    assert len(found) == len(images)
    for ours, image in zip(found, images, strict=True):
        assert_equal(ours, DATA[image])
        np.testing.assert_array_equal(ours.boxes, np.split(DATA.boxes, DATA.offsets[1:-1])[image])
    assert_equal(pickle.loads(pickle.dumps(dataclasses.replace(found))), found)


@pytest.mark.parametrize("odd", [[600, 400, 900, 700], [0, 0, 1, 1]])
def test_an_image_whose_only_box_is_odd_can_be_changed(odd):
    data = from_arrays([[10, 10, 50, 50]] * 9 + [odd], [0] * 10, [1] * 10, image_sizes=(480, 640))
    assert dataclasses.replace(data[9], class_names=("b",)).boxes.tolist() == [odd]


@pytest.mark.parametrize("rule", ["ssd", "max-iou"])
def test_a_box_that_resizing_puts_into_the_first_pixel(rule):
    data = from_arrays([[100, 100, 900, 900], [2, 2, 10, 10]], [0, 0], [1, 1], image_sizes=4000)
    priors = fastprior.preset("ssd300-torchvision")
    assert fastprior.encode_dataset(data, priors, rule=rule).dense(1).matched.max() == 0
    assert fastprior.coverage(data, priors, rule=rule).outcome[1] == "rescued"


def test_select_keeps_the_images():
    mask = DATA.labels == 2
    found = DATA.select(mask)
    assert found.counts.tolist() == [part.sum() for part in np.split(mask, DATA.offsets[1:-1])]
    np.testing.assert_array_equal(found.boxes, DATA.boxes[mask])
    with pytest.raises(ValueError, match="booleans, one for each box"):
        DATA.select(np.flatnonzero(mask))


@pytest.mark.parametrize("rule", ["ssd", "fcos"])
def test_encode_dataset_whatever_its_sample_suggested(tmp_path, monkeypatch, rule):
    priors = fastprior.preset("fcos", 64)
    whole = fastprior.encode_dataset(DATA, priors, rule=rule)
    monkeypatch.setattr("fastprior.jobs.batches._BATCH", 7)
    for sample in (1, 2, 200):
        monkeypatch.setattr("fastprior.jobs.batches._SAMPLE", sample)
        fastprior.encode_dataset(DATA, priors, rule=rule).save(tmp_path / "a")
        found = fastprior.load_targets(tmp_path / "a")
        np.testing.assert_equal(
            [vars(found.sparse), found.quality], [vars(whole.sparse), whole.quality]
        )
    if rule == "ssd":
        boxes = (DATA[9].boxes / DATA.image_sizes[9, [1, 0, 1, 0]] * 64).astype("float32")
        np.testing.assert_array_equal(whole.dense(9).matched, oracles.match(priors.boxes, boxes))


def test_fitted_priors_remember_their_resizing_and_variances(tmp_path):
    fitted = fastprior.fit_priors(DATA, image_size=64, strides=[32], per_cell=1, variances=0.5)
    fitted.save(tmp_path / "a")
    for priors in fastprior.load_priors(tmp_path / "a"), pickle.loads(pickle.dumps(fitted)):
        assert (priors.variances, len(priors.levels)) == ((0.5,) * 4, 1)
        assert fastprior.coverage(DATA, priors).resize == "letterbox"
        assert fastprior.encode_dataset(DATA, priors).resize == "letterbox"
        assert fastprior.encode_dataset(DATA, priors, resize="stretch").resize == "stretch"
