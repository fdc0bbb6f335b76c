"""Boxes outside their image, and duplicates."""

from fastprior import coverage, preset, read_annotations

from ..io.samples import write
from ..io.test_voc import box, thing, voc

NONE = {"boxes": 0, "images": 0, "files": []}


def summary(folder, files, **options):
    data = read_annotations(write(folder, files), image_size=100)
    return coverage(data, preset("ssd300"), **options).summary()


def test_a_size_with_its_sides_swapped(tmp_path):
    size = "<size><width>300</width><height>400</height></size>"
    found = summary(tmp_path, {"a.xml": voc(thing("a", box(321, 11, 400, 90)), size=size)})
    assert found["outside"] == {"boxes": 1, "images": 1, "files": ["photo.png (id a)"]}
    assert found["finding"].endswith("outside its image, in photo.png (id a).")
    assert found["duplicates"] == NONE


def test_each_border_but_not_rounding(tmp_path):
    rows = [
        "0 .5 .5 1.01 1.01",
        "0 .08 .5 .2 .2",
        "0 .5 .08 .2 .2",
        "0 .92 .5 .2 .2",
        "0 .5 1.5 .2 .2",
    ]
    found = summary(tmp_path, {f"{i}.txt": row for i, row in enumerate(rows)})
    assert found["outside"] == {"boxes": 4, "images": 4, "files": ["1", "2", "3", "4"]}
    assert (
        "4 boxes lie partly or wholly outside their image, in 1, 2, 3 and 1 more."
        in found["finding"]
    )


def test_a_row_given_twice(tmp_path):
    row, other = "0 .5 .5 .2 .4\n", "0 .5 .5 .2 .5\n"
    found = summary(tmp_path, {"a.txt": row * 2, "b.txt": row + other}, rule="retinanet")
    assert found["finding"].endswith("1 box is a duplicate of another, in a.")
    found = summary(tmp_path, {"c.txt": row + other + row + row.replace("0", "1")})
    assert found["duplicates"] == {"boxes": 3, "images": 2, "files": ["a", "c"]}
    assert found["outside"] == NONE


def test_an_empty_image_of_unknown_size_is_no_flaw(tmp_path):
    files = {"a.xml": voc(thing("a", box(5, 5, 90, 90))), "b.xml": voc(size="")}
    data = read_annotations(write(tmp_path, files))
    found = coverage(data, preset("ssd300"), resize="letterbox").summary()
    assert (found["images"], found["boxes"], found["outside"]) == (2, 1, NONE)
