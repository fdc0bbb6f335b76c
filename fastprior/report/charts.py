"""The page's charts, as inline SVG. No text of the user's goes into them."""

import math
from collections.abc import Sequence

import numpy as np

from .._core.types import NumPyArray
from ..jobs.batches import WITHOUT_THRESHOLD
from ..priors.prior_set import PriorSet, in_pixels
from .coverage import IOU_BINS, OUTCOMES, Coverage, box_sides, iou_bins

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 460, 58, 20, 12, 42
_CELLS = 56  # of the density plot, along each axis
_MOST_SHAPES = 200


def _rect(x: float, y: float, width: float, height: float, style: str, more: str = "") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect {place} class="{style}" {more}/>'


class _Plot:
    """Axes on which both coordinates run from 0 to 1."""

    def __init__(self, height: int, title: str) -> None:
        self.height, self.title = height, title
        self.parts: list[str] = []

    def x(self, value: float) -> float:
        return _LEFT + value * (_WIDTH - _LEFT - _RIGHT)

    def y(self, value: float) -> float:
        return self.height - _BOTTOM - value * (self.height - _BOTTOM - _TOP)

    def line(self, x1: float, y1: float, x2: float, y2: float, style: str) -> None:
        ends = f"M{self.x(x1):.1f} {self.y(y1):.1f}L{self.x(x2):.1f} {self.y(y2):.1f}"
        self.parts.append(f'<path d="{ends}" class="{style}"/>')

    def box(
        self, x: float, y: float, width: float, height: float, style: str, more: str = ""
    ) -> None:
        across, down = self.x(width) - self.x(0), self.y(0) - self.y(height)
        self.parts.append(_rect(self.x(x), self.y(y + height), across, down, style, more))

    def text(self, x: float, y: float, text: str, anchor: str = "middle", turn: int = 0) -> None:
        place = f"translate({x:.1f} {y:.1f}) rotate({turn})"
        self.parts.append(f'<text transform="{place}" text-anchor="{anchor}">{text}</text>')

    def axes(self, xs: dict[float, str], ys: dict[float, str], x_name: str, y_name: str) -> None:
        for value, label in xs.items():
            self.line(value, 0, value, 1, "grid")
            self.text(self.x(value), self.y(0) + 16, label)
        for value, label in ys.items():
            self.line(0, value, 1, value, "grid")
            self.text(_LEFT - 6, self.y(value) + 4, label, "end")
        self.text(self.x(0.5), self.height - 6, x_name)
        self.text(12, self.y(0.5), y_name, turn=-90)

    def svg(self) -> str:
        head = f'class="chart" viewBox="0 0 {_WIDTH} {self.height}" role="img"'
        return f'<svg {head} aria-label="{self.title}">{"".join(self.parts)}</svg>'


def iou_chart(result: Coverage) -> str:
    bins = iou_bins(result.best_iou)
    counts = np.array(
        [np.bincount(bins[result.outcome == name], minlength=IOU_BINS) for name in OUTCOMES]
    )
    tallest = max(int(counts.sum(axis=0).max()), 1)
    step = next(
        s for power in range(20) for s in np.array([1, 2, 5]) * 10**power if 5 * s >= tallest
    )
    top = math.ceil(tallest / step) * int(step)
    plot = _Plot(250, "Histogram of each box's best IoU")
    ticks = {count / top: f"{count:,}" for count in range(0, top + 1, step)}
    plot.axes({i / 5: f"{i / 5:g}" for i in range(6)}, ticks, "best IoU with any prior", "boxes")
    for column, stack in enumerate(counts.T / top):
        for name, below, height in zip(OUTCOMES, np.cumsum(stack) - stack, stack, strict=True):
            if height:
                plot.box((column + 0.05) / IOU_BINS, below, 0.9 / IOU_BINS, height, name)
    if result.rule not in WITHOUT_THRESHOLD:
        plot.line(result.positive, 0, result.positive, 1, "threshold")
    return plot.svg()


def shape_chart(result: Coverage) -> str:
    """Boxes as a density, since they may be millions, in the colour of a cell's commonest fate."""
    shapes = np.log2(_prior_shapes(result.priors).clip(1))
    sides = np.log2(box_sides(result).clip(1))
    both = np.vstack([shapes, sides])
    low, high = math.floor(both.min() - 0.01), math.ceil(both.max() + 0.01)
    plot = _Plot(440, "Box widths and heights, and the priors' shapes")
    powers = range(max(low, 0), high + 1, math.ceil((high - low) / 10))
    ticks = {(power - low) / (high - low): f"{2**power}" for power in powers}
    plot.axes(ticks, ticks, "width at the network's input, px", "height, px")
    counts = np.array(
        [
            np.histogramdd(sides[result.outcome == name], _CELLS, [(low, high)] * 2)[0]
            for name in OUTCOMES
        ]
    )
    totals = counts.sum(axis=0)
    for column, row in np.argwhere(totals):
        strength = 0.25 + 0.75 * math.log1p(totals[column, row]) / math.log1p(totals.max())
        style, cell = OUTCOMES[counts[:, column, row].argmax()], 1 / _CELLS
        plot.box(column * cell, row * cell, cell, cell, style, f'opacity="{strength:.2f}"')
    for x, y in (shapes[:: math.ceil(len(shapes) / _MOST_SHAPES)] - low) / (high - low):
        plot.parts.append(
            f'<circle cx="{plot.x(x):.1f}" cy="{plot.y(y):.1f}" r="3.2" class="prior"/>'
        )
    return plot.svg()


def _prior_shapes(priors: PriorSet) -> NumPyArray:
    """The distinct widths and heights, in pixels."""
    if priors.levels:
        return np.unique(np.vstack([grid.sides for grid in priors.levels]), axis=0)
    boxes = in_pixels(priors, priors.boxes)
    # One shape's corners round differently in each cell.
    return np.unique((boxes[:, 2:] - boxes[:, :2]).round(), axis=0)


def share_bar(counts: Sequence[int]) -> str:
    widths = 90 * np.array(counts) / max(sum(counts), 1)
    parts = map(_rect, np.cumsum(widths) - widths, [0] * 3, widths, [12] * 3, OUTCOMES)
    return f'<svg width="90" height="12" aria-hidden="true">{"".join(parts)}</svg>'


def small_bars(values: Sequence[int], step: int) -> str:
    heights = 16 * np.array(values) / max(*values, 1)
    parts = [_rect(i * step, 16 - h, step - 1, h, "plain") for i, h in enumerate(heights) if h]
    base = _rect(0, 16, step * len(values) - 1, 1, "plain", 'opacity="0.4"')
    tip = f"<title>{', '.join(map(str, values))}</title>"
    return f'<svg width="{step * len(values)}" height="17">{tip}{base}{"".join(parts)}</svg>'
