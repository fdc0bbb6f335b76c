import json

import pytest

from fastprior import read_annotations

from .samples import coco, picture, save, write

ROWS = "1 0.5 0.5 0.25 0.5\n0 0.25 0.125 0.75 0.25 0.5 0.875\n"
PICTURE = picture(8, 16)
NAMES = "names: [no, caf\u00e9]\n"


def check(data, counts=(2, 0), names=("no", "caf\u00e9")):
    assert data.boxes.tolist() == [[6, 2, 10, 6], [4, 1, 12, 7]]
    assert (data.labels.tolist(), data.class_names) == ([2, 1], names)
    assert (tuple(data.counts), data.skipped) == (counts, {})


ULTRALYTICS = {
    "data.yaml": "path: ../datasets/elsewhere\ntrain: images/train\n"
    "val: [images/train]\ntest:\nnames:\n  1: caf\u00e9\n  0: no\n",
    "images/train/a.b.png": PICTURE,
    "images/train/z.JPG": PICTURE,
    "labels/train/a.b.txt": ROWS,
    "labels/train.cache": b"\0",
}
ROBOFLOW = {
    "data.yaml": "train: ../train/images\nval: ../valid/images\nnc: 2\n" + NAMES,
    "README.roboflow.txt": "Exported on May 5, 2024",
    "train/images/a.png": PICTURE,
    "train/labels/a.txt": ROWS,
    "valid/images/z.png": PICTURE,
    "valid/labels/z.txt": "",
}
CVAT = {
    "obj.names": "no\ncaf\u00e9\n",
    "obj.data": "classes = 2\r\ntrain  = data/train.txt # all\nnames=data/obj.names",
    "train.txt": "data/obj_train_data/a.png\ndata/obj_train_data/z.png\n",
    "obj_train_data/a.txt": ROWS,
    "obj_train_data/a.png": PICTURE,
    "obj_train_data/z.png": PICTURE,
}
CVAT_ULTRALYTICS = {
    "data.yaml": "path: .\nTrain: Train.txt\n" + NAMES,
    "Train.txt": "data/images/Train/a.png\r\n\r\ndata\\images\\Train\\z.png\r\n",
    "labels/Train/a.txt": ROWS,
    "images/Train/a.png": PICTURE,
    "images/Train/z.png": PICTURE,
}
LABELIMG = {
    "classes.txt": "\ufeffno\r\ncaf\u00e9\r\n",
    "test.txt": ROWS,
    "test.png": PICTURE,
    "z.png": PICTURE,
}


SPLIT_LABELIMG = {
    "coco.names": "person",
    "pets/labels/classes.txt": CVAT["obj.names"],
    "pets/labels/a.txt": ROWS,
    "pets/Images/a.png": PICTURE,
    "pets/Images/z.png": PICTURE,
    "pets/train2017.txt": "./Images/a.png",
    "pets/notes.txt": "Taken in 2024, by day",
}
DARKNET = {
    "_train/_darknet.labels": CVAT["obj.names"],
    "_train/a.txt": ROWS,
    "_train/a.png": PICTURE,
    "_train/z.png": PICTURE,
    "docker-compose.yml": "\t: not ours",
}
DARKNET_TREE = {
    "cfg/pets.data": "classes= 2\ntrain = lists/train.txt\nnames = data/pets.names\n",
    "lists/train.txt": "data/obj/a.png\ndata/obj/z.png\n",
    "data/pets.names": CVAT["obj.names"],
    "data/obj/a.txt": ROWS,
    "data/obj/a.png": PICTURE,
    "data/obj/z.png": PICTURE,
}


