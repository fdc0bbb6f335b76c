"""Trains a small SSD on synthetic pictures, from a table of boxes to its mAP.

    python examples/train_ssd.py

It takes a few minutes on a CPU. Besides fastprior it needs PyTorch, OpenCV, pyarrow, and
torchmetrics with pycocotools.
"""

import argparse
import time

import cv2
import numpy as np
import pyarrow as pa
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchmetrics.detection import MeanAveragePrecision

import fastprior
from fastprior.losses import MultiBoxLoss

SHAPES = ["ellipse", "rectangle", "triangle"]
SIDE, BATCH, GREY = 128, 32, (114, 114, 114)
PRIORS = fastprior.default_boxes(
    [[2]] * 3, image_size=SIDE, feature_sizes=[16, 8, 4], scales=[0.12, 0.28, 0.55, 0.9]
)
PER_CELL = 4  # two squares, and the ratios 2 and 1 / 2


def synthetic_data(images: int, seed: int) -> fastprior.Annotations:
    """From a table with a row for each image, like a Parquet file or a Hugging Face data set."""
    random, rows = np.random.default_rng(seed), []
    for image in range(images):
        height, width, count = *random.integers(200, 320, 2).tolist(), random.integers(1, 5)
        sides = random.integers(30, 110, (count, 2))
        places = random.integers(0, [width, height] - sides)
        objects = {
            "bbox": np.hstack([places, sides]).tolist(),
            "category": random.choice(SHAPES, count).tolist(),
        }
        rows.append({"image_id": image, "height": height, "width": width, "objects": objects})
    table = pa.Table.from_pylist(rows)
    return fastprior.Annotations.from_table(table, box_format="xywh", class_names=SHAPES)


def photo_of(image: fastprior.Annotations) -> np.ndarray:
    """Stands for `cv2.imread`: noise, with a shape of any colour in each box."""
    random = np.random.default_rng(image.image_ids[0])
    photo = random.integers(0, 90, (*image.image_sizes[0], 3), np.uint8)
    for (x1, y1, x2, y2), label in zip(image.boxes.astype(int), image.labels, strict=True):
        y, x = np.ogrid[-1 : 1 : (y2 - y1) * 1j, -1 : 1 : (x2 - x1) * 1j]
        inside = [x**2 + y**2 <= 1, x**2 + y**2 <= 2, 2 * abs(x) <= y + 1][label - 1]
        photo[y1:y2, x1:x2][inside] = random.integers(130, 256, 3)
    return photo


class Batches:
    """The loader's `collate_fn`. A sample is an image's number and the seed of its view."""

    def __init__(self, data: fastprior.Annotations, augment: fastprior.Augmenter) -> None:
        self.data, self.augment = data, augment

    def __call__(self, samples: list[tuple[int, int]]) -> tuple[torch.Tensor, list[torch.Tensor]]:
        numbers, seeds = zip(*samples, strict=True)
        data = self.data[list(numbers)]
        views = self.augment(
            data.boxes, data.labels, data.counts, photo_sizes=data.image_sizes, seeds=seeds
        )
        pictures = [
            cv2.warpAffine(photo_of(image), matrix, (SIDE, SIDE), borderValue=GREY)
            for image, matrix in zip(data, views.warp_matrices, strict=True)
        ]
        truth = [torch.from_numpy(part) for part in (views.boxes, views.labels, views.counts)]
        return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2), truth


def convolution(inputs: int, outputs: int, stride: int) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU())


class SmallSSD(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.stem = nn.Sequential(convolution(3, 16, 2), convolution(16, 32, 2))
        self.stages = nn.ModuleList(
            nn.Sequential(convolution(inputs, width, 2), convolution(width, width, 1))
            for inputs in (32, width, width)
        )
        self.columns = 4, 1 + len(SHAPES)  # the deltas, and the logits with the background's
        outputs = PER_CELL * sum(self.columns)
        self.heads = nn.ModuleList(nn.Conv2d(width, outputs, 3, padding=1) for _ in self.stages)

    def forward(self, pictures: torch.Tensor) -> tuple[torch.Tensor, ...]:
        features, levels = self.stem(pictures / 255), []
        for stage, head in zip(self.stages, self.heads, strict=True):
            features = stage(features)
            levels.append(head(features).permute(0, 2, 3, 1).flatten(1))  # as the priors go
        return torch.cat(levels, 1).unflatten(1, (len(PRIORS), -1)).split(self.columns, 2)


def train(model: SmallSSD, data: fastprior.Annotations, epochs: int, device: str) -> None:
    batches = Batches(data, fastprior.Augmenter(SIDE, zoom_out=(1, 2), min_side=4))
    assigner, criterion = fastprior.Assigner(PRIORS), MultiBoxLoss()
    optimizer = torch.optim.AdamW(model.parameters())
    steps = epochs * -(-len(data) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)
    for epoch in range(epochs):
        samples, losses = [(i, epoch * len(data) + i) for i in range(len(data))], []
        loader = DataLoader(samples, BATCH, shuffle=True, num_workers=1, collate_fn=batches)
        for pictures, (boxes, labels, counts) in loader:
            targets = assigner(boxes.to(device), labels.to(device), counts)
            terms = criterion(*model(pictures.to(device)), targets)
            optimizer.zero_grad()
            terms.sum().backward()
            optimizer.step()
            schedule.step()
            losses.append(terms.detach())
        print("epoch {}: box {:.3f}, class {:.3f}".format(epoch, *torch.stack(losses).mean(0)))


@torch.no_grad()
def evaluate(model: SmallSSD, data: fastprior.Annotations, device: str) -> dict:
    stretch = fastprior.Augmenter(SIDE, zoom_out=None, min_ious=None, flip=None)
    loader = DataLoader(
        [(i, 0) for i in range(len(data))], BATCH, collate_fn=Batches(data, stretch)
    )
    metric = MeanAveragePrecision()
    for pictures, (boxes, labels, counts) in loader:
        outputs = model.eval()(pictures.to(device))
        found = fastprior.detect(PRIORS, *outputs, background=0, softmax=True, max_detections=100)
        images = zip(boxes.split(counts.tolist()), labels.split(counts.tolist()), strict=True)
        metric.update(found.to_dicts(), [{"boxes": a, "labels": b} for a, b in images])
    return metric.compute()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, default=2048)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()

    torch.manual_seed(0)
    start, model = time.perf_counter(), SmallSSD().to(options.device)
    train(model, synthetic_data(options.images, seed=0), options.epochs, options.device)
    scores = evaluate(model, synthetic_data(options.images // 8, seed=1), options.device)
    seconds = time.perf_counter() - start
    print(f"mAP {scores['map']:.3f}, at IoU 0.5 {scores['map_50']:.3f}, in {seconds:.0f} s")


if __name__ == "__main__":
    main()
