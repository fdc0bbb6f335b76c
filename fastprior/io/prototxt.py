"""The priors of a Caffe model, from its prototxt."""

import os
import warnings
from pathlib import Path
from typing import Any

from .._util import checks
from .._util.kinds import FilePath, Size
from ..priors.dialects import DIALECTS, DialectName
from ..priors.layer import PriorBox
from ..priors.prior_set import PriorSet
from .caffe_net import CONVOLUTIONS, KEEP_SIZE, Blob, Pair, trace
from .caffe_schema import given, parse_net

# Their bottoms are the box head, the scores and the priors.
_CONSUMERS = ("DetectionOutput", "MultiBoxLoss")
_PASSING = (*KEEP_SIZE, "Flatten", "Permute", "Reshape")
_MOST_BRANCHES = 10_000


def read_prototxt(
    path: FilePath, image_size: Size | None = None, *, dialect: DialectName = "caffe"
) -> PriorSet:
    """The priors of a Caffe model. It needs the `formats` extra.

    If the box head predicts another number of boxes, the model needs a modified PriorBox layer,
    and a warning says so.

    Args:
        path: A deploy or training prototxt.
        image_size: (height, width) or one number, in place of the input size that the file states.
        dialect: The framework that runs the model.

    Returns:
        The normalized priors, in the order that the model uses them.

    >>> priors = read_prototxt("deploy.prototxt")
    >>> priors.image_size, priors.levels[0].cells
    ((300, 300), (19, 19))
    """
    size = None if image_size is None else checks.size("image_size", image_size)
    checks.choice("dialect", dialect, DIALECTS)
    try:
        net, doubtful = parse_net(Path(path))
        blobs = trace(net, size)
        layers = _prior_layers(blobs)
        priors = PriorSet.from_layers(_level(blob, dialect) for blob in layers)
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
    complaints = [_contradiction(blobs, priors)]
    if doubtful:
        complaints.append(f"unknown fields that may change a size were passed over: {doubtful}")
    if size and _maps(layers) != _maps(_prior_layers(trace(net, None))):
        complaints.append(_off_the_image(layers, priors))
    for complaint in filter(None, complaints):
        warnings.warn(f"{os.fspath(path)}: {complaint}", stacklevel=2)
    return priors


def _maps(layers: list[Blob]) -> list[Pair | str]:
    return [blob.bottoms[0].size for blob in layers]


def _off_the_image(layers: list[Blob], priors: PriorSet) -> str | None:
    for blob, grid in zip(layers, priors.levels, strict=True):
        for cells, step, side in zip(grid.cells, grid.step, priors.image_size, strict=True):
            if (cells - 1) * step > side:
                return (
                    f"at this image size, {blob.layer.name!r} has {cells} cells at its fixed step "
                    f"of {step:g}, which puts priors outside the image's {side} pixels"
                )
    return None


def _branches(blob: Blob) -> list[Blob]:
    """What was concatenated to make a blob, in order."""
    found: list[Blob] = []
    pending = [blob]
    while pending and len(found) <= _MOST_BRANCHES:
        blob = pending.pop()
        if blob.bottoms and blob.made_by("Concat", *_PASSING):
            pending += blob.bottoms[::-1] if blob.made_by("Concat") else blob.bottoms[:1]
        else:
            found.append(blob)
    return [] if pending else found


def _consumer(blobs: list[Blob]) -> Blob | None:
    return next((b for b in blobs[::-1] if b.made_by(*_CONSUMERS) and len(b.bottoms) > 2), None)


def _prior_layers(blobs: list[Blob]) -> list[Blob]:
    """In the order of the Concat that joins them, or without one, of the file."""
    layers = [blob for blob in blobs if blob.made_by("PriorBox")]
    if not layers:
        raise ValueError("it has no PriorBox layer")
    consumer = _consumer(blobs)
    joins = [consumer.bottoms[2]] if consumer else [b for b in blobs[::-1] if b.made_by("Concat")]
    for branches in map(_branches, joins):
        if any(branch.made_by("PriorBox") for branch in branches):
            for branch in branches:
                if not branch.made_by("PriorBox"):
                    named = (
                        repr(branch.layer.name) if branch.layer else "a blob that no layer makes"
                    )
                    raise ValueError(f"the priors are joined with {named}, which is no PriorBox")
            return branches
    return layers


def _level(blob: Blob, dialect: DialectName) -> tuple[PriorBox, Pair]:
    param = blob.layer.prior_box_param
    try:
        image = _both(param, "img", "img_size")
        if len(blob.bottoms) < (1 if all(image) else 2):
            raise ValueError("its bottoms must be a feature map and the image")
        layer = PriorBox(
            param.min_size,
            param.max_size,
            param.aspect_ratio,
            image_size=image if all(image) else blob.bottoms[1].known_size(),
            flip=given(param, "flip", True),
            clip=param.clip,
            variances=param.variance or 0.1,
            offset=given(param, "offset", 0.5),
            step=_both(param, "step", "step"),
            dialect=dialect,
        )
        return layer, blob.bottoms[0].known_size()
    except ValueError as error:
        raise ValueError(f"PriorBox {blob.layer.name!r}: {error}") from None


def _both(param: Any, prefix: str, common: str) -> tuple[Any, Any]:
    height, width = (given(param, f"{prefix}_{axis}", getattr(param, common)) for axis in "hw")
    return height, width


def _contradiction(blobs: list[Blob], priors: PriorSet) -> str | None:
    """Compares the priors with the box head, where the head is plain enough to count."""
    per_box = 4
    if consumer := _consumer(blobs):
        head: Blob | None = consumer.bottoms[0]
        for param in (consumer.layer.detection_output_param, consumer.layer.multibox_loss_param):
            per_box *= 1 if given(param, "share_location", True) else max(param.num_classes, 1)
    else:
        head = next((b for b in blobs[::-1] if b.made_by("Concat") and "loc" in b.layer.name), None)
    heads = _branches(head) if head else []
    if not heads or not all(h.made_by(*CONVOLUTIONS) and isinstance(h.size, tuple) for h in heads):
        return None
    channels = [h.layer.convolution_param.num_output for h in heads]
    cells = [h.known_size()[0] * h.known_size()[1] for h in heads]
    predicted = sum(count * cell for count, cell in zip(channels, cells, strict=True)) // per_box
    wanted = [per_box * len(grid.sides) for grid in priors.levels]
    differing = [
        f" Layer {h.layer.name!r} has {found} channels, for {found / per_box:g} priors per cell; "
        f"its PriorBox gives {needed // per_box}, which take {needed}."
        for h, found, needed in zip(heads, channels, wanted, strict=False)
        if found != needed and len(heads) == len(wanted)
    ]
    if predicted == len(priors) and not differing:
        return None
    return (
        f"the box head predicts {predicted} boxes, but the PriorBox layers give {len(priors)} "
        f"priors.{differing[0] if differing else ''} The model needs a modified PriorBox layer: "
        "these are not the priors that it was trained with."
    )
