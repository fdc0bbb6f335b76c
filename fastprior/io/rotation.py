"""The upright box around a rotated one."""

import math
from typing import Any

Corners = tuple[float, float, float, float]


def cvat_angle(attribute: Any) -> float:
    """CVAT's `rotation`, in radians. A user's own attribute of that name may hold words."""
    try:
        degrees = float(str(attribute))
    except ValueError:
        return 0.0
    return math.radians(degrees) if math.isfinite(degrees) else 0.0


def rotated_hull(corners: Corners, angle: float) -> Corners:
    """Of a box turned about its centre. An invalid box stays as it is, so that nothing mends it."""
    x1, y1, x2, y2 = corners
    if not (angle and x2 > x1 and y2 > y1):
        return corners
    # Rounded, so that a quarter turn is exact.
    cos, sin = (abs(round(turn(angle), 12)) for turn in (math.cos, math.sin))
    x, y, width, height = (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1
    across, down = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
    return x - across, y - down, x + across, y + down
