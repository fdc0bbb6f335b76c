import itertools
import json
import math

import numpy as np
import pytest

from fastprior import PriorSet, read_annotations
from fastprior.io import coco_json
from fastprior.io.annotations import stretched

from .samples import coco, save


@pytest.fixture(autouse=True, params=[1 << 20, 40], ids=["whole", "in pieces"])
def piece(request, monkeypatch):
    monkeypatch.setattr(coco_json, "_PIECE", request.param)


def check_clean(data):
    assert data.boxes.tolist() == [[10, 20, 40, 60], [100, 50, 400.5, 250], [600, 400, 660, 490]]
    assert (data.labels.tolist(), data.class_names) == ([1, 2, 1], ("\u00e9lan", "zebra", "ant"))
    assert (data.counts.tolist(), data.offsets.tolist()) == ([1, 0, 2], [0, 1, 1, 3])
    assert data.image_ids.tolist() == [9, 0, 4]
    assert data.image_sizes.tolist() == [[100, 200], [50, 50], [480, 640]]
    assert data.skipped == {"crowd": 1, "no_area": 1}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_as_editors_save_it(tmp_path, encoding):
    text = "\n" + json.dumps(coco(), indent=2, ensure_ascii=False) + "\n\n"
    (tmp_path / "A.JSON").write_text(text, encoding, newline="\r\n")
    check_clean(read_annotations(tmp_path / "A.JSON"))


@pytest.mark.parametrize("spell", [str, float, lambda text: f" {float(text)} "])
def test_numbers_spelled_another_way(tmp_path, spell):
    document = json.loads(json.dumps(coco()), parse_int=spell, parse_float=spell)
    document["categories"] = coco()["categories"]
    check_clean(read_annotations(save(tmp_path, document)))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"bbox": [math.inf, math.inf, -math.inf, -math.inf]}, "not_finite"),
        ({"bbox": [0, 0, math.nan, 1]}, "not_finite"),
        ({"bbox": [0, 0, 1e300, 1]}, "not_finite"),
        ({"bbox": [None] * 4}, "not_finite"),
        ({"bbox": [5, 5, -1, 1]}, "no_area"),
        ({"bbox": []}, "no_box"),
        ({"iscrowd": True}, "crowd"),
        ({"image_id": 77}, "unknown_image"),
        ({"category_id": 77}, "unknown_category"),
    ],
)
def test_everything_left_out_is_counted(tmp_path, change, reason):
    document = coco()
    document["annotations"] = [document["annotations"][1], {**document["annotations"][0], **change}]
    data = read_annotations(save(tmp_path, document))
    assert (data.skipped, data.counts.tolist()) == ({reason: 1}, [1, 0, 0])


def test_indexing_gives_one_image(tmp_path):
    data = read_annotations(save(tmp_path, coco()))
    assert [image.labels.tolist() for image in data] == [[1], [], [2, 1]]
    assert (data[-1].image_names, data[-1].offsets.tolist()) == (("b.jpg",), [0, 2])


def test_polygons_stand_in_for_a_missing_box(tmp_path):
    document = coco()
    document["annotations"][1].update(bbox=None, segmentation=[[10, 25, 30, 20], [40, 60, 35, 50]])
    check_clean(read_annotations(save(tmp_path, document)))


@pytest.mark.parametrize("ids", [["009", "000", "004"], ["a", "b", "c"], [2**70, 0, 4]])
def test_ids_that_are_no_plain_numbers_stay_text(tmp_path, ids):
    document, renamed = coco(), dict(zip([9, 0, 4], ids, strict=True))
    for records, field in (("images", "id"), ("annotations", "image_id")):
        for record in document[records]:
            record[field] = renamed[record[field]]
    data = read_annotations(save(tmp_path, document))
    assert (data.image_ids.tolist(), data.counts.tolist()) == (list(map(str, ids)), [1, 0, 2])


def test_class_names_fix_the_order(tmp_path):
    path = save(tmp_path, coco())
    data = read_annotations(path, class_names=["cat", "zebra", "\u00e9lan"])
    assert (data.labels.tolist(), data.class_names[0]) == ([3, 2, 3], "cat")
    with pytest.raises(ValueError, match=r"annotations\[0\].*'zebra' is not in class_names"):
        read_annotations(path, class_names=["\u00e9lan"])
    with pytest.raises(ValueError, match="lists 'a' twice"):
        read_annotations(path, class_names=["a", "a"])
    with pytest.raises(TypeError, match="list of strings"):
        read_annotations(path, class_names="zebra")


