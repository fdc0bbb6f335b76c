"""Tables of each library and file format, written here."""

import json
import sys
from dataclasses import replace

import datasets
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from PIL import Image

from fastprior import Annotations, load_targets, read_annotations
from fastprior.io.synthetic import synthetic_annotations

from ..cli.test_encode import command
from .samples import coco, picture, save, write
from .test_annotations import assert_equal

XYWH = [[[10, 20, 30, 40], [100, 50, 60, 30]], [], [[300, 200, 20, 10]]]
CLASSES = [["zebra", "ant"], [], ["zebra"]]
SIZES = {"width": [200, 50, 640], "height": [100, 50, 480]}
CSV = """filename,width,height,class,xmin,ymin,xmax,ymax
a.jpg,200,100,zebra,10,20,40,60
b.jpg,50,50,,,,,
c.jpg,640,480,zebra,300,200,320.5,210
a.jpg,200,100,ant,100,50,160,80
"""


def check(data, last=320):
    assert data.boxes.tolist() == [[10, 20, 40, 60], [100, 50, 160, 80], [300, 200, last, 210]]
    assert [data.class_names[label - 1] for label in data.labels] == ["zebra", "ant", "zebra"]
    assert (data.counts.tolist(), data.skipped) == ([2, 0, 1], {})
    assert data.image_sizes.tolist() == [[100, 200], [50, 50], [480, 640]]


def by_image(form="struct of lists", boxes=XYWH, classes=CLASSES):
    pairs = list(zip(boxes, classes, strict=True))
    objects = {
        "struct of lists": {"objects": [{"bbox": b, "category": c} for b, c in pairs]},
        "list of structs": {
            "objects": [
                [{"bbox": box, "category": name} for box, name in zip(*pair, strict=False)]
                for pair in pairs
            ]
        },
        "two lists": {"boxes": boxes, "labels": classes},
    }[form]
    return pa.table({"image_id": [9, 0, 4], **SIZES, **objects})


def in_file(writer, name):
    def stored(table, folder):
        writer(table, folder / name)
        return folder / name

    return stored


def as_stream(table, path):
    with pa.ipc.new_stream(str(path), table.schema) as stream:
        stream.write(table)


def as_parts(table, path):
    path.mkdir()
    for i in range(len(table)):
        pq.write_table(table[i : i + 1], path / f"part-{i}.parquet")


SOURCES = {
    "pyarrow": lambda table, _: table,
    "sliced chunks": lambda t, _: pa.concat_tables([t, t[:1], t[1:], t])[3:6],
    "reader": lambda table, _: table.to_reader(max_chunksize=1),
    "polars": lambda table, _: pl.from_arrow(table),
    "pandas": lambda table, _: table.to_pandas(),
    "duckdb": lambda table, _: duckdb.from_arrow(table),
    "datasets": lambda t, _: datasets.Dataset(t.take([2, 0, 1])).select([1, 2, 0]),
    "parquet": in_file(lambda t, path: pq.write_table(t, path, row_group_size=2), "a.PARQUET"),
    "polars' parquet": in_file(lambda t, path: pl.from_arrow(t).write_parquet(path), "no suffix"),
    "parts": in_file(as_parts, "a.parquet"),
    "feather": in_file(pyarrow.feather.write_feather, "a.feather"),
    "stream": in_file(as_stream, "a.arrow"),
}


def read(source, **options):
    is_path = hasattr(source, "exists")
    return (read_annotations if is_path else Annotations.from_table)(source, **options)


@pytest.mark.parametrize("form", ["struct of lists", "list of structs", "two lists"])
@pytest.mark.parametrize("source", SOURCES)
def test_a_row_for_each_image(tmp_path, source, form):
    data = read(SOURCES[source](by_image(form), tmp_path), box_format="xywh")
    check(data)
    assert (data.image_ids.tolist(), data.class_names) == ([9, 0, 4], ("ant", "zebra"))


@pytest.mark.parametrize("source", sorted(SOURCES.keys() - {"sliced chunks", "datasets"}))
def test_a_row_for_each_box(tmp_path, source):
    frame = pd.read_csv(write(tmp_path, {"a.csv": CSV}) / "a.csv", dtype={"class": "category"})
    data = read(SOURCES[source](pa.Table.from_pandas(frame), tmp_path))
    check(data, 320.5)
    assert data.image_names == tuple(data.image_ids) == ("a.jpg", "b.jpg", "c.jpg")


