"""Tables with a row for each image or for each box, as columns of boxes; and back."""

import contextlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from reprlib import repr as brief
from typing import Any, NoReturn, cast

import numpy as np

from .._core.types import NumPyArray
from .._util.arrow import as_numpy, decoded, first_null, flattened, is_list, plain, pyarrow
from .._util.kinds import ArrowTable
from .columns import Classes, Columns, by_image
from .options import ClassNames, Options, assume_size
from .table_layout import (
    OF_IMAGES,
    Layout,
    layout_of,
    may_be_needed,
    meaning_of,
    readable,
    simplified,
)

_METADATA = b"fastprior"
_SET = ("1", "1.0", "true", "yes")
_UNSET = ("0", "0.0", "-1", "false", "no", "none", "")  # Open Images has -1 for "not known".


def read_frame(frame: Any, options: Options) -> Columns:
    """A table of any library. Columns that are not needed are never converted."""
    arrow, library = pyarrow(), type(frame).__module__.partition(".")[0]
    names = list(getattr(frame, "column_names", None) or getattr(frame, "columns", ()))
    needed = [name for name in names if may_be_needed(str(name), options)]
    try:
        if library == "datasets" and hasattr(frame, "data") and hasattr(frame, "features"):
            table = frame.select_columns(needed).with_format("arrow")[:]
            table = table.replace_schema_metadata(frame.features.arrow_schema.metadata)
        elif library == "pandas" and hasattr(frame, "columns"):
            found = {name: _convertible(frame[name]) for name in needed}
            kept = {name: column for name, column in found.items() if column is not None}
            table = arrow.Table.from_pandas(type(frame)(kept), preserve_index=False)
        elif library == "polars" and hasattr(frame, "__arrow_c_stream__"):
            table = arrow.table(frame.select(needed))
        elif "duckdb" in library and needed:
            table = arrow.table(frame.select(*(f'"{name}"' for name in needed)))
        elif hasattr(frame, "__arrow_c_stream__"):
            table = arrow.table(frame)
        else:
            raise TypeError(
                "table must be a pyarrow, polars, pandas or DuckDB table, or one split of a "
                f"Hugging Face data set; got {type(frame).__name__}"
            )
    except (arrow.ArrowInvalid, arrow.ArrowTypeError) as error:
        raise ValueError(f"a column is not all of one type: {'; '.join(error.args)}") from None
    others = [str(name) for name in names if name not in table.column_names]
    return read_table(table, layout_of(readable(table.schema), options, others), options)


def _convertible(column: Any) -> Any:
    """A pandas column with cells that Arrow takes. None if they are pictures."""
    first = next(iter(column.dropna()), None) if column.dtype == object else None
    if isinstance(first, os.PathLike):
        return column.map(os.fspath, na_action="ignore")
    if simplified(str(column.name)) == "image" and hasattr(first, "size"):
        return None
    if getattr(first, "ndim", 0) == 2:
        return column.map(lambda boxes: boxes.tolist(), na_action="ignore")
    return column


def read_table(
    table: Any,
    layout: Layout,
    options: Options,
    lines: NumPyArray | None = None,
    decimal_comma: bool = False,
) -> Columns:
    """With each row's line of a text file, errors name those instead of the rows."""
    notes = _notes(table.schema)
    box_format, units = meaning_of(layout, options, notes)
    reader = _Reader(table, layout, lines, decimal_comma)
    boxes, classes, rows = reader.objects()
    if reader.is_by_image:
        images, firsts = rows, np.arange(len(table))
    else:
        image_of_row, firsts = reader.images()
        images = image_of_row[rows]
    kept: Any = slice(None)
    skipped = dict(notes.get("skipped", {}))
    if reader.boxless:
        skipped["no_box"] = reader.boxless
    if "iscrowd" in layout.paths and options.crowd != "keep":
        kept = ~reader.crowds()
        skipped["crowd"] = skipped.get("crowd", 0) + int((~kept).sum())
        if options.crowd is None and len(kept) and not kept.any():
            raise ValueError(
                f"every box has {reader.name('iscrowd')} set; pass crowd (--crowd) as 'keep' if "
                "they are ordinary objects, or else as 'skip'"
            )
    order, counts = by_image(images[kept], len(firsts))
    sizes = reader.sizes(firsts, None if reader.is_by_image else image_of_row)
    if (unknown := (sizes[:, 0] == 0) | (sizes[:, 1] == 0)).any():
        size = options.image_size
        if size is None and options.may_assume_size and units == "fractions":
            size = assume_size(int(unknown.sum()), "a table without sizes")
        if size is None and counts[unknown].any():
            raise ValueError(
                f"{reader.place(firsts[unknown & (counts > 0)][0])} has boxes but no width and "
                "height; pass image_size (--source-size), or columns to say which they are"
            )
        sizes[unknown] = size or 0
    own_names = own_class_names(table.schema, layout)
    if options.names_doubt and not own_names and all(map(_is_id, classes.values)):
        raise ValueError(options.names_doubt)
    ids, names = reader.identities(firsts, keeps_type=bool(notes))
    return Columns(
        boxes[kept][order],
        classes._replace(codes=classes.codes[kept][order]),
        counts,
        ids,
        sizes,
        box_format,
        units,
        image_names=names,
        class_names=own_names,
        skipped=skipped,
        box_field=", ".join(map(reader.name, layout.box)),
        class_field=".".join(layout.paths.get("category", ())),
        is_ours=(box_format, units) == (notes.get("box_format"), notes.get("units")),
    )


