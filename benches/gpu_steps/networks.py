"""Networks from torchvision, with random weights and their batch norms folded."""

from pathlib import Path

import torch
import torchvision
from torch import nn
from torch.fx.experimental.optimization import fuse

# ResNet's kinds of layer, in a network that emulation runs quickly.
SMALL = "small"


def create(name: str) -> nn.Module:
    torch.manual_seed(0)
    if name != SMALL:
        return fuse(torchvision.models.get_model(name).eval())
    stem = [nn.Conv2d(3, 8, 7, 2, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10)]
    return fuse(nn.Sequential(*stem, torchvision.models.resnet.Bottleneck(8, 2), *head).eval())


def export(name: str, model: nn.Module, path: Path) -> None:
    side = 16 if name == SMALL else 224
    torch.onnx.export(model, (torch.rand(1, 3, side, side),), path, dynamo=False)
