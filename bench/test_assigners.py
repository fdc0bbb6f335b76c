"""The assigners of today's detectors beside their originals. Every side allocates its results."""

import numpy as np
import pytest
import torch

from fixtures import originals, scenes

pytestmark = pytest.mark.filterwarnings("ignore:.*(autocast|torch.jit).*")


@pytest.fixture(scope="module")
def side(size):
    return (size(640, 128),) * 2


@pytest.fixture(scope="module")
def images(annotations, side, size):
    return scenes.letterboxed(annotations, side, images=size(16, 2))


def compare(measure, title, case, who, slow=False):
    if who == "original":
        peer = originals.original(case)
        return measure(title, peer.library, peer.call, slow=slow)

    def check(ours):
        turned, error = originals.differences(case, ours)
        assert (turned, error <= 1e-5) == (0, True)

    assigner = case.assigner()
    return measure(title, who, lambda: assigner(case.boxes, case.labels, **case.inputs), check)


@pytest.mark.parametrize("who", ["fastprior", "original"])
@pytest.mark.parametrize(
    ("name", "state"),
    [
        (name, state)
        for name in scenes.STOCK
        for state in (("half-trained", "untrained") if name in scenes.PREDICTING else ("",))
    ],
)
def test_a_batch(measure, images, side, name, state, who):
    case = scenes.case(name, *images, side, trained=state != "untrained")
    compare(measure, f"Assigner {name} x {len(case.boxes)} {state}", case, who)


@pytest.mark.parametrize("who", ["fastprior", "original"])
def test_a_crowd(measure, side, size, who):
    case = scenes.case("task-aligned", *scenes.crowd(size(1000, 20), np.array(side)), side)
    compare(measure, f"Assigner task-aligned, one image of {len(case.boxes[0])} boxes", case, who)


@pytest.mark.parametrize("count", [1000, 10_000])
@pytest.mark.parametrize(
    "name", ["task-aligned", "atss", "simota", "soft-label", "fcos", "max-iou"]
)
def test_growth(measure, side, size, name, count):
    case = scenes.case(name, *scenes.crowd(size(count, count // 100), np.array(side)), side)
    assigner, title = case.assigner(), f"Assigner {name}, one crowded image"
    measure(title, f"{count} boxes", lambda: assigner(case.boxes, case.labels, **case.inputs))


@pytest.mark.parametrize("who", ["fastprior's adapter", "Ultralytics"])
def test_with_one_hot_scores(measure, images, side, who):
    """Ultralytics' loss wants a (B, P, C) tensor, which takes most of the adapter's time."""
    from fastprior.adapters.ultralytics import TaskAlignedAssigner

    case = scenes.case("task-aligned", *images, side)
    title, call = "Task-aligned, Ultralytics' five tensors", originals.original(case).call
    if who == "Ultralytics":
        return measure(title, who, call)
    with originals.stable_topk():
        theirs = call()
    settings, arguments = originals.ultralytics_arguments(case)
    ours = TaskAlignedAssigner(*settings)

    def check(found):
        torch.testing.assert_close(found, theirs, atol=1e-5, rtol=0)

    return measure(title, who, lambda: ours(*arguments), check)


@pytest.mark.parametrize("who", ["fastprior's adapter", "torchvision"])
def test_roi_heads(measure, images, side, size, who):
    from torchvision.models.detection.roi_heads import RoIHeads

    from fastprior.adapters.torchvision import install

    heads = RoIHeads(None, None, None, 0.5, 0.5, 512, 0.25, None, 0.05, 0.5, 100)
    boxes, labels = ([torch.tensor(part) for part in parts] for parts in images)
    corners = torch.rand(
        len(boxes), size(2000, 50), 2, 2, generator=torch.Generator().manual_seed(0)
    )
    proposals = heads.add_gt_proposals(list(corners.sort(2).values.flatten(2) * side[0]), boxes)
    theirs = heads.assign_targets_to_proposals(proposals, boxes, labels)
    if who != "torchvision":
        install(heads)
    measure(
        f"RoI heads, {len(boxes)} images of {corners.shape[1]} proposals",
        who,
        lambda: heads.assign_targets_to_proposals(proposals, boxes, labels),
        lambda found: torch.testing.assert_close(found, theirs),
    )
