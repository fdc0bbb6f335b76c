"""Detectors' losses for PyTorch, whose values and gradients fastprior's kernels compute."""

from .sets import SetLoss
from .terms import class_loss, iou_loss
from .yolo import YoloLoss

__all__ = ["SetLoss", "YoloLoss", "class_loss", "iou_loss"]