def test_what_a_file_may_lack(tmp_path):
    document = coco()
    del document["categories"], document["images"][1]["width"]
    data = read_annotations(save(tmp_path, document), image_size=(7, 8))
    assert (data.class_names, data.image_sizes[:2].tolist()) == (("2", "10"), [[100, 200], [7, 8]])


@pytest.mark.parametrize("size", [{"width": None, "height": None}, {"width": 0, "height": 0}, {}])
def test_an_image_without_boxes_needs_no_size(tmp_path, size):
    document = coco()
    document["images"][1] = {"id": 0, **size}
    data = read_annotations(save(tmp_path, document))
    assert (data.counts.tolist(), data.image_sizes[1].tolist()) == ([1, 0, 2], [0, 0])


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("images", {"id": 0}, "two images have id 0"),
        ("images", {"id": None}, r"images\[0\].*id must be a whole number or text"),
        ("images", {"width": 0}, r"images\[0\] \(id 9\): height and width must be whole, positive"),
        ("images", {"width": "wide"}, "height and width must be numbers"),
        ("annotations", {"bbox": [1, 2, 3]}, r"annotations\[0\] \(id 1\): bbox must be \[x, y"),
        ("annotations", {"bbox": "1234"}, "bbox must be numbers"),
        ("annotations", {"bbox": [1, 2, "1,5", 4]}, "bbox must be numbers"),
        ("annotations", {"iscrowd": "maybe"}, "iscrowd must be 0 or 1"),
        ("annotations", {"bbox": [], "segmentation": [[1, 2, 3]]}, "x, y pairs"),
        ("categories", {"id": 2}, "both have id 2"),
    ],
)
def test_a_bad_record_is_named(tmp_path, section, change, message):
    document = coco()
    document[section][0].update(change)
    with pytest.raises(ValueError, match=r"instances\.json: .*" + message):
        read_annotations(save(tmp_path, document))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not valid JSON"),
        (b'{"images": [\n{"id": 1', "not valid JSON.*line 2"),
        (b'{"images": "\xe9"}', "not UTF-8"),
        (b'{"a":' * 100_000, "nested too deeply"),
        (b'[{"image_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5}]', "results list"),
        (b"[]", "not a COCO annotation file"),
        (b'{"images": []}', "no 'annotations' list"),
        (b'{"images": [1], "annotations": []}', r"images\[0\] must be an object"),
        (b'{"images": [{"width": 1}], "annotations": []}', "'id' is missing"),
        (b'{"images": [], "annotations": [{"image_id": 1, "caption": "a"}]}', "captions file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(tmp_path, content, message):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(ValueError, match=r"bad\.json: .*" + message):
        read_annotations(tmp_path / "bad.json")


@pytest.mark.parametrize(("normalized", "scale"), [(True, [1, 1]), (False, [500, 300])])
def test_stretching_rounds_once_and_does_not_clip(tmp_path, normalized, scale):
    document = coco()
    document["annotations"].append({**document["annotations"][0], "bbox": [333, 1, 1e-7, 5]})
    priors = PriorSet(
        np.ones((1, 4), "f4"), image_size=(300, 500), normalized=normalized, variances=1
    )
    data = stretched(read_annotations(save(tmp_path, document)), priors)
    expected = np.float32(np.array([600 / 640, 400 / 480, 660 / 640, 490 / 480]) * (scale * 2))
    np.testing.assert_array_equal(data.boxes[-1], expected, strict=True)
    assert (data.skipped["no_area"], data.counts.tolist()) == (2, [1, 0, 2])


def one_image(tmp_path, *annotations, images=1, **options):
    document = {
        "images": [{"id": i, "height": 400, "width": 800} for i in range(images)],
        "annotations": [{"image_id": 0, "category_id": 1, **each} for each in annotations],
    }
    return read_annotations(save(tmp_path, document), **options)


@pytest.mark.parametrize(
    ("rotation", "more", "box"),
    [
        (90, {"segmentation": []}, [90, 20, 110, 80]),
        ("270.0", {}, [90, 20, 110, 80]),
        (0.0, {}, [70, 40, 130, 60]),
        ("left", {}, [70, 40, 130, 60]),
        (90, {"segmentation": [[70, 40, 130, 40, 130, 60]]}, [70, 40, 130, 60]),
    ],
)
def test_cvats_rotation_turns_a_rectangle(tmp_path, rotation, more, box):
    attributes = {"occluded": False, "rotation": rotation}
    data = one_image(tmp_path, {"bbox": [70, 40, 60, 20], "attributes": attributes, **more})
    assert data.boxes.tolist() == [box]


def test_boxes_in_fractions_of_the_image(tmp_path):
    fraction, whole = {"bbox": [0.25, 0.5, 0.125, 0.25]}, {"bbox": [0, 0, 1, 1]}
    polygon = {"segmentation": [[0.5, 0.5, 1, 0.5, 1, 0.75]]}
    found = one_image(tmp_path, fraction, whole, polygon).boxes.tolist()
    assert found == [[200, 200, 300, 300], [0, 0, 800, 400], [400, 200, 800, 300]]
    pixels = {"bbox": [10, 10, 20, 20]}
    assert one_image(tmp_path, fraction, pixels).boxes[0].tolist() == [0.25, 0.5, 0.375, 0.75]
    merged = pixels, fraction | {"image_id": 1}, fraction | {"image_id": 2}
    with pytest.raises(ValueError, match=r"images\[1\] are fractions.*images\[0\] are pixels"):
        one_image(tmp_path, *merged, images=3)
    with pytest.raises(ValueError, match=r"images\[1\] are fractions"):
        one_image(tmp_path, pixels, merged[1], merged[1], images=2)


def test_nothing_but_masks_is_refused(tmp_path):
    mask = {"segmentation": {"counts": [1, 5], "size": [400, 800]}}
    with pytest.raises(ValueError, match="masks in RLE"):
        one_image(tmp_path, mask, mask)


@pytest.mark.parametrize("flag", [1, True, "1"])
def test_an_ignored_annotation_is_left_out(tmp_path, flag):
    box = {"bbox": [10, 10, 20, 20]}
    data = one_image(tmp_path, box | {"ignore": flag}, box | {"ignore": 0})
    assert (data.counts.tolist(), data.skipped) == ([1], {"ignore": 1})


def test_masks_that_pass_for_crowds(tmp_path):
    box = {"bbox": [10, 10, 20, 20]}
    mask = box | {"iscrowd": 1, "segmentation": {"counts": [1], "size": [400, 800]}}
    for annotations in [mask, mask], [box, mask | {"attributes": {"occluded": False}}]:
        with pytest.raises(ValueError, match=r"iscrowd.*crowd \(--crowd\) as 'keep'"):
            one_image(tmp_path, *annotations)
        assert one_image(tmp_path, *annotations, crowd="keep").counts.tolist() == [2]
        assert "crowd" in one_image(tmp_path, *annotations, crowd="skip").skipped
    with pytest.raises(ValueError, match="crowd must be one of skip, keep"):
        one_image(tmp_path, box, crowd=True)


def test_a_file_whose_ids_never_meet(tmp_path):
    stray = {"bbox": [10, 10, 20, 20], "image_id": "a.jpg"}
    with pytest.raises(ValueError, match="no annotation's image_id is an id that the file lists"):
        one_image(tmp_path, stray, stray)


@pytest.mark.parametrize(
    "order", [*itertools.permutations(["images", "annotations", "categories"])]
)
def test_a_cut_in_a_string_or_an_inner_list_changes_nothing(tmp_path, order):
    document = {"licenses": [{"id": i, "name": "}, {"} for i in range(9)]}
    document |= {name: coco()[name] for name in order}
    for record in document["annotations"] + document["images"]:
        record |= {"parts": [{"id": 1}, {"id": 2}, {"images": []}], "note": '"},{"', "x": math.nan}
    check_clean(read_annotations(save(tmp_path, document)))


def test_an_error_far_into_a_file_names_its_place(tmp_path):
    document = coco()
    document["annotations"] *= 30
    text = json.dumps(document, indent=1)
    (tmp_path / "cut.json").write_text(text[:9000])
    with pytest.raises(ValueError, match=f"cut short, at line {text[:9000].count(chr(10)) + 1}"):
        read_annotations(tmp_path / "cut.json")
    document["annotations"][133] = {"id": 77, "image_id": [4], "category_id": 2}
    with pytest.raises(ValueError, match=r"annotations\[133\] \(id 77\): image_id must be"):
        read_annotations(save(tmp_path, document))