@pytest.mark.parametrize(
    ("files", "entry"),
    [
        *(
            (ULTRALYTICS, entry)
            for entry in ("data.yaml", "", "labels", "labels/train", "images/train")
        ),
        *((files, entry) for files in (ROBOFLOW, CVAT_ULTRALYTICS) for entry in ("data.yaml", "")),
        (CVAT, ""),
        (CVAT, "obj.data"),
        (DARKNET_TREE, "cfg/pets.data"),
        (CVAT, "obj_train_data"),
        (LABELIMG, ""),
        *((SPLIT_LABELIMG, entry) for entry in ("pets", "pets/Images", "pets/labels")),
        (DARKNET, ""),
    ],
)
def test_what_tools_export(tmp_path, files, entry):
    check(read_annotations(write(tmp_path, files) / entry))


def test_one_split_or_one_file(tmp_path):
    for entry in ("train/labels", "train/labels/a.txt", "train"):
        data = read_annotations(write(tmp_path, ROBOFLOW) / entry)
        check(data, counts=(2,))
        assert (data.image_ids.tolist(), data.image_names) == (["a"], ("a.png",))


def test_as_people_save_it(tmp_path):
    text = "\ufeff# boxes\r\n\r\n 1.0\t5e-1  .5 0.25 0.5 \r\n" + ROWS.split("\n")[1]
    data = read_annotations(write(tmp_path, {"a.TXT": text}), image_size=(8, 16))
    check(data, counts=(2,), names=("0", "1"))


def test_class_names_reorder_known_names_or_else_name_the_ids(tmp_path):
    write(tmp_path, LABELIMG)
    assert read_annotations(tmp_path, class_names=["caf\u00e9", "x", "no"]).labels.tolist() == [
        1,
        3,
    ]
    check(read_annotations(tmp_path, class_names=["p", "q"]), names=("p", "q"))


def test_a_misspelt_class_is_not_taken_for_a_new_name(tmp_path):
    with pytest.raises(ValueError, match=r"test\.txt: class 'no' is not in class_names"):
        read_annotations(write(tmp_path, LABELIMG), class_names=["caf\u00e9", "No"])


def test_names_are_not_taken_from_above_the_data_set(tmp_path):
    write(tmp_path, {"coco.names": "person\ncar", "pets/labels/train/a.txt": ROWS})
    assert read_annotations(tmp_path / "pets/labels", image_size=9).class_names == ("0", "1")
    write(tmp_path, {"pets/pets.yaml": NAMES})
    assert read_annotations(tmp_path / "pets/labels", image_size=9).class_names[0] == "no"


def test_a_listed_image_without_labels_stays_even_if_absent(tmp_path):
    files = {name: text for name, text in CVAT_ULTRALYTICS.items() if "images/" not in name}
    check(read_annotations(write(tmp_path, files) / "data.yaml", image_size=(8, 16)))


def test_images_and_labels_that_do_not_pair_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"no image, such as .* belongs to a label file"):
        read_annotations(write(tmp_path, {"pics/a.png": PICTURE, "boxes/a.txt": ROWS}))


def test_invalid_rows_are_counted(tmp_path):
    data = read_annotations(
        write(tmp_path, {"a.txt": "0 .5 .5 0 .1\n0 .1 .1 nan .2 .3 .3"}), image_size=9
    )
    assert data.skipped == {"no_area": 1, "not_finite": 1}


def data_set(folder):
    files = {
        "images/train/a.png": PICTURE,
        "images/train/z.png": PICTURE,
        "labels/train/a.txt": ROWS,
    }
    return {f"{folder}/{name}": content for name, content in files.items()}


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("trainer/data/x.yaml", "path: ../datasets/x\ntrain: images/train"),
        ("trainer/data/x.yaml", "path: ../datasets/x\ntrain: images"),
        ("trainer/data/x.yaml", "train: ../datasets/x/images/train"),
        ("trainer/cfg/sets/x.yaml", "path: x\ntrain: images/train"),
        ("datasets/x/x.yaml", "train: [images/train/a.png, images/train/z.png]"),
        ("datasets/x/x.yaml", "train: [images/train/z.png]\nval: images/train/a.png"),
    ],
)
def test_where_a_yaml_file_points(tmp_path, file, settings):
    files = {file: f"{settings}\n{NAMES}", "trainer/data/images/bus.png": PICTURE}
    data = read_annotations(write(tmp_path, files | data_set("datasets/x")) / file)
    check(data, counts=(0, 2) if "val" in settings else (2, 0))


