"""Finds objects in an image with a YOLO library from `tune build`, and draws their boxes."""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

MOST_OVERLAP = 0.45
GREEN = (0, 220, 0)


@dataclass(frozen=True)
class Detection:
    label: int
    score: float
    # Left, top, width and height, in pixels.
    box: list[int]


def run(tune: str, library: Path, image: NDArray[Any], size: int) -> NDArray[np.float32]:
    """Returns every head's rows: x, y, w, h, objectness, then a score for each class."""
    with tempfile.TemporaryDirectory() as folder:
        given, answered = Path(folder, "in.npz"), Path(folder, "out.npz")
        np.savez(given, input=cv2.dnn.blobFromImage(image, 1 / 255, (size, size), swapRB=True))
        command = [tune, "run", str(library), "--inputs", str(given), "--outputs", str(answered)]
        if subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode:
            sys.exit(1)
        with np.load(answered) as heads:
            return np.concatenate([head.reshape(-1, head.shape[-1]) for head in heads.values()])


def detections(rows: NDArray[np.float32], image: NDArray[Any], least: float) -> list[Detection]:
    height, width = image.shape[:2]
    corners = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]])
    boxes = (corners * [width, height, width, height]).round().astype(int).tolist()
    scores, labels = rows[:, 5:].max(axis=1).tolist(), rows[:, 5:].argmax(axis=1).tolist()
    kept = cv2.dnn.NMSBoxesBatched(boxes, scores, labels, least, MOST_OVERLAP)
    return [Detection(labels[row], scores[row], boxes[row]) for row in kept]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("image", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--size", type=int, default=416, help="the cfg's width and height")
    parser.add_argument("--threshold", type=float, default=0.3)
    parser.add_argument("--names", type=Path, help="a class name on each line, as in coco.names")
    parser.add_argument("--tune", default="tune")
    options = parser.parse_args()
    image = cv2.imread(str(options.image))
    if image is None:
        sys.exit(f"{options.image} cannot be read as an image")
    names = dict(enumerate(options.names.read_text().splitlines())) if options.names else {}

    rows = run(options.tune, options.library, image, options.size)
    for found in detections(rows, image, options.threshold):
        text = f"{names.get(found.label, f'class {found.label}')} {found.score:.0%}"
        print(text, found.box)
        corner = (max(found.box[0], 0) + 4, max(found.box[1], 0) + 18)
        cv2.rectangle(image, found.box, GREEN, 2)
        cv2.putText(image, text, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.6, GREEN, 2)
    cv2.imwrite(str(options.output), image)


if __name__ == "__main__":
    main()