@pytest.mark.parametrize(
    "boxes",
    [
        pa.large_list(pa.list_(pa.float32(), 4)),
        pa.list_(pa.large_list(pa.int16())),
        pa.list_(pa.list_(pa.float16())),
        pa.list_view(pa.list_(pa.float64())),
    ],
    ids=str,
)
def test_kinds_of_list_and_a_null_for_no_objects(boxes):
    classes = pa.array([["zebra", "ant"], None, ["zebra"]], pa.list_(pa.dictionary("i1", "str")))
    plain = pa.array([XYWH[0], None, XYWH[2]])
    column = pa.array(plain.to_pylist(), boxes) if "half" not in str(boxes) else plain.cast(boxes)
    check(read(pa.table({**SIZES, "bbox": column, "category": classes}), box_format="xywh"))


def test_hugging_faces_class_labels_and_pictures(tmp_path):
    features = datasets.Features(
        image=datasets.Image(),
        width=datasets.Value("int32"),
        height=datasets.Value("int32"),
        label=datasets.Value("string"),
        objects={
            "bbox": datasets.List(datasets.List(datasets.Value("float32"), length=4)),
            "category": datasets.List(datasets.ClassLabel(names=["zebra", "cat", "ant"])),
        },
    )
    objects = by_image(classes=[[0, 2], [], [0]])["objects"].to_pylist()
    rows = {"image": [picture(2, 2)] * 3, **SIZES, "label": ["day"] * 3, "objects": objects}
    dataset = datasets.Dataset.from_dict(rows, features)
    dataset.to_parquet(tmp_path / "a.parquet")
    for source in dataset, dataset.with_format("numpy"), tmp_path / "a.parquet":
        check(data := read(source, box_format="xywh"))
        assert data.labels.tolist() == [1, 3, 1]
    check(data := read(dataset, box_format="xywh", class_names=["ant", "zebra"]))
    assert data.labels.tolist() == [2, 1, 2]
    with pytest.raises(TypeError, match="one split"):
        read(datasets.DatasetDict(train=dataset), box_format="xywh")


def test_columns_that_are_not_needed_are_not_touched(tmp_path):
    frame = by_image().to_pandas().assign(image=[Image.new("L", (2, 2))] * 3, junk=[1, "a", {}])
    check(read(frame, box_format="xywh"))
    path = tmp_path / "a.parquet"
    pq.write_table(
        by_image().append_column("image", [[{"bytes": bytes(99), "path": ""}] * 3]), path
    )
    metadata, content = pq.read_metadata(path).row_group(0), bytearray(path.read_bytes())
    start = metadata.column(metadata.num_columns - 2).dictionary_page_offset
    content[start : start + 20] = b"\xff" * 20
    path.write_bytes(content)
    check(read(path, box_format="xywh"))


def test_other_names_for_the_columns():
    table = by_image("two lists").rename_columns(["key", "W", "H", "rects", "species"])
    names = {"image_id": "key", "width": "W", "height": "H", "bbox": "rects", "class": "species"}
    check(data := read(table, box_format="xywh", columns=names))
    assert data.image_ids.tolist() == [9, 0, 4]
    with pytest.raises(ValueError, match=r"names 'nope' for bbox, but the table has .*rects"):
        read(table, columns=names | {"bbox": "nope"})


def text_table(folder, text, **options):
    return read_annotations(write(folder, {"a.csv": text}) / "a.csv", **options)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace("320.5", "320,5"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , ").replace(" ,  ,  ,  ,  , ", ",,,,,"),
        lambda text: "Boxes, May\nsep=,\n\n" + text.replace("\nc.jpg", "\n\n,,,,,,,\nc.jpg") + "\n",
        lambda text: text.replace("filename", "File Name").replace("xmin", '"X_MIN"'),
        lambda text: text.replace("200,100", "2e2,100.0").replace("ant", '"ant"').rstrip(),
        lambda text: "".join(f"{i or ''},{line}\n" for i, line in enumerate(text.split())),
    ],
    ids=range(8),
)
def test_csv_as_people_save_it(tmp_path, change):
    check(data := text_table(tmp_path, change(CSV)), 320.5)
    assert data.image_names == ("a.jpg", "b.jpg", "c.jpg")