def test_a_path_that_fits_two_folders(tmp_path):
    files = {"t/data/x.yaml": "path: x\ntrain: images", **data_set("t/x"), **data_set("datasets/x")}
    with pytest.raises(ValueError, match=r"could be under .*t/x or .*datasets/x; make `path`"):
        read_annotations(write(tmp_path, files) / "t/data/x.yaml")


def fruit(folder, names, **options):
    files = {"obj.names": names, "a.txt": "2 .5 .5 .1 .1"}
    data = read_annotations(write(folder, files), image_size=9, **options)
    return data.class_names[data.labels[0] - 1]


@pytest.mark.parametrize(
    ("names", "line"), [("apple\n\npear\nplum", 2), ("\napple\npear\nplum", 1)]
)
def test_a_blank_line_among_the_names_is_no_guess(tmp_path, names, line):
    for given in (None, ["plum", "pear", "apple"]):
        with pytest.raises(ValueError, match=rf"obj\.names: line {line} is blank.*class_names"):
            fruit(tmp_path, names, class_names=given)
    assert fruit(tmp_path, names, class_names=["apple", "unused", "pear", "plum"]) == "pear"
    write(tmp_path, {"data.yaml": "names: [a, b, c]"})
    assert fruit(tmp_path, names) == "c"


@pytest.mark.parametrize("names", ["apple\npear\nplum\n\n \n", "apple\r\r\npear\r\r\nplum\r\r\n"])
def test_blank_lines_that_take_no_id(tmp_path, names):
    assert fruit(tmp_path, names) == "plum"


def test_an_image_without_boxes_needs_no_size(tmp_path):
    data = read_annotations(write(tmp_path, {**ROBOFLOW, "valid/images/z.png": b"junk"}))
    check(data)
    assert data.image_sizes.tolist() == [[8, 16], [0, 0]]


def test_a_missing_split_is_reported(tmp_path):
    write(tmp_path, {**ROBOFLOW, "data.yaml": ROBOFLOW["data.yaml"] + "test: ../test/images"})
    with pytest.warns(UserWarning, match="splits were not found.*test/images"):
        check(read_annotations(tmp_path / "data.yaml"))


