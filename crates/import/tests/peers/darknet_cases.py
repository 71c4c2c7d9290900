"""Writes Darknet models with OpenCV's outputs: darknet_cases.py OUT SIDE CFG...

A .cfg with no .weights beside it gets seeded ones. A SIDE of 0 keeps each model's image size.
"""

import re
import struct
import sys
from pathlib import Path

import numpy as np
from cases import case_folder, write_case

sys.path.append(str(Path(__file__).resolve().parents[4]))
from benches.compare.runtimes import opencv_darknet

CLASSIFIER = """
[net]
width=16
height=16
channels=3
[convolutional]
batch_normalize=1
filters=8
size=3
pad=1
activation=mish
[convolutional]
filters=8
size=3
stride=2
pad=1
groups=2
activation=swish
[maxpool]
size=3
stride=2
[avgpool]
[connected]
output=10
activation=leaky
[softmax]
"""


def sections(text):
    for kind, body in re.findall(r"^\[(\w+)\]([^\[]*)", text, re.MULTILINE):
        yield kind, dict(re.findall(r"^(\w+)\s*=\s*(.*)", body, re.MULTILINE))


def seeded_weights(text, rng, is_old):
    """Follows the channels through the layers. A connected layer must follow a global pool."""
    parts = [struct.pack("<4i", 0, 1, 0, 0) if is_old else struct.pack("<3iq", 0, 2, 0, 0)]
    channels, history = 3, []
    for kind, keys in list(sections(text))[1:]:
        if kind in ("convolutional", "connected"):
            count = int(keys.get("filters", keys.get("output")))
            depth = channels // int(keys.get("groups", 1)) * int(keys.get("size", 1)) ** 2
            centres = [0, 1, 0, 1] if keys.get("batch_normalize") == "1" else [0]
            parts += [np.float32(rng.uniform(n - 0.1, n + 0.1, count)) for n in centres]
            parts.append((rng.random(count * depth, np.float32) - 0.5) * (12 / depth) ** 0.5)
            channels = count
        elif kind == "route":
            joined = sum(history[int(layer)] for layer in keys["layers"].split(","))
            channels = joined // int(keys.get("groups", 1))
        elif kind == "reorg":
            channels *= int(keys["stride"]) ** 2
        history.append(channels)
    return b"".join(parts)


def write_model(out, name, text, weights):
    folder, rng = case_folder(out, name), np.random.default_rng(0)
    (folder / "model.cfg").write_text(text)
    weights = weights or seeded_weights(text, rng, is_old="[yolo]" not in text)
    (folder / "model.weights").write_bytes(weights)
    _, keys = next(sections(text))
    image = rng.random((1, 3, int(keys["height"]), int(keys["width"])), np.float32)
    network = opencv_darknet(text, weights)
    network.setInput(image)
    write_case(folder, {"input": image}, network.forward(network.getUnconnectedOutLayersNames()))


if __name__ == "__main__":
    out, side = Path(sys.argv[1]), int(sys.argv[2])
    write_model(out, "classifier", CLASSIFIER, None)
    for path in map(Path, sys.argv[3:]):
        text, weights = path.read_text(), path.with_suffix(".weights")
        if side:
            # OpenCV's 3 x 3 depthwise convolution is wrong on a single pixel.
            extent = max(side, 64) if "groups=" in text else side
            text = re.sub(r"^(width|height)\s*=.*", rf"\1={extent}", text, flags=re.MULTILINE)
        write_model(out, path.stem, text, weights.read_bytes() if weights.exists() else None)
