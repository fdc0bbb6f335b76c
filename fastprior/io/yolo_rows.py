"""What the numbers on a YOLO row mean.

A box with landmarks and a polygon can have as many fields as each other. So a long row is read
both ways, and all the data set's rows of its length decide between them.
"""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from reprlib import repr as brief
from typing import NamedTuple

from .annotations import YoloRows
from .rotation import Corners
from .text import read_text

_MOST_CLASSES = 100_000
_FLAGS = {-1, 0, 1, 2}  # a landmark's visibility
# Of small polygons scattered over an image, about half could pass for a box with landmarks.
_DOUBTFUL_SHARE = 0.75
_SETTLE = "pass yolo_rows (--yolo-rows) as 'boxes' or 'polygons'"


class Row(NamedTuple):
    class_id: int
    extra: int  # fields after the first five
    box: Corners | None  # None if its numbers are no fractions of the image
    polygon: Corners | None
    line: int


@dataclass
class _Tally:
    """Of the rows of one length."""

    rows: int = 0
    fitting: int = 0  # the points lie in the box, and the box in the image
    marked: bool = False  # a landmark is marked as missing, or as visible
    flagged: bool = True  # every third field could be a visibility
    numbered: bool = True  # the last field could be a track id
    place: str = ""


class RowReader:
    """Call `read` for every file, and only then `corners`."""

    def __init__(self, ids: Collection[int], told: YoloRows | None) -> None:
        self._ids, self._told = ids or range(_MOST_CLASSES), told
        self._tallies: dict[int, _Tally] = defaultdict(_Tally)
        self._meanings: dict[int, YoloRows] = {0: "boxes"}

    def read(self, file: Path) -> list[Row]:
        rows = []
        for number, line in enumerate(read_text(file).split("\n"), 1):
            if fields := line.partition("#")[0].split():
                try:
                    rows.append(self._row(fields, file, number))
                except ValueError as error:
                    raise ValueError(f"{file}: line {number}: {error}; got {brief(line)}") from None
        return rows

    def corners(self, file: Path, row: Row) -> Corners:
        """As fractions of the image."""
        if row.extra not in self._meanings:
            self._meanings[row.extra] = self._decide(row.extra)
        corners = row.box if self._meanings[row.extra] == "boxes" else row.polygon
        if corners is None:
            raise ValueError(
                f"{file}: line {row.line}: coordinates must be fractions of the image, not pixels"
                + f"; if only the first four are, {_SETTLE}" * bool(row.box)
            )
        return corners

    def _row(self, fields: list[str], file: Path, line: int) -> Row:
        try:
            class_id, *values = map(float, fields[:5] if self._told == "boxes" else fields)
        except ValueError:
            raise ValueError("a row must be numbers with spaces between them") from None
        if not (class_id.is_integer() and int(class_id) in self._ids):
            raise ValueError(
                f"the class id must be a whole number from {min(self._ids)} to {max(self._ids)} "
                "that a class has"
            )
        if len(values) < 4:
            raise ValueError(
                f"a row must be a class, then cx cy w h or x y pairs, not {len(fields)} fields"
            )
        x, y, width, height = values[:4]
        box = _checked(values[:4], (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
        if len(values) == 4:
            return Row(int(class_id), 0, box, None, line)
        self._count(values, box, file, line)
        points = values[: len(values) // 2 * 2]
        xs, ys = points[::2], points[1::2]
        polygon = _checked(points, (min(xs), min(ys), max(xs), max(ys)))
        return Row(int(class_id), len(values) - 4, box, polygon, line)

    def _count(self, values: list[float], box: Corners | None, file: Path, line: int) -> None:
        rest = values[4:]
        tally = self._tallies[len(rest)]
        tally.rows += 1
        tally.place = tally.place or f"{file}: line {line}"
        tally.numbered &= rest[-1].is_integer()
        tally.flagged &= len(rest) % 3 == 0 and _FLAGS.issuperset(rest[2::3])
        tally.marked |= tally.flagged and 2 in rest[2::3]
        step = 3 if tally.flagged else 2
        xs, ys = rest[::step], rest[1::step]
        tally.marked |= -1 in xs and (-1, -1) in zip(xs, ys, strict=False)
        # Only rows of one length, beside those with a track id, can be in doubt.
        if len(self._tallies) <= 2 and box and not _is_parallelogram(values):
            tally.fitting += _could_be_landmarks(box, list(zip(xs, ys, strict=False)))

    def _decide(self, extra: int) -> YoloRows:
        tally = self._tallies[extra]
        if extra == 1:
            if tally.numbered:
                return "boxes"
            raise ValueError(
                f"{tally.place}: the sixth field of these rows is no track id. If it can be passed "
                "over, as a confidence can and an angle cannot, pass yolo_rows (--yolo-rows) "
                "as 'boxes'"
            )
        if self._told:
            return self._told
        # Every object has as many landmarks as the next, and seldom as many vertices.
        lengths = sum(other > 1 for other in self._tallies)
        if tally.marked or (tally.flagged and extra % 2 and lengths == 1):
            return "boxes"
        if extra % 2 and not tally.numbered:
            raise ValueError(
                f"{tally.place}: {extra + 5} fields are no class and x y pairs. If they start with "
                "a box, pass yolo_rows (--yolo-rows) as 'boxes'"
            )
        if lengths == 1 and tally.fitting >= _DOUBTFUL_SHARE * tally.rows:
            raise ValueError(
                f"{tally.place}: rows of {extra + 5} fields could be boxes with landmarks, or "
                f"polygons; {_SETTLE}"
            )
        return "polygons"


def _checked(values: list[float], corners: Corners) -> Corners | None:
    if not math.isfinite(sum(values)):
        return math.nan, math.nan, math.nan, math.nan
    return corners if min(values) > -2 and max(values) < 2 else None


def _is_parallelogram(values: list[float]) -> bool:
    """As an oriented box is, in fractions of any image."""
    return len(values) in (8, 9) and all(
        abs(values[i] + values[i + 4] - values[i + 2] - values[i + 6]) < 1e-3 for i in (0, 1)
    )


def _could_be_landmarks(box: Corners, points: list[tuple[float, float]]) -> bool:
    """Loosely: boxes cross the border a little, some points stray, and (0, 0) is a missing one."""
    x1, y1, x2, y2 = box
    inside = sum((x1 <= x <= x2 and y1 <= y <= y2) or max(x, y) <= 0 for x, y in points)
    return min(x1, y1) > -0.02 and max(x2, y2) < 1.02 and 2 * inside >= len(points)