LABELS = "train/labels/a.txt"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({LABELS: "\n0 .5 .5 .1"}, r"a\.txt: line 2: .*not 4 fields"),
        ({LABELS: "0 .5 .5 .1 .1 .97"}, "line 1: the sixth field .* no track id.*yolo_rows"),
        ({LABELS: "0 0,5 0,5 0,1 0,1"}, "line 1: a row must be numbers"),
        ({LABELS: "0 120 80 30 30"}, "line 1: coordinates must be fractions"),
        ({LABELS: "2 .5 .5 .1 .1"}, "line 1: the class id must be a whole number from 0 to 1"),
        ({LABELS: "-1 .5 .5 .1 .1"}, "line 1: the class id"),
        ({LABELS: ROWS.encode("utf-16")}, r"a\.txt: not UTF-8"),
        ({"train/images/a.txt": ROWS}, "both label one image"),
        ({"train/images/a.png": b"junk"}, r"a\.txt: no readable image gives its size"),
        ({"data.yaml": "train: [a\nb: c"}, r"data\.yaml: not valid YAML.*line 2"),
        ({"data.yaml": "train: gone"}, "no labels were found.*gone"),
        ({"data.yaml": "train: {a: b}"}, "`train` must be a path"),
        ({"data.yaml": "train: train\nnames: {1: a}"}, "`names` must be"),
        ({"data.yaml": "train: list.txt", "list.txt": "gone/a.png"}, r"list\.txt: line 1: neither"),
        ({"data.yaml": "[" * 3000}, "nested too deeply"),
    ],
)
def test_errors_name_the_file_and_the_line(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        read_annotations(write(tmp_path, ROBOFLOW | changes) / "data.yaml")


def test_telling_the_format(tmp_path):
    with pytest.raises(ValueError, match="holds no COCO, Pascal VOC or YOLO"):
        read_annotations(tmp_path)
    write(tmp_path, {"README.txt": "hello", "a.png": PICTURE})
    assert len(read_annotations(save(tmp_path, coco(), "export")).boxes) == 3
    assert len(read_annotations(save(tmp_path, coco()).parent).boxes) == 3
    with pytest.raises(ValueError, match=r"holds 2 JSON files; name one \(instances\.json, more"):
        read_annotations(save(tmp_path, coco(), "more.json").parent)
    with pytest.raises(ValueError, match="not COCO JSON, Pascal VOC XML or YOLO"):
        read_annotations(tmp_path / "a.png")
    with pytest.raises(ValueError, match="both VOC and YOLO files; pass format"):
        read_annotations(write(tmp_path, {"a.txt": ROWS, "b.xml": "<annotation/>"}))
    assert len(read_annotations(tmp_path, format="yolo").boxes) == 2


def test_image_names_lead_to_the_images(tmp_path):
    data = read_annotations(write(tmp_path, ROBOFLOW))
    assert data.image_names == ("train/images/a.png", "valid/images/z.png")


def label_studio(tmp_path, ids, rows, listed="plum\napple\npear\n", **options):
    names = zip(ids, ["plum", "apple", "pear"], strict=True)
    files = {
        "classes.txt": listed,
        "notes.json": json.dumps({"categories": [{"id": i, "name": name} for i, name in names]}),
        "labels/a.txt": "".join(f"{row} .5 .5 .2 .2\n" for row in rows),
        "images/a.png": PICTURE,
    }
    data = read_annotations(write(tmp_path, files), **options)
    return [data.class_names[label - 1] for label in data.labels]


@pytest.mark.parametrize(
    ("ids", "rows"), [([2, 0, 1], [0, 2]), (["3", "1", "2"], [1, 3]), ([70, 5, 9], [5, 70])]
)
def test_label_studio_keeps_its_ids_in_the_notes(tmp_path, ids, rows):
    assert label_studio(tmp_path, ids, rows) == ["apple", "plum"]
    assert label_studio(tmp_path, ids, rows, class_names=["pear", "plum", "apple"]) == [
        "apple",
        "plum",
    ]
    assert label_studio(tmp_path, ids, rows, class_names=["a", "b", "c"]) == ["a", "c"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels/classes.txt", "plum\napple\npear"),
        ("data.yaml", "train: images\nnames: [plum, apple, pear]"),
        (
            "notes.json",
            json.dumps(
                {
                    "categories": [
                        {"id": i, "name": name} for i, name in enumerate(["apple", "pear", "plum"])
                    ]
                }
            ),
        ),
        ("notes.json", ""),
    ],
)
def test_a_list_that_contradicts_label_studios_notes(tmp_path, name, text):
    label_studio(tmp_path, [2, 0, 1], [0])
    write(tmp_path, {name: text})
    for path in {tmp_path, tmp_path / name if name == "data.yaml" else tmp_path}:
        with pytest.raises(ValueError, match=r"notes\.json"):
            read_annotations(path)


@pytest.mark.parametrize(
    ("split", "message"),
    [("/old/train/images", "no labels were found"), ("list.txt", "only one of them")],
)
def test_a_stale_path_never_finds_other_data(tmp_path, split, message):
    files = {"images/a.png": PICTURE, "labels/a.txt": "0 .5 .5 .2 .2"}
    files |= {"list.txt": "/old/one/images/a.png\n/old/two/images/a.png"}
    with pytest.raises(ValueError, match=message):
        read_annotations(write(tmp_path, files | {"data.yaml": f"train: {split}"}) / "data.yaml")


