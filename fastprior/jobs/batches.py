"""Matches a whole data set, a batch at a time, by any rule that needs no predictions."""

import math
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from .._core.types import NumPyArray
from .._inputs.backend import Backend
from .._inputs.devices import named_backend, to_host
from .._util import checks
from .._util.kinds import DataRule, Device, Progress, Resize
from .._util.memory import check_memory
from ..assign.assigner import RULES, Assigner, settings_of
from ..assign.atss import ATSSAssigner
from ..assign.base import in_known_units, points
from ..assign.fcos import FCOSAssigner
from ..assign.max_iou import MaxIoUAssigner
from ..io.annotations import Annotations, resized
from ..io.target_file import TargetFile, TargetSettings
from ..priors.prior_set import PriorSet, resize_for
from ..targets import SparseTargets

_BATCH = 1024  # images
_SAMPLE = 256  # images by which the size of a whole data set's targets is judged
# Beside those of Assigner: each rule's class, and its usual keywords.
_OTHER_RULES: dict[str, tuple[Any, dict[str, Any]]] = {
    "atss": (ATSSAssigner, {"top_k": 9, "coding": "deltas"}),
    "fcos": (FCOSAssigner, {"radius": 1.5, "coding": "distances"}),
    "max-iou": (
        MaxIoUAssigner,
        {
            "positive": 0.5,
            "negative": 0.4,
            "min_positive": 0.0,
            "rescue": "all",
            "coding": "deltas",
        },
    ),
}
DATA_RULES = cast(tuple[DataRule, ...], (*RULES, *_OTHER_RULES))
WITHOUT_THRESHOLD = ("atss", "fcos")


def check_priors(priors: PriorSet, rule: DataRule) -> None:
    if rule in WITHOUT_THRESHOLD:
        try:
            points(priors)
        except ValueError as error:
            raise ValueError(
                f"rule {rule} needs points, such as the preset {rule}: {error}"
            ) from None


class Matcher:
    """Labels count from 1, and 0 is the background. With a `threshold` no prior is ignored."""

    def __init__(self, priors: PriorSet, rule: DataRule, threshold: float | None = None) -> None:
        checks.choice("rule", rule, DATA_RULES)
        keywords: dict[str, Any] = {}
        if threshold is not None and rule not in WITHOUT_THRESHOLD:
            keywords = {"positive": threshold, "negative": threshold}
        check_priors(priors, rule)
        if rule in RULES:
            self._assigner = in_known_units(Assigner(priors, rule=rule, **keywords))
            self.settings = cast(TargetSettings, settings_of(self._assigner))
            return
        kind, usual = _OTHER_RULES[rule]
        keywords = {**usual, **keywords, "background": 0, "ignore": -1}
        self._assigner = in_known_units(kind(priors, **keywords))
        self.settings = cast(TargetSettings, {"rule": rule, **keywords})

    def batches(self, data: Annotations, backend: Backend) -> Iterator[dict[str, NumPyArray]]:
        """The sparse targets' fields on the host, a batch of images at a time. At least one."""
        for first in range(0, max(len(data), 1), _BATCH):
            part = data[first : first + _BATCH]
            boxes, labels = backend.result(part.boxes), backend.result(part.labels)
            found = self._assigner.sparse(boxes, labels, part.counts)
            fields = {name: to_host(name, field) for name, field in vars(found).items()}
            if "targets" in fields:
                fields["deltas"] = fields.pop("targets")
            yield fields


def encode_dataset(
    data: Annotations,
    priors: PriorSet,
    *,
    rule: DataRule = "ssd",
    resize: Resize | None = None,
    device: Device = "cpu",
    progress: Progress | None = None,
) -> TargetFile:
    """The sparse targets of a whole data set, as `fastprior encode` makes them.

    Args:
        data: From `read_annotations`, `Annotations.from_arrays` or `Annotations.from_table`.
        priors: The priors to match.
        rule: One of `Assigner`'s, "max-iou", "atss" or "fcos".
        resize: How an image is brought to the priors' image: "stretch" or "letterbox". By default
            as the priors were fitted, or else stretched.
        device: Where to match. The result is on the host.
        progress: It is called with the images done and the images in all.

    >>> targets = encode_dataset(read_annotations("instances.json"), preset("ssd300"))
    >>> targets.dense(0).labels.shape
    (8732,)
    """
    checks.instance("data", data, Annotations)
    checks.instance("priors", priors, PriorSet)
    matcher, how = Matcher(priors, rule), resize_for(priors, resize)
    with named_backend(device) as backend:
        used = resized(data, priors, how)
        fields = _match_all(matcher, used, backend, progress or (lambda done, total: None))
    quality = fields.pop("quality", None)
    return TargetFile(
        sparse=SparseTargets(**fields),
        priors=priors,
        settings=matcher.settings,
        image_ids=used.image_ids,
        image_sizes=used.image_sizes,
        class_names=used.class_names,
        boxes=used.boxes,
        box_labels=used.labels,
        box_counts=used.counts,
        skipped=used.skipped,
        fingerprint="",
        resize=how,
        quality=quality,
    )


def _match_all(
    matcher: Matcher, data: Annotations, backend: Backend, progress: Progress
) -> dict[str, NumPyArray]:
    """The batches go straight into the result. To join them at the end would double the memory."""
    if len(data) <= _BATCH:
        return next(matcher.batches(data, backend))
    sample = data[np.random.default_rng(0).integers(len(data), size=_SAMPLE)]
    like = next(matcher.batches(sample, backend))
    # For each box, since a few crowded images may hold most of them.
    expected = int(like.pop("offsets")[-1]) * len(data.boxes) // max(len(sample.boxes), 1)
    row_bytes = sum(field.itemsize * math.prod(field.shape[1:]) for field in like.values())
    check_memory(expected, row_bytes, "rows of targets")
    room = expected + expected // 4  # Pages that are never written take no memory.
    whole = {name: np.empty((room, *field.shape[1:]), field.dtype) for name, field in like.items()}

    def resize_to(rows: int) -> int:
        for field in whole.values():
            field.resize((rows, *field.shape[1:]), refcheck=False)
        return rows

    offsets, done = np.zeros(len(data) + 1, np.int64), 0
    for batch in matcher.batches(data, backend):
        start, ends = offsets[done], offsets[done] + batch.pop("offsets")[1:]
        if ends[-1] > room:
            room = resize_to(ends[-1] + ends[-1] // 8)
        for name, field in batch.items():
            whole[name][start : ends[-1]] = field
        offsets[done + 1 :][: len(ends)] = ends
        done += len(ends)
        progress(done, len(data))
    resize_to(offsets[-1])
    return {"offsets": offsets, **whole}