def _notes(schema: Any) -> dict[str, Any]:
    return dict(json.loads((schema.metadata or {}).get(_METADATA, "{}")))


def _is_id(value: Any) -> bool:
    return not isinstance(value, str) or value.strip().isdecimal()


def own_class_names(schema: Any, layout: Layout) -> ClassNames | None:
    """Those that `to_arrow` wrote, or those of a Hugging Face `ClassLabel`."""
    names, path = _notes(schema).get("class_names"), layout.paths.get("category", ())
    with contextlib.suppress(KeyError, TypeError, ValueError):  # Then it is no such column.
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        for part in (*path, "names"):
            while isinstance(feature, list) or part not in feature:  # A list wraps its items.
                feature = feature[0] if isinstance(feature, list) else feature["feature"]
            feature = feature[part]
        names = feature
    return dict(enumerate(map(str, names))) if names else None


class _Reader:
    """The columns of one table as arrays. An error names the column and the row."""

    def __init__(
        self, table: Any, layout: Layout, lines: NumPyArray | None, decimal_comma: bool
    ) -> None:
        self._table, self._layout = table, layout
        self._lines, self._decimal_comma = lines, decimal_comma
        self.is_by_image = self._column(layout.box[0])[1] is not None
        self.boxless = 0  # rows with a class and no box
        self._present: Any = None  # of a table of boxes: the rows that have one, unless all do

    def name(self, ours: str) -> str:
        return ".".join(self._layout.paths[ours])

    def place(self, row: int) -> str:
        return f"row {row}" if self._lines is None else f"line {self._lines[row]}"

    def _refuse(self, ours: str, row: int, problem: str) -> NoReturn:
        raise ValueError(f"{self.place(row)}: {self.name(ours)} {problem}")

    def _column(self, ours: str) -> tuple[Any, NumPyArray | None]:
        """Its values; and if each row has a list of them, their counts."""
        top, *fields = self._layout.paths[ours]
        column, counts = plain(self._table.column(self._table.column_names.index(top))), None
        while fields or _depth(column.type) > (ours == "bbox"):
            if not is_list(column.type):
                column = plain(column.flatten()[column.type.get_field_index(fields.pop(0))])
            elif counts is None:
                column, counts = flattened(column)
            else:
                raise ValueError(f"{self.name(ours)} has lists within lists")
        return decoded(column), counts

    def objects(self) -> tuple[NumPyArray, Classes, NumPyArray]:
        """Each box, its class and its row."""
        box, has_classes = self._layout.box, "category" in self._layout.paths
        found = {ours: self._column(ours) for ours in (*box, *["category"] * has_classes)}
        counts = found[box[0]][1]
        for ours, (_, own) in found.items():
            if (own is None) != (counts is None):
                raise ValueError(
                    f"of {self.name(box[0])} and {self.name(ours)}, only one has a list of "
                    "objects in each row"
                )
            if own is not None and (own != counts).any():
                row = int((own != counts).argmax())
                self._refuse(ours, row, f"and {self.name(box[0])} differ in length")
        self._rows = np.arange(len(self._table))
        if counts is not None:
            self._rows = np.repeat(self._rows, counts)
        elif all(found[ours][0].null_count for ours in box):
            # A row without a box stands for an image without objects. Some sets give it a class.
            nulls = {ours: as_numpy(column.is_null()) for ours, (column, _) in found.items()}
            is_blank: NumPyArray = np.all([nulls[ours] for ours in box], axis=0)
            if box == ("bbox",):  # One empty cell may as well be a slip.
                is_blank = is_blank & nulls.get("category", is_blank)
            self.boxless = int((is_blank & ~nulls.get("category", is_blank)).sum())
            self._rows = np.flatnonzero(~is_blank)
            self._present = pyarrow().array(self._rows)
        parts = {ours: self._of_objects(ours, column) for ours, (column, _) in found.items()}
        if box == ("bbox",):
            boxes = self._boxes(parts["bbox"])
        else:
            row_of = self._rows.__getitem__
            boxes = np.column_stack([self._numbers(ours, parts[ours], row_of) for ours in box])
        if not has_classes or not len(boxes):
            return boxes, Classes([0][: len(boxes)], np.zeros(len(boxes), np.int32)), self._rows
        encoded = parts["category"].dictionary_encode()
        return boxes, Classes(encoded.dictionary.to_pylist(), as_numpy(encoded.indices)), self._rows

    def _of_objects(self, ours: str, column: Any) -> Any:
        column = column if self._present is None else column.take(self._present)
        if column.null_count:
            self._refuse(ours, self._rows[first_null(column)], "is empty (null)")
        return column

    def _boxes(self, column: Any) -> NumPyArray:
        if not len(column):
            return np.empty((0, 4))
        if "string" in str(column.type) and not is_list(column.type):  # such as "[1, 2, 3, 4]"
            compute = pyarrow("compute")
            text = compute.utf8_trim(column, "[]() \t")
            column = compute.split_pattern_regex(text, r"\s*[,;\s]\s*")
        if not is_list(column.type):
            raise ValueError(f"{self.name('bbox')} must have four numbers for each object")
        values, widths = flattened(column)
        if (wrong := widths != 4).any():
            problem = f"must have 4 numbers; got {widths[wrong.argmax()]}"
            self._refuse("bbox", self._rows[wrong.argmax()], problem)
        return self._numbers("bbox", values, lambda i: self._rows[i // 4]).reshape(-1, 4)

    def _numbers(self, ours: str, column: Any, row_of: Callable[[int], Any]) -> NumPyArray:
        arrow = pyarrow()
        if column.null_count:
            self._refuse(ours, row_of(first_null(column)), "is empty (null)")
        if arrow.types.is_integer(column.type) or arrow.types.is_floating(column.type):
            return as_numpy(column)
        with contextlib.suppress(arrow.ArrowInvalid):
            return as_numpy(self._as_floats(ours, column))
        # Spaces or decimal commas, or else an error.
        compute = pyarrow("compute")
        text = compute.utf8_trim_whitespace(column)
        if self._decimal_comma and not _may_have_thousands(text):
            text = compute.replace_substring(text, ",", ".")
        start, stop = 0, len(text)
        with contextlib.suppress(arrow.ArrowInvalid):
            return as_numpy(self._as_floats(ours, text))
        while stop - start > 1:  # Arrow does not say where it failed.
            middle = (start + stop) // 2
            try:
                self._as_floats(ours, text[start:middle])
                start = middle
            except arrow.ArrowInvalid:
                stop = middle
        found = brief(column[start].as_py())
        self._refuse(ours, row_of(start), f"must be a number such as 1234.5; got {found}")

    def _as_floats(self, ours: str, column: Any) -> Any:
        if not any(kind in str(column.type) for kind in ("string", "decimal", "null")):
            raise ValueError(f"{self.name(ours)} must hold numbers; got {column.type}")
        return column.cast(pyarrow().float64())

    def crowds(self) -> NumPyArray:
        """For each box."""
        column, _ = self._column("iscrowd")
        column = column if self._present is None else column.take(self._present)
        if len(column) != len(self._rows):
            raise ValueError(f"{self.name('iscrowd')} must have a value for each box")
        encoded = column.dictionary_encode("encode")
        texts = [str(value).strip().lower() for value in encoded.dictionary.to_pylist()]
        codes = as_numpy(encoded.indices)
        for code, text in enumerate(texts):
            if text not in (*_SET, *_UNSET):
                row = self._rows[(codes == code).argmax()]
                self._refuse("iscrowd", row, f"must be 0 or 1; got {brief(text)}")
        return np.array([text in _SET for text in texts], bool)[codes]

    def _of_images(self, ours: str) -> Any:
        column, counts = self._column(ours)
        if counts is not None:
            raise ValueError(f"{self.name(ours)} must have one value in each row, not a list")
        return column

    def images(self) -> tuple[NumPyArray, NumPyArray]:
        """Of a table of boxes: each row's image, and each image's first row. A blank row has -1."""
        ours = next((name for name in OF_IMAGES[:2] if name in self._layout.paths), None)
        if ours is None:
            raise ValueError(
                "no column says which image a box is in: it takes image_id or file_name; "
                "pass columns (--columns) to say which it is"
            )
        column = self._of_images(ours)
        self._of_objects(ours, column)
        codes = column.dictionary_encode().indices
        images = as_numpy(codes.fill_null(-1) if codes.null_count else codes)
        # Codes are given out in the order of the rows.
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(images), prepend=-1))
        if ours != "file_name" and "file_name" in self._layout.paths and len(firsts):
            files = as_numpy(self._of_images("file_name").dictionary_encode("encode").indices)
            if (differs := (files != files[firsts][images]) & (images >= 0)).any():
                problem = f"differs from that in an earlier row with the same {self.name(ours)}"
                self._refuse("file_name", int(differs.argmax()), problem)
        return images, firsts

    def sizes(self, firsts: NumPyArray, images: NumPyArray | None) -> NumPyArray:
        """Of each image; 0 where it is not given."""
        sizes = np.zeros((len(firsts), 2), np.int64)
        for axis, ours in enumerate(("height", "width")):
            if ours not in self._layout.paths:
                continue
            column = self._of_images(ours)
            rows = np.flatnonzero(as_numpy(column.is_valid()))
            sides = self._numbers(ours, column.drop_null(), rows.__getitem__)
            if (wrong := ~((sides >= 0) & (sides < 2**31) & (sides == np.floor(sides)))).any():
                problem = f"must be whole and positive; got {sides[wrong.argmax()]}"
                self._refuse(ours, rows[wrong.argmax()], problem)
            owners = rows if images is None else images[rows]
            rows, owners, sides = (part[owners >= 0] for part in (rows, owners, sides))
            sizes[owners[::-1], axis] = sides[::-1]  # The first is written last.
            if (differs := sizes[owners, axis] != sides).any():
                problem = "differs from that in an earlier row of the same image"
                self._refuse(ours, rows[differs.argmax()], problem)
        return sizes

    def identities(
        self, firsts: NumPyArray, keeps_type: bool
    ) -> tuple[NumPyArray, tuple[str, ...]]:
        """The images' ids and names. Each stands in for the other."""
        found = {}
        for ours in self._layout.paths.keys() & OF_IMAGES[:2]:
            column = self._of_images(ours)
            column = column if len(firsts) == len(column) else column.take(firsts)
            if column.null_count:
                self._refuse(ours, firsts[first_null(column)], "is empty (null)")
            found[ours] = column
        names = tuple(map(str, found["file_name"].to_pylist())) if "file_name" in found else ()
        if "image_id" not in found:
            return np.array(names, str) if names else np.arange(len(firsts)), names
        ids = found["image_id"]
        if "string" not in str(ids.type):
            return self._numbers("image_id", ids, firsts.__getitem__).copy(), names
        texts = np.array(ids.to_pylist(), str)
        # Numbers, unless that would lose something, such as the zeros of "000012".
        with contextlib.suppress(ValueError, OverflowError):
            if not keeps_type and (texts.astype(np.int64).astype(str) == texts).all():
                return texts.astype(np.int64), names
        return texts, names


