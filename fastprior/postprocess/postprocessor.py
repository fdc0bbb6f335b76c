"""From an exported model's raw outputs to boxes on the photo."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, overload

from .._core.types import Array, NumPyArray
from .._inputs.backend import HOST, Backend
from .._inputs.devices import backend_for
from .._util import checks
from .._util.kinds import AnyArray, FilePath, Kind, Size
from .._util.torch_compat import uncompiled
from ..priors.prior_set import PriorSet
from ..targets import Detections
from .engine import Key, Plan, plan_for, planned, run
from .families import FamilyName, named_row
from .family import Family, priors_of
from .layouts import (
    ONLY_NUMPY,
    HostOutputs,
    KindOutputs,
    Quantization,
    Scale,
    dequantized,
    named_arrays,
    rows_by_image,
    scales_for,
    slots_of,
    width_of,
)
from .letterbox import Pair, Photo, frames_for, input_size, photo_sizes
from .onnx_files import OnnxModel, family_of

_HOST: Backend[Any] = HOST


@dataclass(frozen=True, init=False, repr=False)
class Postprocessor:
    """Turns one family of models' raw outputs into detections, as the family's own code does.

    Args:
        name: One of `postprocessor_names()`, or a `Family` of your own.
        image_size: The network's input, as (height, width) or one number. By default the family's.
        settings: Any fields of the `Family` to change, such as score_threshold, iou_threshold,
            max_detections, keep_classes, multi_label, agnostic, anchors and strides.

    Attributes:
        family: The row, with the settings and the image size in it.
        priors: What `Detections.prior` counts. None if the shapes tell.

    >>> output = np.zeros((1, 84, 8400), np.float32)
    >>> output[0, :4, 7], output[0, 4 + 16, 7] = (320, 320, 160, 80), 0.9
    >>> found = Postprocessor("yolov8")(output, photo_size=(960, 1280))
    >>> found.boxes.tolist(), found.labels.tolist()
    ([[480.0, 400.0, 800.0, 560.0]], [16])
    """

    name: str
    family: Family
    image_size: Pair
    priors: PriorSet | None = dataclasses.field(compare=False)
    _plans: Callable[[Pair, Key], Plan] = dataclasses.field(compare=False)

    @uncompiled
    def __init__(
        self,
        name: FamilyName | Family,
        image_size: Size | None = None,
        **settings: object,
    ) -> None:
        self._set_up(*named_row("name", name), image_size, settings)

    @classmethod
    @uncompiled
    def from_onnx(
        cls,
        model: FilePath | OnnxModel,
        family: FamilyName | Family | None = None,
        image_size: Size | None = None,
        **settings: object,
    ) -> Self:
        """The postprocessor of an ONNX file: its family, size, classes and keypoints.

        Args:
            model: A path, which needs the onnx extra or ONNX Runtime; an InferenceSession; or a
                ModelProto.
            family: For a file whose metadata does not tell, as only Ultralytics' does.
            image_size: For a dynamic export that is always fed one size. Else each call gives it.
            settings: As for the class.

        >>> post = Postprocessor.from_onnx("yolo26n-seg.onnx", score_threshold=0.4)
        >>> post.name, post.class_names
        ('yolo-end2end-seg', ('cat', 'dog'))
        """
        size = None if image_size is None else checks.size("image_size", image_size)
        made = cls.__new__(cls)
        made._set_up(*family_of(model, family, size), size, settings)
        return made

    def _set_up(
        self, name: str, row: Family, image_size: Size | None, settings: dict[str, Any]
    ) -> None:
        names = [field.name for field in dataclasses.fields(row)]
        for setting in settings.keys() - names:
            raise TypeError(f"{setting!r} is no setting; they are {', '.join(names)}")
        sized: dict[str, Any] = {}
        if image_size is not None:
            sized = {"image_size": image_size, "dynamic": None if row.dynamic else row.dynamic}
        self.__setstate__((name, dataclasses.replace(row, **{**sized, **settings})))

    def __getstate__(self) -> tuple[str, Family]:
        return self.name, self.family

    def __setstate__(self, state: tuple[str, Family]) -> None:
        name, family = state
        size = checks.size("image_size", family.image_size)
        priors = None
        if family.priors is not None or family.strides is not None:
            priors = priors_of(family, size)
            slots_of(family, priors)  # Outputs that cannot suit the priors are an error now.
        plans = functools.lru_cache(256)(functools.partial(plan_for, name, family, priors, set()))
        vars(self).update(name=name, family=family, image_size=size, priors=priors, _plans=plans)

    @property
    def class_names(self) -> Sequence[str] | None:
        """One for each label, if the file or the settings gave them."""
        return self.family.class_names

    def __repr__(self) -> str:
        return f"<Postprocessor for {self.name} at image_size {self.image_size}>"

    @overload
    def __call__(
        self,
        outputs: HostOutputs,
        photo_size: Photo | Sequence[Photo] | None = None,
        *,
        image_size: Photo | None = None,
        quantization: Quantization | None = None,
    ) -> Detections[NumPyArray]: ...
    @overload
    def __call__(
        self,
        outputs: KindOutputs[Kind],
        photo_size: Photo | Sequence[Photo] | None = None,
        *,
        image_size: Photo | None = None,
        quantization: Quantization | None = None,
    ) -> Detections[Kind]: ...
    @uncompiled
    def __call__(
        self,
        outputs: HostOutputs | KindOutputs[Kind],
        photo_size: Photo | Sequence[Photo] | None = None,
        *,
        image_size: Photo | None = None,
        quantization: Quantization | None = None,
    ) -> Detections[AnyArray]:
        """The detections of a batch.

        Args:
            outputs: One array, a sequence or a dict, in any order, with or without the batch axis.
            photo_size: The photo itself, as an array, a tensor or a PIL image, or its (height,
                width); or one for each image. Without it, boxes are in the input's pixels.
            image_size: This call's input or its (height, width), for a dynamic export.
            quantization: For outputs of integers, (scale, zero point) or LiteRT's
                quantization_parameters; or a sequence or dict like `outputs`, with one for each.

        Returns:
            Float32 detections of the outputs' kind, with any points, masks or rotated boxes.

        >>> outputs = {"boxes": np.zeros((2, 1917, 4)), "scores": np.zeros((2, 1917, 91))}
        >>> outputs["scores"][1, 0, 18] = 0.8
        >>> Postprocessor("tf-ssd")(outputs, [(480, 640), (720, 1280)]).counts.tolist()
        [0, 1]
        """
        family, size = self.family, self.image_size
        names, views = named_arrays(outputs, family)
        if image_size is not None:
            size = input_size(image_size)
            if size != self.image_size and family.dynamic is False:
                raise ValueError(
                    f"image_size is {size}, but the model's input is {self.image_size}"
                )
        elif family.dynamic:
            self._check_size_is_needless(photo_size)
        are_views = {*map(type, views)} == ONLY_NUMPY  # Then they need no backend's checks.
        backend = _HOST if are_views else backend_for([("an output", part) for part in views])
        with backend:
            views = views if are_views else [backend.view("an output", part) for part in views]
            scales: tuple[Scale | None, ...] = ()
            if quantization is not None:
                scales = scales_for(quantization, outputs, family, names, views)
            if family.outputs[0].columns[0] == "image":
                views[0] = _by_image(backend, family, views[0], scales, photo_size)
            plan = planned(backend, self._plans, size, names, views, scales)
            photos, priors = photo_sizes(photo_size, plan.match.images), plan.match.priors
            frames = frames_for(
                photos, priors.image_size, priors.normalized, family.resize, family.clip
            )
            return run(backend, views, plan, backend.resident(plan.priors), frames, photos)

    def _check_size_is_needless(self, photo_size: Any) -> None:
        """Only fractions of a photo that fills the input can do without the input's size."""
        is_fraction = self.family.normalized and self.family.resize == "stretch"
        if not is_fraction or photo_size is None:
            raise ValueError(
                f"the input of {self.name} has no fixed size here, and its outputs do not tell it: "
                f"pass {'photo_size, or ' * is_fraction}image_size, the input's (height, width)"
            )


def _by_image(
    backend: Backend, family: Family, view: Array, scales: Sequence[Any], photo_size: Any
) -> Array:
    """The number of images is known only from the rows and the photos, so the host sorts them."""
    columns = sum(width_of(family, column, 1) for column in family.outputs[0].columns)
    if view.shape[-1:] != (columns,):
        raise ValueError(f"the rows must have shape (N, {columns}); got {tuple(view.shape)}")
    if view.dtype.kind not in "fV" and not any(scales):
        return view  # The plan asks for its scale.
    rows = dequantized(backend.download(view), scales[0] if scales else None)
    return backend.upload(rows_by_image(rows, len(photo_sizes(photo_size, None))))
