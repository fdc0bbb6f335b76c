"""Untrained models of the four libraries, each with a function that gives a batch's loss."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

import fastprior

from . import originals  # noqa: F401  It prepares the imports of Ultralytics and mmdetection.

CLASSES = 80


class Trainee(NamedTuple):
    library: str
    model: torch.nn.Module
    loss: Callable  # of images, and each one's pixel corners and labels

    def install(self):
        return importlib.import_module(f"fastprior.adapters.{self.library}").install(self.model)

    def step(self, boxes, labels, size):
        """The loss and all gradients, with the same images and random draws each time."""
        torch.manual_seed(0)
        self.model.zero_grad()
        device = next(self.model.parameters()).device
        tensors = ([torch.tensor(x, device=device) for x in parts] for parts in (boxes, labels))
        loss = self.loss(torch.rand(len(boxes), 3, *size, device=device), *tensors)
        loss.backward()
        return loss.detach(), [p.grad for p in self.model.parameters() if p.grad is not None]


def build(name, device="cpu"):
    torch.manual_seed(0)
    trainee = next(make(name) for make, names in MODELS.items() if name in names)
    trainee.model.to(device).train()
    return trainee


def _fractions(boxes, images):
    scale = boxes.new_tensor([images.shape[3], images.shape[2]] * 2)
    return fastprior.box_convert(boxes / scale, "xyxy", "cxcywh")


def _ultralytics(name):
    from ultralytics import YOLO
    from ultralytics.cfg import get_cfg

    model = YOLO(f"{name}.yaml").model
    model.args = get_cfg()

    def loss(images, boxes, labels):
        owners = torch.repeat_interleave(torch.tensor([len(own) for own in boxes]))
        batch = {
            "img": images,
            "batch_idx": owners.float(),
            "cls": torch.cat(labels)[:, None] * (not name.endswith("pose")),  # It has one class.
        }
        if name.endswith("pose"):
            batch["keypoints"] = torch.rand(len(owners), 17, 3)
        if name.endswith("seg"):
            batch["masks"] = torch.randint(
                2, (len(images), *(side // 4 for side in images.shape[2:]))
            )
        batch["bboxes"] = _fractions(torch.cat(boxes), images)
        return model({key: value.to(images.device) for key, value in batch.items()})[0].sum()

    return Trainee("ultralytics", model, loss)


def _transformers(name):
    import transformers

    stages = ["stage4"] if name == "detr" else ["stage2", "stage3", "stage4"]
    shape = {
        "layer_type": "basic",
        "embedding_size": 32,
        "depths": [1] * 4,
        "hidden_sizes": [32, 64, 128, 256],
    }
    settings = {"num_labels": CLASSES, "auxiliary_loss": True, "encoder_layers": 1}
    if name == "rt_detr":
        backbone = transformers.RTDetrResNetConfig(**shape, out_features=stages)
        settings |= {"encoder_in_channels": shape["hidden_sizes"][1:]}
    else:
        backbone = transformers.ResNetConfig(**shape, out_features=stages)
    config = transformers.AutoConfig.for_model(name, backbone_config=backbone, **settings)
    model = transformers.AutoModelForObjectDetection.from_config(config)

    def loss(images, boxes, labels):
        pairs = zip(boxes, labels, strict=True)
        targets = [
            {"boxes": _fractions(own, images), "class_labels": names} for own, names in pairs
        ]
        return model(pixel_values=images, labels=targets).loss

    return Trainee("transformers", model, loss)


def _torchvision(name):
    from torchvision.models import detection
    from torchvision.ops.feature_pyramid_network import LastLevelP6P7

    def pyramid(**levels):
        make = detection.backbone_utils.resnet_fpn_backbone
        norm = {"norm_layer": torch.nn.BatchNorm2d, "trainable_layers": 5}
        return make(backbone_name="resnet18", weights=None, **norm, **levels)

    if name == "ssd":
        model = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    elif name == "faster_rcnn":
        model = detection.FasterRCNN(pyramid(), CLASSES + 1, box_batch_size_per_image=64)
    else:
        backbone = pyramid(returned_layers=[2, 3, 4], extra_blocks=LastLevelP6P7(256, 256))
        model = (detection.FCOS if name == "fcos" else detection.RetinaNet)(backbone, CLASSES + 1)

    def loss(images, boxes, labels):
        model.transform.min_size, model.transform.max_size = (min(images.shape[2:]),), 10_000
        targets = [{"boxes": own, "labels": n + 1} for own, n in zip(boxes, labels, strict=True)]
        return sum(model(list(images), targets).values())

    return Trainee("torchvision", model, loss)


def _mmdet(name):
    import mmdet
    from mmdet.registry import MODELS
    from mmdet.structures import DetDataSample
    from mmengine import Config, init_default_scope
    from mmengine.model import revert_sync_batchnorm
    from mmengine.structures import InstanceData

    init_default_scope("mmdet")
    # The configurations that mmdetection ships, without pretrained weights.
    config = Config.fromfile(Path(mmdet.__path__[0], ".mim", "configs", _MMDET[name])).model
    config.backbone.init_cfg = config.data_preprocessor = None
    if config.backbone.type == "ResNet":
        config.backbone.depth, config.neck.in_channels = 18, [64, 128, 256, 512]
    model = revert_sync_batchnorm(MODELS.build(config))

    def loss(images, boxes, labels):
        sizes = dict.fromkeys(("img_shape", "pad_shape"), tuple(images.shape[2:]))
        samples = [
            DetDataSample(metainfo=sizes, gt_instances=InstanceData(bboxes=own, labels=names))
            for own, names in zip(boxes, labels, strict=True)
        ]
        # The last image is smaller than the batch, so some heads leave out some of its priors.
        samples[-1].set_metainfo({"pad_shape": (images.shape[2], images.shape[3] - 32)})
        return model.parse_losses(model.loss(images, samples))[0]

    return Trainee("mmdet", model, loss)


_MMDET = {
    "rtmdet": "rtmdet/rtmdet_tiny_8xb32-300e_coco.py",
    "yolox": "yolox/yolox_tiny_8xb8-300e_coco.py",
    "atss": "atss/atss_r50_fpn_1x_coco.py",
    "mm_retinanet": "retinanet/retinanet_r50_fpn_1x_coco.py",
}
MODELS = {
    _ultralytics: ("yolov8n", "yolo26n", "yolov8n-seg", "yolov8n-pose"),
    _transformers: ("detr", "deformable_detr", "rt_detr"),
    _torchvision: ("ssd", "retinanet", "fcos", "faster_rcnn"),
    _mmdet: tuple(_MMDET),
}
NAMES = [name for names in MODELS.values() for name in names]
