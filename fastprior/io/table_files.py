"""Tables in files: Parquet, Arrow and CSV."""

import csv
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from .._util.arrow import pyarrow
from .._util.kinds import Progress
from .._util.memory import check_memory
from .annotations import Annotations, from_columns
from .columns import Columns
from .folders import paths_in
from .options import Options
from .table_layout import Layout, layout_of, may_be_needed, readable
from .tables import own_class_names, read_table

_TITLE_LINES = 50  # that may stand above a header
_BYTES_PER_VALUE = 24  # as Arrow has it, and twice on the way to the result


def read_table_file(path: Path, format: str, options: Options, progress: Progress) -> Annotations:
    arrow = pyarrow()
    try:
        return from_columns(_READERS[format](path, options, progress), options.class_names)
    except MemoryError:
        raise
    except (arrow.ArrowException, OSError) as error:
        if getattr(error, "errno", None):
            raise
        if "worker thread" in str(error):  # There is no room for its stack.
            raise MemoryError from None
        cause = " ".join(str(error).split())
        raise ValueError(f"{path}: it is cut short, or no valid {format} file: {cause}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    finally:
        arrow.default_memory_pool().release_unused()


def _parquet(path: Path, options: Options, progress: Progress) -> Columns:
    """A file, or a folder of the parts of one table, as Spark and Dask write it."""
    parts = paths_in(path, ".parquet") if path.is_dir() else [str(path)]
    if not parts:
        raise ValueError("it holds no .parquet file")
    tables, names, values = [], [], 0
    for done, part in enumerate(parts):
        with pyarrow("parquet").ParquetFile(part, pre_buffer=False) as file:
            layout = layout_of(readable(file.schema_arrow), options)
            names.append(own_class_names(file.schema_arrow, layout))
            if names[0] != names[-1]:
                raise ValueError(f"{parts[0]} and {part} list different classes; read each alone")
            stored = _stored_columns(file, layout)
            groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
            values += sum(group.column(i).num_values for group in groups for i in stored)
            check_memory(values, _BYTES_PER_VALUE, "numbers in its table")
            for nth in range(len(groups)):
                progress(done * len(groups) + nth, len(parts) * len(groups))
                tables.append(file.read_row_group(nth, list(stored.values()), use_threads=False))
            if not groups:
                tables.append(file.schema_arrow.empty_table())
            metadata = file.schema_arrow.metadata
    table = pyarrow().concat_tables(tables, promote_options="permissive")
    return read_table(table.replace_schema_metadata(metadata), layout, options)


def _stored_columns(file: Any, layout: Layout) -> dict[int, str]:
    """Parquet stores each field apart, under a path that also names the lists around it."""
    stored = {i: file.schema.column(i).path for i in range(file.metadata.num_columns)}

    def is_needed(dotted: str) -> bool:
        for path in layout.paths.values():
            parts = iter(dotted.split("."))
            wanted = ".".join(path).split(".")
            if f"{dotted}.".startswith(f"{path[0]}.") and all(part in parts for part in wanted):
                return True
        return False

    return {i: dotted for i, dotted in stored.items() if is_needed(dotted)}


def _arrow(path: Path, options: Options, progress: Progress) -> Columns:
    """Either of Arrow's own formats."""
    ipc = pyarrow("ipc")
    with pyarrow().memory_map(str(path)) as file:
        open_table = ipc.open_file if file.read(6) == b"ARROW1" else ipc.open_stream
        file.seek(0)
        schema = open_table(file).schema
        layout = layout_of(readable(schema), options)
        needed = sorted({schema.names.index(name) for name, *_ in layout.paths.values()})
        file.seek(0)
        table = open_table(file, options=ipc.IpcReadOptions(included_fields=needed)).read_all()
        return read_table(table.replace_schema_metadata(schema.metadata), layout, options)


def _csv(path: Path, options: Options, progress: Progress) -> Columns:
    """All is read as text, so that an id such as 000012 or 1e10 stays what it is."""
    line, delimiter, names = _header(path, options)
    layout = layout_of([(name,) for name in names if name], options)
    needed = [name for (name,) in layout.paths.values()]
    arrow_csv, blank = pyarrow("csv"), []

    def on_wrong_length(row: Any) -> str:
        blank.append(row.number)
        return "error" if row.text.strip() else "skip"

    table = arrow_csv.read_csv(
        path,
        # On one thread it can say on which line it failed.
        arrow_csv.ReadOptions(skip_rows=line, column_names=names, use_threads=False),
        arrow_csv.ParseOptions(
            delimiter=delimiter,
            ignore_empty_lines=False,
            newlines_in_values=True,
            invalid_row_handler=on_wrong_length,
        ),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(needed, pyarrow().string()),
            include_columns=list(dict.fromkeys(needed)),
        ),
    )
    table = pyarrow().table({name: _trimmed(table[name]) for name in needed})
    lines = np.setdiff1d(line + 1 + np.arange(len(table) + len(blank)), blank, assume_unique=True)
    _check_quotes(path.read_bytes(), line + len(lines) + len(blank))
    return read_table(table, layout, options, lines, decimal_comma=delimiter != ",")


def _check_quotes(content: bytes, lines_read: int) -> None:
    if content.count(b'"') % 2 and lines_read <= content.rstrip().count(b"\n"):
        raise ValueError('a quotation mark (") is never closed, so that lines run together')


def _trimmed(cells: Any) -> Any:
    """Blank cells become nulls."""
    compute = pyarrow("compute")
    text = compute.utf8_trim_whitespace(cells)
    is_filled = compute.binary_length(text).cast(pyarrow().bool_())
    return compute.if_else(is_filled, text, pyarrow().nulls(len(text), text.type))


def _header(path: Path, options: Options) -> tuple[int, str, list[str]]:
    """The line with the most names that we know, from 1; its delimiter; and its names."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = list(itertools.islice(file, _TITLE_LINES))
        candidates = [
            (
                number,
                delimiter,
                [name.strip() for name in next(csv.reader([line], delimiter=delimiter))],
            )
            for number, line in enumerate(lines or [""], 1)
            for delimiter in ",;\t|"
        ]
    except UnicodeDecodeError:
        raise ValueError("not UTF-8 text; save it as UTF-8") from None
    except csv.Error as error:
        raise ValueError(f"not valid CSV: {error}") from None
    return max(candidates, key=lambda each: sum(may_be_needed(name, options) for name in each[2]))


_READERS = {"parquet": _parquet, "csv": _csv, "arrow": _arrow}
