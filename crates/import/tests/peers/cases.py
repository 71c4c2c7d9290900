"""Writes a model's inputs and expected outputs as ONNX's test data is laid out."""

import numpy as np
from onnx import numpy_helper


def write_case(folder, inputs, outputs):
    """`inputs` maps names to arrays. The caller puts the model in `folder`."""
    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    (folder / "inputs.txt").write_text("\n".join(inputs))
    for kind, arrays in [("input", inputs.values()), ("output", outputs)]:
        for number, array in enumerate(arrays):
            tensor = numpy_helper.from_array(np.asarray(array))
            (data / f"{kind}_{number}.pb").write_bytes(tensor.SerializeToString())


def case_folder(out, name):
    folder = out / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def random_array(rng, shape, dtype=np.float32):
    if np.issubdtype(dtype, np.floating):
        return np.asarray(rng.standard_normal(shape), dtype)
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
