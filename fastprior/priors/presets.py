"""Well-known models' priors, by name."""

from .. import _checks
from .layer import PriorBox
from .prior_set import PriorSet

_SSD_VARIANCES = (0.1, 0.1, 0.2, 0.2)

# The image's side, then for each layer: feature side, min size, max size, ratios, step.
_CAFFE = {
    "ssd300": (
        300,
        [
            (38, 30, 60, (2,), 8),
            (19, 60, 111, (2, 3), 16),
            (10, 111, 162, (2, 3), 32),
            (5, 162, 213, (2, 3), 64),
            (3, 213, 264, (2,), 100),
            (1, 264, 315, (2,), 300),
        ],
    ),
}


def preset_names() -> list[str]:
    return list(_CAFFE)


def preset(name: str, image_size: _checks.Size | None = None) -> PriorSet:
    """The priors of a model in `preset_names()`."""
    side, rows = _CAFFE[_checks.choice("preset", name, _CAFFE)]
    if image_size is not None and _checks.size("image_size", image_size) != (side, side):
        raise ValueError(f"preset {name!r} has a fixed image_size of {side}; got {image_size!r}")
    common = {"image_size": side, "variances": _SSD_VARIANCES, "dialect": "caffe"}
    return PriorSet.from_layers(
        (PriorBox(low, high, ratios, step=step, **common), cells)  # type: ignore[arg-type]
        for cells, low, high, ratios, step in rows
    )
