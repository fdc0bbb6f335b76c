import math

import numpy as np
import pytest

from fastprior import read_annotations

from .samples import picture, write

SIZE = "<size><width>640</width><height>480</height><depth>3</depth></size>"


def box(*corners):
    tags = "xmin", "ymin", "xmax", "ymax"
    inside = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, corners, strict=False))
    return f"<bndbox>{inside}</bndbox>"


def thing(name, inside):
    return f"<object><name>{name}</name>{inside}</object>\n"


def voc(*things, size=SIZE):
    head = "<annotation verified='yes'>\n<filename>photo.png</filename>"
    return f"{head}{size}\n{''.join(things)}</annotation>"


CLEAN = voc(
    thing("zebra", "<difficult>1</difficult>" + box(1, 2, 30, 40)),
    thing("\u00e9lan", box(5.5, 6, 7, 8)),
)


def read(folder, content, **options):
    return read_annotations(write(folder, {"a.xml": content}) / "a.xml", **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff\r\n\r\n<?xml version='1.0'?>" + CLEAN.replace("\n", "\r\n\r\n"),
        ("<?xml version='1.0' encoding='ISO-8859-1'?>" + CLEAN).encode("latin-1"),
        CLEAN.encode("utf-16"),
        "<!DOCTYPE annotation><!-- a -->"
        + CLEAN.replace("xmin", "XMin").replace("annotation", "Annotation"),
        CLEAN.replace(">30<", ">\n 3e1 <")
        .replace("zebra", " <![CDATA[zebra]]> ")
        .replace(">640<", ">640.0<"),
    ],
    ids=range(6),
)
def test_as_people_save_it(tmp_path, content):
    data = read(tmp_path, content)
    assert data.boxes.tolist() == [[0, 1, 30, 40], [4.5, 5, 7, 8]]
    assert (data.labels.tolist(), data.class_names) == ([1, 2], ("zebra", "\u00e9lan"))
    assert (data.image_ids.tolist(), data.image_names) == (["a"], ("photo.png",))
    assert (data.image_sizes.tolist(), data.skipped) == ([[480, 640]], {})


def test_a_part_is_not_the_object_and_corners_go_by_name(tmp_path):
    own = "<bndbox><xmax>90</xmax><xmin>10</xmin><ymax>200</ymax><ymin>15.7</ymin></bndbox>"
    data = read(
        tmp_path, voc(thing("person", f"<part><name>head</name>{box(20, 20, 40, 40)}</part>{own}"))
    )
    assert (data.boxes.tolist(), data.class_names) == ([[9, 14.7, 90, 200]], ("person",))


def test_objects_inside_a_wrapper_are_found(tmp_path):
    assert (
        len(read(tmp_path, voc("<objects>", thing("a", box(1, 2, 3, 4)), "</objects>")).boxes) == 1
    )


def test_validity_is_judged_before_the_shift(tmp_path):
    polygon = (
        "<polygon><x1>3</x1><y1>9</y1><x2>8</x2><y2>4</y2><pt><x>5</x><y>12</y></pt></polygon>"
    )
    insides = box(5, 5, 5, 5), box(5, 5, 4.5, 9), box(1, 1, "nan", 9), "", polygon
    data = read(tmp_path, voc(*(thing("a", inside) for inside in insides)))
    assert data.boxes.tolist() == [[2, 3, 8, 12]]
    assert data.skipped == {"no_area": 2, "not_finite": 1, "no_box": 1}


def test_a_cvat_export(tmp_path):
    files = {
        "Annotations/b.XML": CLEAN,
        "Annotations/sub/a.xml": voc(size=SIZE.replace("640", "0")),
        "Annotations/JPEGImages/photo.png": picture(7, 9),
        "ImageSets/Main/default.txt": "b\nsub/a\n",
        "labelmap.txt": "# label:color_rgb:parts:actions\n",
        "__MACOSX/b.xml": "\0",
        "Annotations/._b.xml": "\0",
    }
    data = read_annotations(write(tmp_path, files), class_names=["\u00e9lan", "cat", "zebra"])
    assert (data.image_ids.tolist(), data.counts.tolist()) == (
        ["Annotations/b", "Annotations/sub/a"],
        [2, 0],
    )
    assert (data.labels.tolist(), data.image_sizes[1].tolist()) == ([3, 1], [7, 9])


def test_image_size_stands_in(tmp_path):
    assert read(tmp_path, voc(size=""), image_size=(3, 4)).image_sizes.tolist() == [[3, 4]]


def test_a_file_without_objects_needs_no_size(tmp_path):
    data = read_annotations(write(tmp_path, {"a.xml": voc(ZERO), "b.xml": voc(size="")}))
    assert (data.counts.tolist(), data.image_sizes.tolist()) == ([1, 0], [[480, 640], [0, 0]])


ZERO = thing("a", box(0, 0, 4, 4))


def test_a_file_that_counts_from_0(tmp_path):
    content = voc(ZERO, thing("a", box(5, 6, 9, 9)))
    assert read(tmp_path, content).boxes.tolist() == [[0, 0, 4, 4], [5, 6, 9, 9]]
    assert read(tmp_path, voc(thing("a", box(3, 0.5, 4, 4)))).boxes.tolist() == [[3, 0.5, 4, 4]]


