"""What a call costs from Python, over the same call from C.

pip install . onnx onnxruntime
python -m benches.python_call
"""

import ctypes
import statistics
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import tensor_tune

from .compare.product import Library, addresses
from .compare.runtimes import onnx_session

CALLS = 20_000
ROUNDS = 15
LOOP = """
typedef int Call(void *, void *, void *), SetShapes(void *, void *);
int loop(int calls, void *handle, SetShapes *set, void *shapes, Call *run, void *in, void *out) {
    while (calls--)
        if ((set && set(handle, shapes)) || run(handle, in, out)) return 1;
    return 0;
}"""
ONE = "(float[{rows}, 16] x) => (float[{rows}, 16] y) {{ y = Relu(x) }}"
THREE = """(float[{rows}, 16] a, float[{rows}, 16] b, float[{rows}, 16] c)
    => (float[{rows}, 16] x, float[{rows}, 16] y, float[{rows}, 16] z)
    {{ x = Add(a, b)  y = Mul(b, c)  z = Sub(c, a) }}"""
CASES = {
    "One input and one output": (ONE, "4"),
    "The same, with a varying shape": (ONE, "n"),
    "Three inputs and three outputs": (THREE, "4"),
    "The same, with varying shapes": (THREE, "n"),
}


def microseconds(text: str, rows: str, folder: Path, loop: Any) -> dict[str, float]:
    header = '<ir_version: 10, opset_import: ["": 21]> graph '
    path, varies = folder / "model.onnx", rows == "n"
    onnx.save(onnx.parser.parse_model(header + text.format(rows=rows)), path)
    model = tensor_tune.compile(path, tune=False, threads=1, dims={"n": (1, 64)} if varies else {})
    assert model.built
    feed = {port.name: np.ones((4, 16), "float32") for port in model.get_inputs()}
    session, library = onnx_session(path, 1), Library(model.built.report, feed)
    shapes = [np.array(array.shape, np.int64) for array in feed.values()]
    set_shapes = library._function("set_shapes", ctypes.c_int) if varies else None
    arguments = library._handle, set_shapes, addresses(shapes), library._run
    buffers = library._addresses, library._outputs

    def from_c() -> None:
        if loop(CALLS, *arguments, *buffers):
            raise RuntimeError(library._error())

    def from_python(runner: Any) -> Callable[[], object]:
        timer = timeit.Timer("runner.run(None, feed)", globals={"runner": runner, "feed": feed})
        return lambda: timer.timeit(CALLS)

    runners = {"C": from_c, "Python": from_python(model), "ONNX Runtime": from_python(session)}
    samples: dict[str, list[float]] = {name: [] for name in runners}
    for name, run in list(runners.items()) * ROUNDS:
        samples[name].append(timeit.timeit(run, number=1) / CALLS * 1e6)
    library.close()
    return {name: statistics.median(times) for name, times in samples.items()}


def main() -> None:
    print("| Model | From C, µs | From Python, µs | Difference, µs | ONNX Runtime, µs |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        helper = Path(name, "loop.so")
        command = ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", str(helper)]
        subprocess.run(command, input=LOOP, text=True, check=True)
        for case, (text, rows) in CASES.items():
            c, python, peer = microseconds(
                text, rows, Path(name), ctypes.CDLL(str(helper)).loop
            ).values()
            print(f"| {case} | {c:.2f} | {python:.2f} | {python - c:.2f} | {peer:.2f} |")


if __name__ == "__main__":
    main()
