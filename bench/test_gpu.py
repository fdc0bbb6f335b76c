"""On a GPU: wall time from PyTorch tensors to finished results, beside torchvision and the floor.

Without a GPU they are skipped. Run only to see that they work, they use the CPU in its place.
"""

import numpy as np
import pytest

import fastprior

from . import peers
from .jobs import coco_job, crowded_job
from .test_inference import head_outputs

torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def device(size):
    return "cuda" if torch.cuda.is_available() else size(None, "cpu") or pytest.skip("needs a GPU")


@pytest.fixture
def finished(measure, device):
    def run(job, side, call, check=None):
        def call_and_wait():
            result = call()
            if device == "cuda":
                torch.cuda.synchronize()
            return result

        measure(f"GPU: {job}", side, call_and_wait, check)

    return run


@pytest.fixture(scope="module", params=["ssd300", "retinanet", "crowded"])
def job(request, annotations, size, device):
    if request.param == "crowded":
        return crowded_job(4, size(1000, 5), size(800, 128))
    if request.param == "retinanet":
        return coco_job(annotations, "retinanet", size(256, 2), size(800, 128))
    return coco_job(annotations, "ssd300", size(64, 2))


@pytest.mark.parametrize(
    "side", ["fastprior, out=", "fastprior, allocating", "floor", "torchvision"]
)
def test_assign(job, finished, device, side):
    assigner = fastprior.Assigner(job.priors, invalid="skip")
    batch = (
        torch.tensor(job.boxes, device=device),
        torch.tensor(job.labels, device=device),
        job.counts,
    )
    out, on_cpu = assigner(*batch), assigner(*job.batch).matched
    np.testing.assert_array_equal(out.matched.cpu(), on_cpu)

    def check(result):
        # On CUDA its matcher lets a race decide between boxes that want one prior.
        differing = torch.stack([image[0] for image in result]) != out.matched
        assert differing.sum() <= len(job.boxes) // 4 * (device == "cuda")

    if side == "torchvision":
        call = peers.torchvision_assigner(job.priors, job.priors.variances, device=device)(
            *job.images
        )
        finished(job.title, side, call, check)
    elif side == "floor":
        whole = torch.empty(sum(part.numel() for part in vars(out).values()), device=device)
        finished(job.title, side, whole.zero_)
    else:
        finished(job.title, side, lambda: assigner(*batch, out=out if "out=" in side else None))


@pytest.mark.parametrize(
    "side",
    ["fastprior, out=", "fastprior, allocating", "mirror", "floor", "torchvision", "torch.compile"],
)
def test_iou(finished, device, size, side):
    box_iou, shape = pytest.importorskip("torchvision.ops").box_iou, size((10_000, 20_000), (3, 50))
    torch.manual_seed(0)
    a, b = (torch.rand(n, 2, 2, device=device).cumsum(1).flatten(1) for n in shape)
    expected = fastprior.box_iou(a, b)
    out, compiled = (
        torch.empty_like(expected),
        torch.compile(box_iou, backend=size("inductor", "eager")),
    )
    call = {
        "fastprior, out=": lambda: fastprior.box_iou(a, b, out=out),
        "fastprior, allocating": lambda: fastprior.box_iou(a, b),
        "mirror": lambda: fastprior.mirror.box_iou(a, b, out),
        "floor": out.zero_,
        "torchvision": lambda: box_iou(a, b),
        "torch.compile": lambda: compiled(a, b),
    }[side]
    check = None if side == "floor" else lambda result: torch.testing.assert_close(result, expected)
    finished("IoU, {:,} x {:,}".format(*shape), side, call, check)


@pytest.mark.parametrize("side", ["fastprior, out=", "mirror", "floor"])
def test_priors(finished, device, size, side):
    cells = size(4096, 8)
    layer = fastprior.PriorBox(30, 60, 2, image_size=8 * cells, dialect="bigdl")
    out = torch.empty(layer.output_shape(cells), device=device)
    call = {
        "fastprior, out=": lambda: layer.generate(cells, out=out),
        "mirror": lambda: fastprior.mirror.prior_box(layer, cells, out),
        "floor": out.zero_,
    }[side]

    def check(result):
        assert side == "floor" or np.array_equal(result.cpu(), layer.generate(cells))

    finished(f"Priors, a {cells} x {cells} map", side, call, check)


@pytest.mark.parametrize("side", ["fastprior", "torchvision"])
def test_detect(finished, device, size, monkeypatch, side):
    priors, images = fastprior.preset("ssd300-torchvision"), size(32, 1)
    deltas, scores = (
        torch.tensor(part, device=device).repeat(images, 1, 1)
        for part in head_outputs(priors, "trained")
    )

    def ours():
        return fastprior.detect(priors, deltas, scores, background=0)

    def check(found):
        torch.testing.assert_close(torch.cat([image["labels"] for image in found]), ours().labels)

    title = f"detect, SSD300 x {images}"
    if side == "fastprior":
        finished(title, side, ours)
    else:
        finished(title, side, peers.torchvision_detect(priors, deltas, scores, monkeypatch), check)
