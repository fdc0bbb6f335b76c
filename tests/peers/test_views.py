"""The Augmenter beside torchvision's transforms, OpenCV's pixels, and a DataLoader's workers."""

import cv2
import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision import tv_tensors
from torchvision.transforms import v2

from fastprior import Augmenter

from ..processes import run_script
from ..views.test_views import crops

SIZE = 120, 160
BOXES = np.float32([[10, 20, 110, 100], [90, 5, 150, 60], [3, 100, 12, 112]])


def torchvisions_views(count, zooms):
    """Each crop on the photo, and how many boxes it keeps."""
    torch.manual_seed(0)
    zoom, crop, found = v2.RandomZoomOut(), v2.RandomIoUCrop(), []
    for _ in range(count):
        left = top = right = bottom = 0
        if zooms and torch.rand(1) < zoom.p:
            left, top, right, bottom = zoom.make_params([torch.empty(0, *SIZE)])["padding"]
        size = SIZE[0] + top + bottom, SIZE[1] + left + right
        boxes = tv_tensors.BoundingBoxes(BOXES + [left, top] * 2, format="XYXY", canvas_size=size)
        whole = {"left": 0, "top": 0, "height": size[0], "width": size[1]}
        drawn = whole | {"is_within_crop_area": np.ones(3)} | crop.make_params([boxes])
        x, y, kept = drawn["left"] - left, drawn["top"] - top, drawn["is_within_crop_area"].sum()
        found.append([x, y, drawn["width"], drawn["height"], int(kept)])
    return np.array(found)


@pytest.mark.parametrize("zooms", [False, True])
def test_crops_have_torchvisions_distribution(zooms):
    theirs, count = torchvisions_views(1500, zooms), 30_000

    def least_p_value(**settings):
        augment = Augmenter(100, zoom_out=(1, 4) if zooms else None, min_side=0, **settings)
        found = augment(np.tile(BOXES, (count, 1, 1)), photo_sizes=SIZE, seeds=np.arange(count))
        crop = crops(found.matrices, 100).round()
        ours = np.c_[crop[:, :2], crop[:, 2:] - crop[:, :2], found.counts]
        return min(
            ks_2samp(a, b, method="asymp").pvalue for a, b in zip(ours.T, theirs.T, strict=True)
        )

    assert least_p_value() > 0.01
    assert least_p_value(min_ious=(0, 0.1, 0.3, 1, 1)) < 1e-4  # The test can tell.


@pytest.mark.parametrize("degrees", [0, 45])
def test_the_boxes_are_where_opencv_puts_their_pixels(degrees):
    """A painted box's centre of mass shows an error of a small part of a pixel."""
    photo, box, side = np.zeros(SIZE, "float32"), [[60, 40, 100, 70]], 400
    photo[40:70, 60:100] = 1
    found = Augmenter(side, degrees=degrees)([box] * 40, photo_sizes=SIZE, seeds=range(40))
    whole = np.flatnonzero((found.boxes.min(1) > 8) & (found.boxes.max(1) < side - 8))
    assert (len(whole) > 20, found.counts.tolist()) == (True, [1] * 40)

    def errors(matrices):
        for view in whole:
            warped, moved = cv2.warpAffine(photo, matrices[view], (side, side)), found.boxes[view]
            ys, xs = np.nonzero(warped > 0.5)
            painted = [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]
            centre = [np.average(np.arange(side) + 0.5, weights=warped.sum(a)) for a in (0, 1)]
            yield abs(centre - (moved[:2] + moved[2:]) / 2).max(), abs(painted - moved).max()

    centres, edges = np.max(list(errors(found.warp_matrices)), 0)
    assert centres < 0.15  # OpenCV rounds each place to 1 / 32 of a pixel of the photo.
    assert edges < (4 if degrees else 0.7)  # Interpolation rounds a turned box's corners off.
    assert np.max(list(errors(found.matrices)), 0)[0] > 1


def test_workers_draw_the_parents_views(tmp_path):
    script = """
        import functools, torch, fastprior
        from torch.utils.data import DataLoader
        def collate(augment, samples):
            seeds, boxes = zip(*samples)
            return augment(boxes, photo_sizes=200, seeds=seeds)
        if __name__ == "__main__":
            corners = torch.rand(128, 10, 2, 2, generator=torch.Generator().manual_seed(0))
            samples = list(enumerate(corners.cumsum(2).flatten(2) * 100))
            step = functools.partial(collate, fastprior.Augmenter(300, degrees=5))
            expected = step(samples)
            assert fastprior.cpu.runtime.launch._pools
            for method in ("fork", "spawn"):
                workers = {"num_workers": 2, "multiprocessing_context": method, "timeout": 300}
                batches = list(DataLoader(samples, 16, collate_fn=step, **workers))
                for name in "boxes", "counts", "warp_matrices":
                    found = torch.cat([getattr(batch, name) for batch in batches])
                    assert torch.equal(found, getattr(expected, name))
            print(len(batches))
    """
    assert run_script(tmp_path, script, NUMBA_NUM_THREADS="2") == "8"
