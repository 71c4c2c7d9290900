"""Trains a small digit classifier in PyTorch, and exports it to ONNX."""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
from digits import draw
from numpy.typing import NDArray
from torch import nn

Examples = tuple[NDArray[np.uint8], NDArray[np.uint8]]


def read_mnist(folder: Path) -> Examples:
    def read(name: str, header_bytes: int) -> NDArray[np.uint8]:
        data = gzip.decompress((folder / name).read_bytes())
        return np.frombuffer(data, np.uint8, offset=header_bytes)

    return read("train-images-idx3-ubyte.gz", 16), read("train-labels-idx1-ubyte.gz", 8)


def draw_examples() -> Examples:
    rng = np.random.default_rng(0)
    labels = rng.integers(10, size=6400, dtype=np.uint8)
    return np.stack([draw(int(label), rng) for label in labels]), labels


def train(examples: Examples) -> nn.Module:
    torch.manual_seed(0)
    images = torch.tensor(examples[0]).reshape(-1, 1, 28, 28) / 255
    labels = torch.tensor(examples[1]).long()
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 10)),
    )
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    for batch in torch.randperm(len(labels)).split(64):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
    return model.eval()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--mnist", type=Path, help="MNIST's .gz files; else digits are drawn")
    options = parser.parse_args()
    trained = train(read_mnist(options.mnist) if options.mnist else draw_examples())
    example = (torch.zeros(1, 1, 28, 28),)
    torch.onnx.export(
        trained, example, options.output, input_names=["image"], output_names=["scores"]
    )
