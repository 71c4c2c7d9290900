"""Draws a digit in MNIST's form: white on black, 28 by 28. Usage: digits.py DIGIT FILE.pgm"""

import sys

import cv2
import numpy as np
from numpy.typing import NDArray

FONTS = [cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_DUPLEX, cv2.FONT_HERSHEY_SCRIPT_SIMPLEX]


def draw(digit: int, rng: np.random.Generator) -> NDArray[np.uint8]:
    canvas = np.zeros((112, 112), np.uint8)
    font, thickness = int(rng.choice(FONTS)), int(rng.integers(7, 12))
    cv2.putText(canvas, str(digit), (22, 92), font, 3.4, (255,), thickness)
    turn = cv2.getRotationMatrix2D((56, 56), rng.uniform(-12, 12), rng.uniform(0.85, 1.1))
    turn[:, 2] += rng.uniform(-6, 6, 2)
    turned = cv2.warpAffine(canvas, turn, (112, 112))
    return np.asarray(cv2.resize(turned, (28, 28), interpolation=cv2.INTER_AREA), np.uint8)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    cv2.imwrite(sys.argv[2], draw(int(sys.argv[1]), np.random.default_rng(1)))
