"""What a user's type checker should see. mypy reads this file; nothing runs it.

A line that must be refused carries an ignore, and mypy reports an ignore that is not needed.
"""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import fastprior
from fastprior import Detections, SparseTargets, Targets

Array = NDArray[Any]


class Tensor:
    """All that the annotations ask of PyTorch's and CuPy's arrays."""

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        return {}


def numpy_gives_numpy(boxes: NDArray[np.float32], assigner: fastprior.Assigner) -> None:
    priors = fastprior.preset("ssd300")
    assert_type(fastprior.box_iou(boxes, priors), Array)
    assert_type(fastprior.box_iou([[0, 0, 1, 1]], boxes, out=boxes), Array)
    assert_type(fastprior.box_area(boxes), Array)
    assert_type(fastprior.box_convert(boxes, "xyxy", "xywh"), Array)
    assert_type(fastprior.offsets_from_counts([2, 0, 3]), Array)
    assert_type(fastprior.decode(priors, boxes), Array)
    assert_type(fastprior.decode_points(priors, boxes), Array)
    assert_type(fastprior.nms(boxes, [0.5], 0.5), Array)
    assert_type(fastprior.detect(priors, boxes, boxes, background=0), Detections[Array])
    assert_type(fastprior.PriorBox(30, image_size=300).generate(3, dtype=np.float16), Array)
    assert_type(assigner([boxes, boxes], [[1], []], out=assigner(boxes)), Targets[Array])
    assert_type(assigner.sparse(boxes, counts=[1, 2])[0].counts, Array)
    assert_type([image.prior for image in assigner.sparse(boxes)], list[Array])


def a_tensor_gives_a_tensor(boxes: Tensor, assigner: fastprior.Assigner) -> None:
    priors = fastprior.preset("ssd300")
    assert_type(fastprior.box_iou(boxes, priors), Tensor)
    assert_type(fastprior.box_iou(priors, boxes), Tensor)
    assert_type(fastprior.box_area(boxes, out=boxes), Tensor)
    assert_type(fastprior.box_convert(boxes, "xyxy", "xywh"), Tensor)
    assert_type(fastprior.offsets_from_counts([1], out=boxes), Tensor)
    assert_type(fastprior.decode(priors, boxes), Tensor)
    assert_type(fastprior.decode_points(priors, boxes), Tensor)
    assert_type(fastprior.nms(boxes, boxes, 0.5), Tensor)
    assert_type(fastprior.detect(priors, boxes, boxes, background=0).boxes, Tensor)
    assert_type(fastprior.PriorBox(30, image_size=300).generate(3, out=boxes), Tensor)
    assert_type(fastprior.mirror.box_iou(boxes, boxes, boxes), Tensor)
    assert_type(assigner([boxes], [boxes], out=assigner(boxes)), Targets[Tensor])
    assert_type(assigner.sparse(boxes, boxes, [1, 2]), SparseTargets[Tensor])


def files_and_reports(untyped: Targets) -> None:
    assert_type(untyped.deltas, Any)
    file: fastprior.TargetFile = fastprior.load_targets("targets.npz")
    assert_type(file.dense([0]).labels, Array)
    assert_type(file.sparse.prior, Array)
    settings = file.settings
    if settings["rule"] == "ssd":
        fastprior.Assigner(file.priors, **settings)
    data = fastprior.read_annotations("instances.json")
    result: fastprior.Coverage = fastprior.coverage(data, file.priors)
    assert_type(result.summary()["by_class"][0]["median_iou"], float)
    on_device = fastprior.PriorBox(30, image_size=300).generate(3, device="cuda")
    assert_type(on_device.copy_to_host(), Array)


def mistakes_are_refused(boxes: Array, data: fastprior.Annotations) -> None:
    fastprior.preset("ssd301")  # type: ignore[arg-type]
    fastprior.Assigner(boxes, rule="yolo")  # type: ignore[arg-type]
    fastprior.Assigner(boxes, invalid="ignore")  # type: ignore[arg-type]
    fastprior.PriorBox(30, image_size=300, dialect="keras")  # type: ignore[arg-type]
    fastprior.read_annotations("a.xls", format="xls")  # type: ignore[arg-type]
    fastprior.coverage(data, fastprior.preset("ssd300"), device="gpu")  # type: ignore[arg-type]
    fastprior.box_convert(boxes, "xyxy", "yxyx")  # type: ignore[call-overload]
    fastprior.box_area(3)  # type: ignore[call-overload]