def _depth(kind: Any) -> int:
    return 1 + _depth(kind.value_type) if is_list(kind) else 0


def _may_have_thousands(text: Any) -> bool:
    """Whether every comma could as well be that of 1,234."""
    compute = pyarrow("compute")
    with_comma = text.filter(compute.match_substring(text, ","))
    return bool(
        as_numpy(compute.match_substring_regex(with_comma, r"^-?[1-9]\d{0,2},\d{3}(\.|$)")).all()
    )


def table_of(
    boxes: NumPyArray,
    labels: NumPyArray,
    counts: NumPyArray,
    image_ids: NumPyArray,
    image_sizes: NumPyArray,
    class_names: Sequence[str],
    skipped: Mapping[str, int],
    image_names: Sequence[str],
) -> ArrowTable:
    """A row for each image, as Hugging Face's data sets have it. Its metadata says the rest."""
    arrow = pyarrow()
    offsets = arrow.array(np.concatenate([[0], np.cumsum(counts)]), arrow.int32())
    corners = arrow.FixedSizeListArray.from_arrays(np.ravel(boxes), 4)
    lists = [arrow.ListArray.from_arrays(offsets, part) for part in (corners, labels - 1)]
    notes = {
        "box_format": "xyxy",
        "units": "pixels",
        "class_names": class_names,
        "skipped": skipped,
    }
    columns = {
        "image_id": image_ids,
        "file_name": arrow.array(image_names, arrow.string()),
        "width": image_sizes[:, 1],
        "height": image_sizes[:, 0],
        "objects": arrow.StructArray.from_arrays(lists, ["bbox", "category"]),
    }
    return cast(ArrowTable, arrow.table(columns, metadata={_METADATA: json.dumps(notes)}))
