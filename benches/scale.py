"""Time and memory at a usual size and at ten times that: python -m benches.scale [SHAPE]..."""

import argparse
import json
import multiprocessing
import os
import random
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

NODES = 2000
TASKS = 500
# Short commands are repeated, and the quickest run counts.
MOST_RUNS = 3
ENOUGH_SECONDS = 3
COMMANDS = {
    "tasks": "tasks {input} --json",
    "tune": "{input} --estimate --trials {trials} --log log.jsonl",
    "best": "best log.jsonl",
    "report": "report log.jsonl -o report.html",
    "build": "build {input} --log log.jsonl -o libscale.so",
    # Its seconds are those of one call of the library.
    "call": "bench libscale.so --time 200ms --json",
}

# An operator, the shape of its weights if it has any, and whether it reads the model's input
# instead of the result before it.
Layer = tuple[str, list[int] | None, bool]


def chain(nodes: int) -> Iterator[Layer]:
    for _ in range(nodes // 4):
        yield from [("Mul", [16], False), ("Add", [16], False), ("Relu", None, False)]
        yield ("Tanh", None, False)


def layers(nodes: int) -> Iterator[Layer]:
    """Dense layers, no two of one shape."""
    rng, shape, seen = random.Random(0), (16, 16), set()
    for _ in range(nodes // 4):
        shape = rng.choice([(shape[1], n) for n in range(2, 130) if (shape[1], n) not in seen])
        seen.add(shape)
        yield from [("MatMul", [*shape], False), ("Add", [shape[1]], False)]
        yield from [("Mul", [shape[1]], False), ("Relu", None, False)]


def branches(nodes: int) -> Iterator[Layer]:
    for _ in range(nodes // 2):
        yield from [("MatMul", [16, 16], True), ("Relu", None, False)]


def views(nodes: int) -> Iterator[Layer]:
    """Each pair shuffles the elements again, so the indices never simplify."""
    for _ in range(nodes // 2):
        yield from [("Transpose", None, False), ("Reshape", [6, 35], False)]


def write_model(
    path: Path, steps: Iterator[Layer], joined: bool = False, size: tuple[int, int] = (8, 16)
) -> None:
    """Each result that nothing reads is an output, or if `joined` a part of the only one."""
    import numpy as np
    from onnx import TensorProto, helper, numpy_helper

    rng, nodes, weights = np.random.default_rng(0), [], []
    ends: list[str] = []
    for number, (operator, shape, restarts) in enumerate(steps):
        inputs = [ends.pop() if ends and not restarts else "x"]
        if shape:
            inputs.append(f"w{number}")
            operand = np.array(shape) if operator == "Reshape" else rng.random(shape, np.float32)
            weights.append(numpy_helper.from_array(operand, inputs[1]))
        ends.append(f"y{number}")
        nodes.append(helper.make_node(operator, inputs, ends[-1:]))
    if joined:
        nodes.append(helper.make_node("Concat", ends, ["all"], axis=0))
        ends = ["all"]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, size)
    outputs = [helper.make_empty_tensor_value_info(name) for name in ends]
    graph = helper.make_graph(nodes, "scale", [x], outputs, weights)
    path.write_bytes(helper.make_model(graph).SerializeToString())


def write_tasks(path: Path, count: int) -> None:
    """Products of matrices, of the same few sizes at any count, which a constant tells apart."""
    with path.open("w") as file:
        for number in range(count):
            n, k = 16 * (1 + number % 10), 32 * (1 + number % 7)
            file.write(f"""task dense{number}
  input x: float32[64, {k}]
  constant w: float32[{k}, {n}]
  sums[i: 64, j: {n}] = sum(k: {k}; x[i, k] * w[k, j])
  output y[i: 64, j: {n}] = min(sums[i, j], {number})
""")


SHAPES: dict[str, tuple[str, Callable[[Path, int], None]]] = {
    "tasks": ("input.tasks", lambda path, times: write_tasks(path, TASKS * times)),
    "chain": ("input.onnx", lambda path, times: write_model(path, chain(NODES * times))),
    "layers": ("input.onnx", lambda path, times: write_model(path, layers(NODES * times))),
    "views": (
        "input.onnx",
        lambda path, times: write_model(path, views(NODES * times), size=(6, 35)),
    ),
    "fan-out": ("input.onnx", lambda path, times: write_model(path, branches(NODES * times))),
    "fan-in": ("input.onnx", lambda path, times: write_model(path, branches(NODES * times), True)),
}


def cost(command: list[str], folder: Path) -> tuple[float, float]:
    """CPU seconds and peak megabytes, of the command and of what it starts."""
    with (folder / "out").open("w") as out, (folder / "errors").open("w") as errors:
        process = subprocess.Popen(command, cwd=folder, stdout=out, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed:\n{(folder / 'errors').read_text()[-2000:]}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def costs(tune: Path, shape: str, times: int, names: list[str]) -> list[tuple[float, float]]:
    name, write = SHAPES[shape]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        # A child's peak starts from its parent's, so this process must stay small.
        writer = multiprocessing.get_context("fork").Process(
            None, write, args=(folder / name, times)
        )
        writer.start()
        writer.join()
        listing = subprocess.check_output([tune, "tasks", folder / name, "--json"])
        # Every task's default schedule, and a tenth as many trials again.
        trials = len(json.loads(listing, object_hook=len)) * 11 // 10
        found = []
        for each in names:
            command = [str(tune), *COMMANDS[each].format(input=name, trials=trials).split()]
            runs: list[tuple[float, float]] = []
            while len(runs) < MOST_RUNS and sum(seconds for seconds, _ in runs) < ENOUGH_SECONDS:
                if each == "tune":
                    (folder / "log.jsonl").unlink(missing_ok=True)
                runs.append(cost(command, folder))
            if each == "call":
                runs = [(json.loads((folder / "out").read_text())["median_ms"] / 1e3, runs[0][1])]
            found.append(min(runs))
        return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=", ".join(SHAPES))
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=[*COMMANDS])
    parser.add_argument("--tune", type=Path, default=Path("target/release/tune"))
    args = parser.parse_args()
    print("| Input | Command | CPU s | At 10x | Ratio | Peak MB | At 10x | Ratio |")
    print("|---" * 8 + "|")
    for shape in args.shapes or SHAPES:
        usual, large = (costs(args.tune.resolve(), shape, n, args.commands) for n in (1, 10))
        for name, (seconds, peak), (more, higher) in zip(args.commands, usual, large, strict=True):
            time = f"{seconds:.3g} | {more:.3g} | {more / seconds:.1f}"
            memory = f"{peak:.0f} | {higher:.0f} | {higher / peak:.1f}"
            print(f"| {shape} | `{name}` | {time} | {memory} |", flush=True)


if __name__ == "__main__":
    main()
