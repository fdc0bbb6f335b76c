"""From an exported model's raw outputs to boxes on the photo."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypedDict, Unpack, overload

import numpy as np

from .._backends.choose import backend_for
from .._core.types import FLOAT32, NumPyArray
from .._util import checks
from .._util.dynamo import uncompiled
from .._util.kinds import AnyArray, FilePath, Kind, Numbers, Size
from .._util.subnormals import flushes_subnormals
from ..priors.prior_set import PriorSet
from ..targets import Detections
from .families import FamilyName, named_row
from .family import Anchors, BoxCoding, Clip, Family
from .frames import Pair
from .grids import priors_of
from .layouts import slots_of
from .letterbox import Resize
from .onnx_files import OnnxModel, family_of
from .outputs import HostOutputs, KindOutputs, Quantization, dequantized, named_arrays
from .photos import Photo, input_size
from .plans import Plan, plan_for
from .running import run, run_on_arrays


class Settings(TypedDict, total=False):
    """The fields of a Family that are most often changed."""

    score_threshold: float
    iou_threshold: float | None
    max_detections: int | None
    multi_label: bool
    agnostic: bool
    anchors: Anchors
    strides: Sequence[int]
    classes: int | None
    top_k: int | None
    logits: bool
    coding: BoxCoding
    bins: int
    variances: Numbers
    weighted: bool
    resize: Resize
    clip: Clip
    keep_classes: Sequence[int] | None
    class_names: Sequence[str] | None
    points: int
    visibility: bool
    prototypes: int
    normalized: bool


@dataclass(frozen=True, init=False, repr=False)
class Postprocessor:
    """Turns one family of models' raw outputs into detections, as the family's own code does.

    Args:
        name: One of `postprocessor_names()`, or a `Family` of your own.
        image_size: The network's input, as (height, width) or one number. By default the family's.
        settings: Fields of the `Family` to change, such as score_threshold, iou_threshold,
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
    _plans: Callable[[Pair, tuple[Any, ...], bool], Plan] = dataclasses.field(compare=False)

    @uncompiled
    def __init__(
        self,
        name: FamilyName | Family,
        image_size: Size | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        self._set_up(*named_row("name", name), image_size, settings)

    @classmethod
    @uncompiled
    def from_onnx(
        cls,
        model: FilePath | OnnxModel,
        family: FamilyName | Family | None = None,
        image_size: Size | None = None,
        **settings: Unpack[Settings],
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

    def _set_up(self, name: str, row: Family, image_size: Size | None, settings: Settings) -> None:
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
        plans = functools.lru_cache(256)(functools.partial(plan_for, name, family, priors))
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
            quantization: For outputs of integers, (scale, zero point); or a sequence or dict
                like `outputs`, with a pair for each.

        Returns:
            Float32 detections of the outputs' kind, with any points, masks or rotated boxes.

        >>> outputs = {"boxes": np.zeros((2, 1917, 4)), "scores": np.zeros((2, 1917, 91))}
        >>> outputs["scores"][1, 0, 18] = 0.8
        >>> Postprocessor("tf-ssd")(outputs, [(480, 640), (720, 1280)]).counts.tolist()
        [0, 1]
        """
        arrays, flushes = named_arrays(outputs, self.family), flushes_subnormals()
        size = self.image_size
        if image_size is not None:
            size = input_size(image_size)
            if size != self.image_size and self.family.dynamic is False:
                raise ValueError(
                    f"image_size is {size}, but the model's input is {self.image_size}"
                )
        elif self.family.dynamic:
            self._check_size_is_needless(photo_size)
        own = [(key, a.shape, a.strides, a.dtype) for key, a in arrays if type(a) is np.ndarray]
        if len(own) == len(arrays):
            plan = self._plans(size, tuple(own), flushes)
            if not plan.copies:
                return run_on_arrays([array for _, array in arrays], photo_size, plan)
        with backend_for([("an output", array) for _, array in arrays]) as backend:
            views, given = [], []
            for key, array in arrays:
                view = backend.view("an output", array)
                if view.dtype.kind in "iub":
                    view = dequantized(backend, key, view, quantization)
                views.append(view)
                given.append((key, view.shape, view.strides, view.dtype))
            plan = self._plans(size, tuple(given), flushes)
            if plan.copies:
                for i in plan.copies:
                    views[i] = view = backend.convert(views[i], FLOAT32)
                    given[i] = given[i][0], view.shape, view.strides, view.dtype
                plan = self._plans(size, tuple(given), flushes)
            return run(backend, views, photo_size, plan)

    def _check_size_is_needless(self, photo_size: Any) -> None:
        """Only fractions of a photo that fills the input can do without the input's size."""
        is_fraction = self.family.normalized and self.family.resize == "stretch"
        if not is_fraction or photo_size is None:
            raise ValueError(
                f"the input of {self.name} has no fixed size here, and its outputs do not tell it: "
                f"pass {'photo_size, or ' * is_fraction}image_size, the input's (height, width)"
            )
