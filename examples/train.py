"""Trains torchvision's SSD300 or RetinaNet for a few steps on targets that fastprior makes.

The weights are random and the images synthetic. The targets are made in the DataLoader's
workers, or on the training device:

    python examples/train.py --model ssd300 --targets loader
    python examples/train.py --model retinanet --targets device
"""

import argparse
from functools import partial

import torch
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision.models import detection
from torchvision.ops import sigmoid_focal_loss

import fastprior
from fastprior.losses import MultiBoxLoss

CLASSES = 4  # with the background, 0


class Rectangles(Dataset):
    """Noise with up to three rectangles, whose colour is their class."""

    def __init__(self, length: int, side: int) -> None:
        self.length, self.side = length, side

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        random = partial(torch.rand, generator=torch.Generator().manual_seed(index))
        image, count = random(3, self.side, self.side) / 4, (index + 3) % 4
        corners = random(count, 2) * 0.5
        boxes = torch.cat([corners, corners + 0.1 + random(count, 2) * 0.4], dim=1) * self.side
        labels = (random(count) * (CLASSES - 1)).long() + 1
        for (x1, y1, x2, y2), label in zip(boxes.long(), labels, strict=True):
            image[label - 1, y1:y2, x1:x2] = 1
        return image, boxes, labels


def build(name: str) -> tuple[torch.nn.Module, fastprior.Assigner, int]:
    """The model, its assigner and the side of its images."""
    untrained = {"weights": None, "weights_backbone": None, "num_classes": CLASSES}
    if name == "ssd300":
        side, priors = 300, fastprior.preset("ssd300-torchvision")
        model, rule = detection.ssd300_vgg16(**untrained, image_std=[1, 1, 1]), "ssd"
    else:
        side, priors = 256, fastprior.preset("retinanet", 256)
        model = detection.retinanet_resnet50_fpn(**untrained, min_size=side, max_size=side)
        rule = "retinanet"
    # With "skip", a call on a GPU does not wait. Wrong units or counts are reported late.
    return model, fastprior.Assigner(priors, rule=rule, invalid="skip"), side


def collate(samples: list, assigner: fastprior.Assigner | None) -> dict:
    images, boxes, labels = zip(*samples, strict=True)
    batch = {"images": torch.stack(images)}
    if assigner is not None:
        # As a dict, so that the DataLoader can pin the tensors.
        return batch | vars(assigner(boxes, labels))
    counts = [len(part) for part in boxes]
    return batch | {"boxes": torch.cat(boxes), "labels": torch.cat(labels), "counts": counts}


def targets_of(batch: dict, assigner: fastprior.Assigner, device: str) -> fastprior.Targets:
    if "matched" in batch:
        return fastprior.Targets(
            *(batch[name].to(device) for name in ("matched", "labels", "deltas"))
        )
    return assigner(batch["boxes"].to(device), batch["labels"].to(device), batch["counts"])


def ssd_loss(head: dict, targets: fastprior.Targets) -> dict:
    boxes, classes = MultiBoxLoss()(head["bbox_regression"], head["cls_logits"], targets)
    return {"bbox_regression": boxes, "classification": classes}


def retinanet_loss(head: dict, targets: fastprior.Targets) -> dict:
    """L1 on the positives and focal loss on all that are not ignored, averaged image by image."""
    positive, counted = targets.matched >= 0, targets.matched != -2
    wanted = functional.one_hot(targets.labels.clamp(min=0), CLASSES) * positive[..., None]
    errors = sigmoid_focal_loss(head["cls_logits"], wanted.float()).sum(2)
    boxes = (head["bbox_regression"] - targets.deltas).abs().sum(2)
    count = positive.sum(1).clamp(min=1)
    return {
        "bbox_regression": ((boxes * positive).sum(1) / count).mean(),
        "classification": ((errors * counted).sum(1) / count).mean(),
    }


def losses(model: torch.nn.Module, images: torch.Tensor, targets: fastprior.Targets) -> dict:
    features = model.backbone(model.transform.normalize(images))
    loss = ssd_loss if isinstance(model, detection.ssd.SSD) else retinanet_loss
    return loss(model.head(list(features.values())), targets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", choices=["ssd300", "retinanet"], default="ssd300")
    parser.add_argument("--targets", choices=["loader", "device"], default="loader")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, default=3)
    options = parser.parse_args()

    torch.manual_seed(0)
    model, assigner, side = build(options.model)
    model.to(options.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    collate_fn = partial(collate, assigner=assigner if options.targets == "loader" else None)
    loader = DataLoader(
        Rectangles(2 * options.steps, side), 2, num_workers=2, collate_fn=collate_fn
    )
    for step, batch in enumerate(loader):
        targets = targets_of(batch, assigner, options.device)
        loss = sum(losses(model, batch["images"].to(options.device), targets).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: loss {loss.item():.4f}")
    fastprior.synchronize(loss)  # It raises what a GPU has found in the last batches.


if __name__ == "__main__":
    main()
