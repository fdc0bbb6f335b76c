"""Matches a whole data set, a batch at a time, by any rule that needs no predictions."""

from collections.abc import Iterator
from typing import Any, cast

from .._backends.base import Backend
from .._backends.choose import to_host
from .._core.types import NumPyArray
from .._util import checks
from .._util.kinds import DataRule
from ..assign.assigner import RULES, Assigner, settings_of
from ..assign.atss import ATSSAssigner
from ..assign.base import points
from ..assign.fcos import FCOSAssigner
from ..assign.max_iou import MaxIoUAssigner
from ..io.annotations import Annotations
from ..io.target_file import TargetSettings
from ..priors.prior_set import PriorSet
from ..targets import SparseTargets

_BATCH = 256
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
        self._assigner: Any
        if rule in RULES:
            self._assigner = Assigner(priors, rule=rule, **keywords)
            self.settings = cast(TargetSettings, settings_of(self._assigner))
            return
        kind, usual = _OTHER_RULES[rule]
        keywords = {**usual, **keywords, "background": 0, "ignore": -1}
        self._assigner = kind(priors, **keywords)
        self.settings = cast(TargetSettings, {"rule": rule, **keywords})

    def batches(
        self, data: Annotations, backend: Backend
    ) -> Iterator[tuple[int, SparseTargets, NumPyArray | None]]:
        """The images done, and the last batch's targets and quality on the host. At least one."""
        images, offsets = len(data.counts), data.offsets
        for first in range(0, max(images, 1), _BATCH):
            last = min(first + _BATCH, images)
            rows = slice(offsets[first], offsets[last])
            boxes, labels = backend.result(data.boxes[rows]), backend.result(data.labels[rows])
            found = self._assigner.sparse(boxes, labels, data.counts[first:last])
            parts = {name: to_host(name, part) for name, part in vars(found).items()}
            quality = parts.pop("quality", None)
            yield last, SparseTargets(*parts.values()), quality