OPEN_IMAGES = """ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf
000012,xclick,/m/b,1,0.25,0.5,0.125,0.75,0
1e10,xclick,/m/a,1,0,1,0,1,1
1e10,xclick,/m/b,1,0,1,0,0.5,-1
"""


def test_open_images(tmp_path):
    data = text_table(tmp_path, OPEN_IMAGES, image_size=(8, 16))
    assert data.boxes.tolist() == [[4, 1, 8, 6], [0, 0, 16, 4]]
    assert (data.image_ids.tolist(), data.skipped) == (["000012", "1e10"], {"crowd": 1})
    assert text_table(tmp_path, OPEN_IMAGES, image_size=9, crowd="keep").counts.tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"line 2 has boxes but no width.*image_size"):
        text_table(tmp_path, OPEN_IMAGES)


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("x_center,y_center,width,height", "25,40,30,40", {}),
        ("left,top,w,h", "10,20,30,40", {}),
        ("x,y,w,h", "10,20,30,40", {"box_format": "xywh"}),
        ("bbox", '"[10.0, 20, 30, 40]"', {"box_format": "xywh"}),
        ("x1,y1,x2,y2", ".1,.2,.4,.6", {"units": "fractions"}),
    ],
)
def test_the_columns_of_a_box(tmp_path, header, row, options):
    data = text_table(tmp_path, f"image_id,label,{header}\n7,2,{row}", image_size=100, **options)
    assert (data.boxes.tolist(), data.image_sizes.tolist()) == ([[10, 20, 40, 60]], [[100, 100]])
    assert (data.image_ids.tolist(), data.labels.tolist()) == ([7], [3])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("xmax", "size", "no columns make a box.*has filename, width, height, class, xmin"),
        ("class", "kind", "no column has the classes"),
        ("filename", "photo", "which image a box is in"),
        ("320.5", "wide", "line 4: xmax must be a number.*'wide'"),
        ("c.jpg,640", "  \n\nc.jpg,x", "line 6: width must be a number"),
        ("320.5", "", r"line 4: xmax is empty"),
        ("ant", "", r"line 5: class is empty"),
        ("c.jpg", "", r"line 4: filename is empty"),
        ("200,100,ant", "201,100,ant", "line 5: width differs"),
        ("640", "640.5", "line 4: width must be whole"),
        (",160,80\n", "", "cut short.*Row #5: Expected 8 columns"),
        ("ymax", "ymax,YMax", "two columns could be ymax"),
        ("filename", "filename,x3", "column x3 suggests rotated boxes"),
        (CSV, "", "no columns make a box"),
    ],
)
def test_a_bad_csv_file_is_named(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=r"a\.csv: .*" + message):
        text_table(tmp_path, CSV.replace(old, new))


def test_a_comma_that_may_be_for_thousands_is_no_guess(tmp_path):
    with pytest.raises(ValueError, match=r"line 4: xmax must be a number such as 1234.5"):
        text_table(tmp_path, CSV.replace(",", ";").replace("320.5", "1,320"))
    with pytest.raises(ValueError, match="not UTF-8"):
        text_table(tmp_path, CSV.encode("utf-16"))


@pytest.mark.parametrize(
    ("boxes", "options", "message"),
    [
        (XYWH, {}, "objects.bbox may be in any format; pass box_format"),
        (XYWH, {"box_format": "xyxy"}, "look like box_format='xywh', units='pixels'"),
        (XYWH, {"box_format": "xywh", "units": "fractions"}, "look like .*units='pixels'"),
        ([*XYWH[:2], [[1, 2, 3]]], {"box_format": "xywh"}, "row 2: objects.bbox must have 4"),
        ([*XYWH[:2], [[1, 2, None, 4]]], {"box_format": "xywh"}, "row 2: objects.bbox is empty"),
        ([*XYWH[:2], [None]], {"box_format": "xywh"}, "row 2: objects.bbox is empty"),
        ([*XYWH[:2], []], {"box_format": "xywh"}, "row 2: .* differ in length"),
    ],
)
def test_a_bad_table_is_named(boxes, options, message):
    with pytest.raises(ValueError, match=message):
        read(by_image(boxes=boxes), **options)


