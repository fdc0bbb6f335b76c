"""`fastprior warmup`."""

import time
from typing import Annotated

import numpy as np
import typer

import fastprior

from .._inputs import checks
from .._inputs.arrays import HOST
from ..cpu.runtime.launch import compiling_both_twins
from .terminal import print_facts

_DTYPES = ("float32", "float64")


def warmup(
    dtype: Annotated[
        str | None, typer.Option(metavar="|".join(_DTYPES), help="Only this precision.")
    ] = None,
) -> None:
    """Compile the CPU kernels into the disk cache, as when building a container."""
    dtypes = _DTYPES if dtype is None else [checks.choice("--dtype", dtype, _DTYPES)]
    start = time.perf_counter()
    with compiling_both_twins():
        fastprior.preset("ssd300")
        for name in dtypes:
            _call_everything(name)
    print_facts({"ready": f"{', '.join(dtypes)} kernels, in {time.perf_counter() - start:.1f} s"})


def _call_everything(dtype: str) -> None:
    boxes = np.array([[0, 0, 1, 1], [0, 0, 2, 2]], dtype)
    for dialect in ("opencv", "paddle"):
        fastprior.PriorBox(1, image_size=1, dialect=dialect).generate(1, dtype=dtype)
    fastprior.box_iou(boxes, boxes)
    fastprior.box_area(boxes)
    fastprior.box_convert(boxes, "xyxy", "xywh")
    fastprior.offsets_from_counts([1])
    fastprior.decode(boxes, boxes, variances=1)
    fastprior.decode_points(boxes, boxes, variances=1)
    fastprior.nms(boxes, boxes[:, 0], 0.5)
    fastprior.detect(boxes, boxes, boxes, variances=1, background=None)
    assigner = fastprior.Assigner(boxes, variances=1)
    assigner._best_ious(HOST, boxes)
    for labels in (np.ones(2, np.int32), np.ones(2, np.int64)):
        assigner(boxes, labels, [2])
        assigner.sparse(boxes, labels, [2])
