"""Seeded boxes and priors that make ties, rounding and pruning matter."""

import numpy as np


def lattice_boxes(random, count, extent=12, longest=6):
    """Small whole numbers: many repeats and equal IoUs."""
    corner = random.integers(0, extent, (count, 2))
    return np.hstack([corner, corner + random.integers(1, longest + 1, (count, 2))]).astype(float)


def irregular_boxes(random, count, extent=12):
    corner, sides = (
        random.uniform(-1, extent, (count, 2)),
        np.exp(random.normal(0.5, 1, (count, 2))),
    )
    return np.hstack([corner, corner + sides])


def grid_boxes(random, count, extent=12):
    """A few shapes on a grid with an odd step, so that equal IoUs differ by rounding."""
    cells = max(1, round((count / 3) ** 0.5))
    centres = (np.indices((cells, cells)).reshape(2, -1).T[:, None] + 0.5) * extent / cells
    halves = random.uniform(0.5, 3, (3, 2))
    return np.concatenate([centres - halves, centres + halves], axis=-1).reshape(-1, 4)


def clipped_boxes(random, count, extent=12):
    """Some are flattened to no area at all."""
    return grid_boxes(random, count, extent).clip(2, extent - 2)


PRIOR_KINDS = [lattice_boxes, irregular_boxes, grid_boxes, clipped_boxes]


def mixed_boxes(random, count, priors):
    """Boxes on the lattice, anywhere, tiny, far away, equal to priors and to each other."""
    tiny = irregular_boxes(random, count)
    tiny[:, 2:] = tiny[:, :2] + random.uniform(0.001, 0.3, (count, 2))
    exact = priors[(priors[:, 2:] > priors[:, :2]).all(axis=1)][:count]
    far = lattice_boxes(random, count // 4) + 100
    pool = np.vstack(
        [lattice_boxes(random, count), irregular_boxes(random, count), tiny, exact, far]
    )
    return random.choice(pool[random.permutation(len(pool))[: 2 * count]], count).astype(
        priors.dtype
    )