@pytest.mark.parametrize("images", [slice(None), slice(0), [1]])
def test_nothing_is_lost_through_arrow(tmp_path, images):
    document = coco()
    document["categories"].append({"id": 40, "name": "ant"})
    for data in read_annotations(save(tmp_path, document)), synthetic_annotations(40):
        data = data if images == slice(None) else data[images]
        pq.write_table(data.to_arrow(), tmp_path / "a.parquet")
        assert_equal(read(data.to_arrow()), data)
        assert_equal(read(tmp_path / "a.parquet"), data)


def test_without_pyarrow_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    for call in synthetic_annotations(1).to_arrow, lambda: text_table(tmp_path, CSV):
        with pytest.raises(ImportError, match=r"'\.\[arrow\]'"):
            call()


def test_the_commands_read_tables(tmp_path):
    source = save(tmp_path, coco())
    pq.write_table(read_annotations(source).to_arrow(), tmp_path / "same.parquet")
    pq.write_table(by_image().rename_columns({"objects": "things"}), tmp_path / "b.parquet")
    assert command("encode", source, "same.parquet", "-o", "out", cwd=tmp_path).stderr == ""
    ours, theirs = (load_targets(tmp_path / "out" / name) for name in ("same.npz", "instances.npz"))
    np.testing.assert_equal(vars(ours.sparse), vars(theirs.sparse))
    args = "b.parquet", "--box-format", "xywh", "--columns", "objects=things", "--json"
    assert json.loads(command("coverage", *args, cwd=tmp_path).stdout)["boxes"] == 3
    failed = command("fit", *args, "--units", "fractions", cwd=tmp_path)
    assert (failed.returncode, "units='pixels'" in failed.stderr) == (1, True)
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "b.parquet").read_bytes()[:-9])
    failed = command("encode", "cut.parquet", "-o", "cut.npz", cwd=tmp_path)
    assert (failed.stderr.count("\n"), "cut short" in failed.stderr) == (1, True)
    assert not list(tmp_path.glob("*cut.npz*"))


ROWS = "image_id,file_name,class,xmin,ymin,xmax,ymax,note\n0,a,b,1,2,3,4,{}\n0,{},b,1,2,3,5,\n"


def test_rows_that_would_run_together(tmp_path):
    assert len(text_table(tmp_path, ROWS.format('5" wide', "a"), image_size=9).boxes) == 2
    assert len(text_table(tmp_path, ROWS.format('"two\nlines"', "a"), image_size=9).boxes) == 2
    with pytest.raises(ValueError, match=r"quotation mark .* is never closed"):
        text_table(tmp_path, ROWS.format('"big', "a"), image_size=9)
    with pytest.raises(ValueError, match=r"line 3: file_name differs .* the same image_id"):
        text_table(tmp_path, ROWS.format("", "other"), image_size=9)


def test_a_single_class_and_rows_that_say_there_is_none(tmp_path):
    text = "image,xmin,ymin,xmax,ymax\na,1,2,3,4\nb,,,,"
    data = text_table(tmp_path, text, image_size=9, class_names=["wheat"])
    assert (data.labels.tolist(), data.counts.tolist(), data.skipped) == ([1], [1, 0], {})
    data = text_table(tmp_path, CSV.replace("50,50,", "50,50,No finding"))
    assert (data.class_names, data.skipped) == (("ant", "zebra"), {"no_box": 1})


def test_a_mapped_column_is_taken_for_nothing_else(tmp_path):
    text, names = "name,W,H,label,x,y,width,height\na,9,8,b,1,2,3,4", {"width": "W", "height": "H"}
    data = text_table(tmp_path, text, box_format="xywh", columns=names | {"file_name": "name"})
    assert (data.boxes.tolist(), data.image_sizes.tolist()) == ([[1, 2, 4, 6]], [[8, 9]])


def test_pandas_cells_of_arrays_and_paths(tmp_path):
    boxes = pd.Series([np.reshape(own, (-1, 4)) for own in XYWH])
    frame = pd.DataFrame({**SIZES, "boxes": boxes, "labels": CLASSES, "path": [tmp_path] * 3})
    check(read(frame, box_format="xywh"))


def test_parts_that_list_different_classes(tmp_path):
    data = synthetic_annotations(2)
    for name, names in ("a", "vwxyz"), ("b", "zyxwv"):
        (folder := tmp_path / f"all.parquet/split={name}").mkdir(parents=True)
        pq.write_table(replace(data, class_names=names).to_arrow(), folder / "0.parquet")
    with pytest.raises(ValueError, match="list different classes"):
        read(tmp_path / "all.parquet")
