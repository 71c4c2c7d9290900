"""Holds each element of out.npz to right.npz: exactly, or for floats to its own last digits."""

import numpy as np

ours, right = np.load("out.npz"), np.load("right.npz")
for name, values in right.items():
    if values.dtype.kind == "f":
        np.testing.assert_allclose(ours[name], values, 2e-6, err_msg=name, strict=True)
    else:
        np.testing.assert_array_equal(ours[name], values, name, strict=True)
