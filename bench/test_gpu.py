"""Today's assigners and postprocessors on a GPU, beside their originals on the same GPU.

Each time runs from a call to its finished result, and every side allocates its results.
"""

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map_only

import fastprior
from fixtures import originals, scenes
from fixtures.heads import synthetic_outputs
from fixtures.losses import loss_job

pytestmark = pytest.mark.filterwarnings("ignore:.*(autocast|torch.jit).*")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PHOTO = (480, 640)
VALIDATION = {"score_threshold": 0.001, "multi_label": True}


@pytest.fixture
def side(size):
    """Without a GPU these run on the CPU's tensors, but only to see that they work."""
    if DEVICE == "cpu" and size(True, False):
        pytest.skip("needs a GPU")
    return (size(640, 128),) * 2


def finished(call):
    def wait_for_it():
        result = call()
        torch.get_device_module(DEVICE).synchronize()
        return result

    return wait_for_it


def on_gpu(array):
    return torch.tensor(array).to(DEVICE)


def equal_to(expected):
    def check(found):
        for name, part in vars(expected).items():
            if part is not None:
                np.testing.assert_array_equal(getattr(found, name).cpu(), part)

    return check


def compare_assigners(measure, title, case, who):
    expected = case.run()
    if who == "original":
        with torch.device(DEVICE):
            peer = originals.original(case)
        with originals.stable_topk():
            turned = (peer.read(peer.call())[0] != expected.matched).sum()
        # A GPU fuses PyTorch's products, which can turn a tie.
        assert turned <= (expected.matched >= 0).sum() // 100
        return measure(title, peer.library, finished(peer.call))
    # Ultralytics takes padded boxes, and the others a tensor for each image.
    if case.name in ("task-aligned", "end-to-end"):
        labels, boxes, mask = (part.to(DEVICE) for part in originals.padded(case))
        batch = boxes, labels[..., 0], mask[..., 0].bool()
    else:
        batch = [list(map(on_gpu, parts)) for parts in (case.boxes, case.labels)]
    inputs = {name: on_gpu(value) for name, value in case.inputs.items()}
    assigner = case.assigner()
    return measure(title, who, finished(lambda: assigner(*batch, **inputs)), equal_to(expected))


@pytest.mark.parametrize("who", ["fastprior", "original"])
@pytest.mark.parametrize("name", scenes.STOCK)
def test_a_batch(measure, annotations, side, size, name, who):
    case = scenes.case(name, *scenes.letterboxed(annotations, side, images=size(16, 2)), side)
    compare_assigners(measure, f"GPU: {name} x {len(case.boxes)}", case, who)


@pytest.mark.parametrize("who", ["fastprior", "original"])
@pytest.mark.parametrize("name", ["task-aligned", "simota", "atss", "max-iou"])
def test_a_crowd(measure, side, size, name, who):
    case = scenes.case(name, *scenes.crowd(size(1000, 20), np.array(side)), side)
    compare_assigners(measure, f"GPU: {name}, one image of 1,000 boxes", case, who)


@pytest.mark.parametrize("who", ["fastprior", "Ultralytics"])
@pytest.mark.parametrize("images", [1, 32])
@pytest.mark.parametrize("settings", [{}, VALIDATION], ids=["defaults", "validation"])
def test_yolov8(measure, side, settings, images, who):
    import torchvision  # noqa: F401  Ultralytics then takes its NMS, which is the quicker.
    from ultralytics.utils.nms import non_max_suppression
    from ultralytics.utils.ops import scale_boxes

    post = fastprior.Postprocessor("yolov8", side, **settings)
    (output,) = synthetic_outputs(post, images=images)
    expected, given = post(output, PHOTO), on_gpu(output)
    title = f"GPU: yolov8 x {images}{' for validation' if settings else ''}"
    if who == "fastprior":
        return measure(title, who, finished(lambda: post(given, PHOTO)), equal_to(expected))

    def call():
        work[:, :4] = given[:, :4]  # It overwrites the boxes that it is given.
        limits = settings.get("score_threshold", 0.25), 0.7
        found = non_max_suppression(work, *limits, multi_label=bool(settings), max_time_img=100)
        for rows in found:
            rows[:, :4] = scale_boxes(side, rows[:, :4], PHOTO)
        return found

    def check(found):
        np.testing.assert_array_equal(torch.cat(found)[:, 4].cpu(), expected.scores)

    work = given.clone()
    return measure(title, who, finished(call), check)


@pytest.mark.parametrize("who", ["fastprior", "Ultralytics"])
@pytest.mark.parametrize("name", ["yolo11n", "yolo26n"])
def test_a_loss(measure, annotations, side, size, name, who):
    boxes, labels = scenes.letterboxed(annotations, side, images=size(16, 2))
    job = loss_job(name, boxes, labels, side).converted(DEVICE)
    job = job._replace(arguments=tree_map_only(torch.Tensor, lambda x: x.to(DEVICE), job.arguments))
    model = job.trainee.model.to(DEVICE)
    model.criterion = model.init_criterion()
    with originals.stable_topk():
        total, _ = job.total_step()
    if who == "fastprior":
        job.trainee.install()

    def check(found):
        torch.testing.assert_close(found[0], total, rtol=1e-3, atol=0)

    measure(f"GPU: loss of {name} x {len(boxes)}", who, finished(job.total_step), check)
