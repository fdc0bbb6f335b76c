"""Columns of lists from Arrow, polars and pandas as a batch."""

import numpy as np
import pytest

import fastprior

from .cases import assert_same

pa, pl, pd = (pytest.importorskip(name) for name in ("pyarrow", "polars", "pandas"))
GRID = fastprior.point_grid(32, (8, 16))
BOXES = [[[4, 4, 20, 24], [1, 1, 9, 9]], [], None, [[10, 2, 30, 28]]]
LABELS = [[3, 4], [], None, [5]]
ASSIGNERS = fastprior.Assigner(GRID), fastprior.FCOSAssigner(GRID)


def typed(rows, outer, inner=pa.list_):
    return pa.array(rows, outer(inner(pa.float32()) if rows[0] in BOXES else pa.int64()))


COLUMNS = {
    "arrow": pa.array,
    "a slice": lambda rows: pa.array(rows[::-1] + rows + rows)[4:8],
    "chunks": lambda rows: pa.chunked_array([(whole := pa.array(rows))[:1], whole[:0], whole[1:]]),
    "large": lambda rows: typed(rows, pa.large_list, pa.large_list),
    "fixed boxes": lambda rows: typed(rows + rows, pa.list_, lambda kind: pa.list_(kind, 4))[4:],
    "polars": pl.Series,
    "polars, sliced": lambda rows: pl.concat([pl.Series(rows)] * 2, rechunk=False)[4:],
    "pandas": lambda rows: pd.Series(rows, index=[7, 5, 3, 1]),
    "pandas, from Arrow": lambda rows: pa.array(rows).to_pandas(),
    "pandas on Arrow": lambda rows: pa.array(rows).to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_column_equals_its_lists(kind):
    lists = [[own or [] for own in rows] for rows in (BOXES, LABELS)]
    boxes, labels = COLUMNS[kind](BOXES), COLUMNS[kind](LABELS)
    for assigner in ASSIGNERS:
        for call in assigner, assigner.sparse:
            expected = call(*lists)
            assert {4, 5} <= set(expected.labels.ravel().tolist())
            for given in (boxes, labels), (boxes, lists[1]), (lists[0], labels):
                assert_same(call(*given), expected)
            assert_same(call(boxes, None), call(lists[0], None))


@pytest.mark.parametrize("make", [pa.array, pl.Series])
def test_no_python_runs_for_each_image(make, monkeypatch):
    monkeypatch.setattr("fastprior._inputs.batch.RaggedBatch._lists", None)
    assert len(ASSIGNERS[0].sparse(make(BOXES * 500), make(LABELS * 500))) == 2000


def test_columns_without_boxes_and_columns_of_rows():
    assert ASSIGNERS[0](pa.array([[], None]), pa.array([[], []])).matched.shape == (2, 20)
    assert ASSIGNERS[0](pa.array(BOXES)[:0], pa.array(LABELS)[:0]).matched.shape == (0, 20)
    rows, expected = BOXES[0], ASSIGNERS[0](BOXES[0], LABELS[0], [1, 1])
    for make in pa.array, pl.Series, pd.Series:
        assert_same(ASSIGNERS[0](make(rows), make(LABELS[0]), make([1, 1])), expected)
    two_each = pa.array([rows, rows], pa.list_(pa.list_(pa.int32(), 4), 2))
    assert_same(ASSIGNERS[0](two_each), ASSIGNERS[0](np.array([rows, rows])))


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ((BOXES, [[3], [4], None, [5]]), r"labels of image 0 must have shape \(2,\)"),
        ((BOXES, LABELS[:3]), "labels has 3 images, but boxes has 4"),
        ((BOXES, [[3, 4], [], None, [None]]), "labels of image 3 has a null"),
        (([[], [[1, 1, 9, 9], None]],), "boxes of image 1 has a null"),
        (([[[1, 1, 9, 9]], [[1, 1, 9]]],), "boxes of image 1 has a row of 3 numbers"),
        (([[], [[1, 1, 9, 9], [5, 5, 5, 9]]],), "boxes: image 1, row 1 is"),
        (([[1, 1, 9, 9] * 2],), "a list of boxes for each image, of 4 numbers"),
        ((BOXES, LABELS, [2, 0, 0, 1]), "not with a column"),
    ],
)
def test_bad_columns(batch, message):
    with pytest.raises(ValueError, match=message):
        ASSIGNERS[0](*map(pa.array, batch))


@pytest.mark.parametrize("make", [pl.Series, pd.Series])
def test_a_column_of_plain_numbers_needs_no_pyarrow(make, monkeypatch):
    labels = make(LABELS[0])
    monkeypatch.setattr("fastprior._util.arrow.pyarrow", None)
    assert_same(ASSIGNERS[0](BOXES[0], labels), ASSIGNERS[0](BOXES[0], LABELS[0]))