def test_label_studios_two_lists(tmp_path):
    assert label_studio(tmp_path, [0, 1, 2], [0], "prune\napple\npear") == ["prune"]
    with pytest.raises(ValueError, match=r"classes\.txt and notes\.json list different classes"):
        label_studio(tmp_path, [2, 0, 1], [0], "prune\napple\npear")
    with pytest.raises(ValueError, match=r"notes\.json: it must be JSON.*id of their own"):
        label_studio(tmp_path, [1, 1, 0], [0])
    with pytest.raises(ValueError, match="line 1: the class id must be a whole number from 1 to 3"):
        label_studio(tmp_path, [1, 2, 3], [0])


@pytest.mark.parametrize("labels", ["labels/b.TXT", "labels/B.txt", "LABELS/b.txt"])
@pytest.mark.parametrize("split", ["list.txt", "images", "[Images/a.png, images/B.PNG]"])
def test_names_in_any_letter_case(tmp_path, labels, split):
    row = "0 .5 .5 .5 .5"
    files = {"images/a.png": PICTURE, "images/b.png": PICTURE, "labels/a.txt": row, labels: row}
    files |= {"list.txt": "images/a.png\nIMAGES/b.PNG", "data.yaml": f"train: {split}"}
    data = read_annotations(write(tmp_path, files) / "data.yaml")
    assert data.boxes.tolist() == [[4, 2, 12, 6]] * 2
    assert data.counts.tolist() == [1, 1]


def test_class_lists_in_any_letter_case(tmp_path):
    for i, (name, text) in enumerate([("CLASSES.TXT", CVAT["obj.names"]), ("Data.YAML", NAMES)]):
        files = {name: text, "a.txt": ROWS, "a.png": PICTURE, "z.png": PICTURE}
        check(read_annotations(write(tmp_path / str(i), files)))


@pytest.mark.parametrize("old", ["C:\\Users\\someone\\set", "/gone/set", "\\\\server\\share\\set"])
@pytest.mark.parametrize("split", ["{}\\images\\train", "list.txt"])
def test_absolute_paths_of_a_set_that_has_moved(tmp_path, old, split):
    files = {
        "data.yaml": f"train: {split.format(old)}\n{NAMES}",
        "list.txt": f"{old}/images/train/a.b.png\n{old}/images/train/z.JPG",
    }
    check(read_annotations(write(tmp_path, ULTRALYTICS | files) / "data.yaml"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("DOTA", "50 10 90 50 70 70 30 30 ship 0\n"),
        (
            "DOTA",
            "imagesource:GoogleEarth\r\ngsd:0.1\r\n50 10 90 50 70 70 30 30 small-vehicle 1\r\n",
        ),
        ("KITTI", "Car 0.00 0 -1.58 587.0 173.3 614.1 200.1 1.65 1.67 3.64 -0.65 1.71 46.7 -1.59"),
    ],
)
@pytest.mark.parametrize("folder", ["labelTxt", "labels"])
def test_other_text_formats_are_named(tmp_path, name, text, folder):
    write(tmp_path, {f"{folder}/a.txt": text, "images/a.png": PICTURE, "data.yaml": "val: images"})
    for path in tmp_path, tmp_path / "data.yaml", tmp_path / folder, tmp_path / folder / "a.txt":
        with pytest.raises(ValueError, match=rf"a\.txt: these are {name}'s rows.*convert"):
            read_annotations(path)


def test_more_files_than_are_read_at_once(tmp_path):
    files = {
        f"{i:04}.txt": f"0 .5 .5 .5 .5\n{i % 3} .5 .5 .25 .25"[: 13 + i % 2 * 99]
        for i in range(1500)
    }
    data = read_annotations(write(tmp_path, files), image_size=8)
    assert data.counts.tolist() == [1, 2] * 750
    assert (data[1499].labels.tolist(), data[1499].boxes[1].tolist()) == ([1, 3], [3, 3, 5, 5])
    with pytest.raises(ValueError, match=r"1300\.txt: line 3: a row must be numbers.*wide"):
        read_annotations(write(tmp_path, {"1300.txt": "\r\r0 .5 .5 wide .5"}), image_size=8)
