"""The records of a COCO file, a piece of the file at a time.

Python's objects for a whole file would take ten times the memory of its boxes. So the file is cut
between two records, and brackets close each piece and open the next. A cut anywhere else, as in a
string or an inner list, leaves a piece that is not valid JSON, and then a later cut is tried.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from reprlib import repr as brief
from typing import Any

import msgspec
from msgspec import UNSET

from .._util.kinds import Progress

_PIECE = 1 << 20  # bytes
_SEARCHED = 1 << 13  # bytes at the end of a piece, in which a cut is looked for first
_BETWEEN_RECORDS = re.compile(rb"\}\s*,\s*(?=\{)")
_SECTIONS = ("images", "annotations", "categories")
# A last record of our own shows which list was cut.
_MARK = "\0the cut"
_CLOSING = f',{{"id":{json.dumps(_MARK)}}}]}}'.encode()


# Any type is taken, and whole columns are checked afterwards. Other fields are skipped.
class Image(msgspec.Struct, gc=False):
    id: Any = UNSET
    height: Any = None
    width: Any = None
    file_name: Any = None


class Annotation(msgspec.Struct, gc=False):
    id: Any = UNSET
    image_id: Any = UNSET
    category_id: Any = UNSET
    bbox: Any = None
    iscrowd: Any = 0
    ignore: Any = 0
    attributes: Any = None
    caption: Any = UNSET
    segmentation: msgspec.Raw = msgspec.Raw(b"null")  # Masks are most of a file, and stay text.


class Category(msgspec.Struct, gc=False):
    id: Any = UNSET
    name: Any = None


class Document(msgspec.Struct):
    images: list[Image] | None = None
    annotations: list[Annotation] | None = None
    categories: list[Category] | None = None


_decoder = msgspec.json.Decoder(Document)


def documents(path: Path, progress: Progress) -> Iterator[tuple[Document, Counter[str]]]:
    """Each piece, and how many records of each list came before it."""
    before: Counter[str] = Counter()
    size, done, lines, text = path.stat().st_size, 0, 0, b""
    with path.open("rb") as file:
        # Reading as much again after a failure keeps the time linear.
        while block := file.read(max(_PIECE, len(text))):
            text, done = text + block, done + len(block)
            progress(done, max(size, done))
            cut = _BETWEEN_RECORDS.search(text, len(text) - _SEARCHED)
            cut = cut or _BETWEEN_RECORDS.search(text, len(text) // 2)
            if cut is None or done == size:
                continue
            try:
                document = _decoded(
                    b"".join([memoryview(text)[: cut.start() + 1], _CLOSING]), before
                )
            except (json.JSONDecodeError, UnicodeDecodeError):
                continue
            section = "other"
            for name in _SECTIONS:
                if (records := getattr(document, name)) and records[-1].id == _MARK:
                    section = name
                    records.pop()
            yield from _counted(document, before)
            lines += text.count(b"\n", 0, cut.end()) if b"\n" in text else 0
            text = f'{{"{section}":['.encode() + text[cut.end() :]
    try:
        document = _decoded(text, before)
    except json.JSONDecodeError as error:
        where = f"line {lines + error.lineno}" + f" column {error.colno}" * (done == len(text))
        is_cut = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
        cause = "it is cut short" if is_cut and text.strip() else error.msg
        raise ValueError(f"not valid JSON: {cause}, at {where}") from None
    except UnicodeDecodeError as error:
        position = done - len(text) + error.start
        raise ValueError(f"not UTF-8 text (byte {position}); save it as UTF-8 JSON") from None
    for name in _SECTIONS[:2]:
        if name not in before and getattr(document, name) is None:
            raise ValueError(f"not a COCO annotation file: it has no {name!r} list")
    yield from _counted(document, before)


def _counted(document: Document, before: Counter[str]) -> Iterator[tuple[Document, Counter[str]]]:
    yield document, before
    for name in _SECTIONS:
        if (records := getattr(document, name)) is not None:
            before[name] += len(records)


def _decoded(text: bytes, before: Counter[str]) -> Document:
    try:
        try:
            return _decoder.decode(text)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if text.endswith(_CLOSING) and "truncated" in str(
                error
            ):  # It was cut in an inner list.
                raise json.JSONDecodeError(str(error), "", 0) from None
            # Python's own parser also takes NaN, a byte-order mark and UTF-16.
            return _converted(json.loads(text, object_hook=_with_mask_as_text), before)
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None


def _with_mask_as_text(record: dict[str, Any]) -> dict[str, Any]:
    if "segmentation" in record:
        # Beside a bbox it matters only whether there is one.
        mask = bool(record["segmentation"]) if record.get("bbox") else record["segmentation"]
        record["segmentation"] = msgspec.Raw(json.dumps(mask, default=str))
    return record


def _converted(document: Any, before: Counter[str]) -> Document:
    first = document[0] if isinstance(document, list) and document else None
    if isinstance(first, dict) and "image_id" in first:
        raise ValueError(
            "this is a COCO results list (detections, with no image sizes), not an annotation file"
        )
    if not isinstance(document, dict):
        raise ValueError(f"not a COCO annotation file: expected an object; got {brief(document)}")
    lists = {
        name: document[name] for name in _SECTIONS if document.get(name) or document.get(name) == []
    }
    for name, records in lists.items():
        if not isinstance(records, list):
            raise ValueError(f"not a COCO annotation file: it has no {name!r} list")
        for position, record in enumerate(records, before[name]):
            if not isinstance(record, dict):
                raise ValueError(f"{name}[{position}] must be an object; got {brief(record)}")
    return msgspec.convert(lists, Document)
