"""Detectors' losses for PyTorch, whose values and gradients fastprior's kernels compute."""

from typing import TYPE_CHECKING, Any

from .._util.process import import_late

if TYPE_CHECKING:
    from .multibox import MultiBoxLoss
    from .sets import SetLoss
    from .terms import class_loss, iou_loss
    from .yolo import YoloLoss

__all__ = ["MultiBoxLoss", "SetLoss", "YoloLoss", "class_loss", "iou_loss"]
_MODULES = {
    "MultiBoxLoss": "multibox",
    "SetLoss": "sets",
    "YoloLoss": "yolo",
    "class_loss": "terms",
    "iou_loss": "terms",
}


def __getattr__(name: str) -> Any:
    """PyTorch is imported only with one of these names, since `passes` must work without it."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_late(f"{__name__}.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