def test_a_stray_file_that_counts_from_0(tmp_path):
    at_one = voc(thing("a", box(5, 1, 9, 9)))
    write(tmp_path, {"a.xml": at_one, "b.xml": voc(ZERO), "c.xml": at_one})
    with pytest.warns(UserWarning, match=r"\(1, such as b\.xml\).*from 0.*voc_origin"):
        assert read_annotations(tmp_path).boxes[:, 0].tolist() == [4, 0, 4]


def test_a_set_has_the_origin_that_its_border_boxes_show(tmp_path):
    write(tmp_path, {"a.xml": voc(thing("a", box(5, 6, 9, 9))), "b.xml": voc(ZERO)})
    assert read_annotations(tmp_path).boxes[:, 0].tolist() == [5, 0]
    assert read_annotations(tmp_path, voc_origin=0).boxes[:, 0].tolist() == [5, 0]
    assert read_annotations(tmp_path, voc_origin=1).boxes[:, 0].tolist() == [4, -1]
    with pytest.raises(ValueError, match="voc_origin must be 0 or 1"):
        read_annotations(tmp_path, voc_origin=2)


def rotated(angle):
    return f"<robndbox><cx>100</cx><cy>80</cy><w>60</w><h>20</h><angle>{angle}</angle></robndbox>"


def cvat(degrees):
    attribute = f"<attribute><name>rotation</name><value>{degrees}</value></attribute>"
    return f"{box(71, 71, 130, 90)}<attributes>{attribute}</attributes>"


@pytest.mark.parametrize(
    ("inside", "expected"),
    [
        (rotated(math.pi / 2), [90, 50, 110, 110]),
        (rotated(0), [70, 70, 130, 90]),
        (rotated(-math.atan2(3, 4)), [70, 54, 130, 106]),
        (cvat(270.0), [90, 50, 110, 110]),
        (cvat("left"), [70, 70, 130, 90]),
        ("<rotated_bndbox><x1>3</x1><y1>9</y1><x2>8</x2><y2>4</y2></rotated_bndbox>", [2, 3, 8, 9]),
    ],
    ids=range(6),
)
def test_a_rotated_box_becomes_its_bounding_box(tmp_path, inside, expected):
    assert read(tmp_path, voc(thing("a", inside))).boxes.tolist() == [expected]


ENTITIES = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(12))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (voc(thing("a", box(1, 2, "3,5", 4))), "line 3: <xmax> must be a number; got '3,5'"),
        ("\n\n" + voc(thing("a", box(1, 2, 3))), "line 5: <bndbox> has 0 <ymax>"),
        (voc(thing("a", box(1, 2, 3, 4) * 2)), "line 3: the object has 2 <bndbox>"),
        (voc(thing("", box(1, 2, 3, 4))), "line 3: the object has no <name>"),
        (voc(thing("dog", box(1, 2, 3, 4))), "line 3: class 'dog' is not in class_names"),
        (voc(thing("a", box(1, 2, 3, 4)), size=""), "it gives no image size"),
        (voc(size=SIZE.replace("640", "-1")), "line 2: <size> must be whole, positive"),
        (voc(thing("a", rotated(90))), "line 3: <angle> must be in radians"),
        (CLEAN[:-5], "line 5: not valid XML"),
        ("", "line 1: not valid XML"),
        ("<?xml version='1.0' encoding='klingon'?><annotation/>", "unknown encoding"),
        ("<annotations><image/></annotations>", "not Pascal VOC.*CVAT"),
        (
            f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><annotation>&e12;</annotation>',
            "line 1: XML entities",
        ),
        ("<a>" * 1_000_000, "line 1: elements are nested more than 32 deep"),
    ],
    ids=range(14),
)
def test_errors_name_the_file_and_the_line(tmp_path, content, message):
    with pytest.raises(ValueError, match=r"a\.xml: " + message):
        read(tmp_path, content, class_names=["a", "zebra", "\u00e9lan"])


def test_the_lists_of_a_voc_release_are_no_yolo_labels(tmp_path):
    files = {"Annotations/a.xml": CLEAN, "ImageSets/Action/jumping_val.txt": "2011_003279  1 -1\n"}
    assert read_annotations(write(tmp_path, files)).counts.tolist() == [2]


def test_fractions_of_the_image_are_refused(tmp_path):
    with pytest.raises(ValueError, match="fractions of the image"):
        read(tmp_path, voc(thing("zebra", box(0.25, 0.5, 0.375, 0.75))))


@pytest.mark.parametrize("encoding", ["gb2312", "GBK", "Shift_JIS", "big5", "euc-kr"])
def test_encodings_of_several_bytes(tmp_path, encoding):
    text = f"<?xml version='1.0' encoding='{encoding}'?>" + voc(thing("\u4eba", box(1, 2, 3, 4)))
    assert read(tmp_path, text.encode(encoding)).class_names == ("\u4eba",)
    with pytest.raises(ValueError, match=r"a\.xml: line 3: not valid XML: not utf-8 text"):
        read(tmp_path, text.partition("?>")[2].encode(encoding))


def test_plain_and_other_files_in_one_folder(tmp_path):
    """More than are read at once, so that both ways of reading meet."""
    files = {f"{i:03}.xml": voc(thing("a", box(i + 2, 2, 200, 4))) for i in range(150)}
    files["070.xml"] = voc(thing("b", rotated(0)), thing("a", ""))
    data = read_annotations(write(tmp_path, files))
    assert data.boxes[:, 0].tolist() == [*range(1, 71), 70, *range(72, 151)]
    assert (np.flatnonzero(data.labels == 2).tolist(), data.skipped) == ([70], {"no_box": 1})
