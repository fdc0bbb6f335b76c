"""Takes a torchvision SSD's raw head outputs to the same detections as the model's own.

The weights are random and the images synthetic, so the detections mean nothing in themselves.
"""

import torch
from torchvision.models import detection

import fastprior


def main() -> None:
    torch.manual_seed(0)
    untrained = {"weights": None, "weights_backbone": None, "image_std": [1, 1, 1]}
    model = detection.ssd300_vgg16(**untrained).eval()
    images = torch.rand(2, 3, 300, 300)
    with torch.no_grad():
        expected = model(list(images))
        head = model.head(list(model.backbone(model.transform.normalize(images)).values()))

    priors = fastprior.preset("ssd300-torchvision")
    scores = head["cls_logits"].softmax(dim=-1)
    detections = fastprior.detect(priors, head["bbox_regression"], scores, background=0)

    for image, (ours, theirs) in enumerate(zip(detections, expected, strict=True)):
        torch.testing.assert_close(ours.labels, theirs["labels"])
        torch.testing.assert_close(ours.scores, theirs["scores"])
        torch.testing.assert_close(ours.boxes, theirs["boxes"], atol=1e-3, rtol=0)
        print(f"image {image}: {len(ours.boxes)} detections, the same as torchvision's")


if __name__ == "__main__":
    main()
