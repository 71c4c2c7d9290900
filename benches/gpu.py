"""Checks `tune` on a real GPU, and times it beside cuBLAS and cuDNN in float32 with TF32 off.

It needs the `tune` binary, a C compiler and PyTorch, and for ResNet-50 torchvision and onnx. Both
sides are timed alike: replays of a CUDA graph of repeated calls, in turn, between two events.
"""

import argparse
import ctypes
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Run = Callable[[], object]
ROUNDS = 15
GRAPH_MICROSECONDS = 2000
# The largest difference from float64, as a share of the largest value.
ERROR_LIMIT = 1e-4


@dataclass(frozen=True)
class Operator:
    name: str
    text: str
    exact: Callable[..., Tensor]
    # Ways for PyTorch to do it, of which the fastest counts.
    peers: Callable[..., Sequence[Run]]


def convolution(
    name: str, side: int, channels: int, filters: int, size: int, stride: int = 1
) -> Operator:
    """With bias and ReLU, in NHWC. With no filters it is depthwise.

    The peer is the bare convolution, in whichever layout suits it better.
    """
    pad, groups = size // 2, 1 if filters else channels
    padded, result, width = side + 2 * pad, side // stride, filters or channels
    depth, channel, within = (f", c: {channels}", "c", "c") if filters else ("", "f", "0")
    text = f"""
        input x: float32[1, {side}, {side}, {channels}]
        constant w: float32[{size}, {size}, {channels // groups}, {width}]
        constant bias: float32[{width}]
        padded[n: 1, y: {padded}, z: {padded}, c: {channels}] =
          if {pad} <= y < {side + pad} and {pad} <= z < {side + pad}
          then x[n, y - {pad}, z - {pad}, c] else 0
        conv[n: 1, y: {result}, z: {result}, f: {width}] = sum(r: {size}, s: {size}{depth};
          padded[n, y * {stride} + r, z * {stride} + s, {channel}] * w[r, s, {within}, f])
        output out[n: 1, y: {result}, z: {result}, f: {width}] = max(conv[n, y, z, f] + bias[f], 0)
    """

    def exact(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        y = F.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), bias, stride, pad, 1, groups)
        return y.relu().permute(0, 2, 3, 1)

    def peers(x: Tensor, w: Tensor, _: Tensor) -> list[Run]:
        def in_layout(layout: torch.memory_format) -> Run:
            image = x.permute(0, 3, 1, 2).contiguous(memory_format=layout)
            weights = w.permute(3, 2, 0, 1).contiguous(memory_format=layout)
            return lambda: F.conv2d(image, weights, None, stride, pad, 1, groups)

        return [in_layout(torch.contiguous_format), in_layout(torch.channels_last)]

    return Operator(name, text, exact, peers)


def dense(rows: int, columns: int, depth: int) -> Operator:
    """The peer gets its weights in both layouts, since ours may be packed ahead."""
    text = f"""
        input a: float32[{rows}, {depth}]
        constant b: float32[{columns}, {depth}]
        output c[i: {rows}, j: {columns}] = sum(k: {depth}; a[i, k] * b[j, k])
    """

    def peers(a: Tensor, b: Tensor) -> list[Run]:
        transposed = b.T.contiguous()
        return [lambda: a @ b.T, lambda: a @ transposed]

    return Operator(f"dense {rows} x {columns} x {depth}", text, lambda a, b: a @ b.T, peers)


BATCH_MATMUL = Operator(
    "batch matmul 12 x 128 x 128 x 64",
    """
    input a: float32[12, 128, 64]
    input b: float32[12, 128, 64]
    output c[n: 12, i: 128, j: 128] = sum(k: 64; a[n, i, k] * b[n, j, k])
    """,
    lambda a, b: a @ b.mT,
    lambda a, b: [lambda: a @ b.mT],
)
SOFTMAX = Operator(
    "softmax 12 x 128 x 128",
    """
    input x: float32[12, 128, 128]
    top[n: 12, i: 128] = max(k: 128; x[n, i, k])
    power[n: 12, i: 128, j: 128] = exp(x[n, i, j] - top[n, i])
    total[n: 12, i: 128] = sum(k: 128; power[n, i, k])
    output y[n: 12, i: 128, j: 128] = power[n, i, j] / total[n, i]
    """,
    lambda x: x.softmax(-1),
    lambda x: [lambda: x.softmax(-1)],
)
SUITE = [
    dense(128, 3072, 768),
    BATCH_MATMUL,
    convolution("conv 3 x 3, 56², 64 to 64", 56, 64, 64, 3),
    convolution("conv 1 x 1, 14², 1024 to 256", 14, 1024, 256, 1),
    convolution("conv 7 x 7, stride 2, 224², 3 to 64", 224, 3, 64, 7, 2),
    convolution("depthwise 3 x 3, 56², 144", 56, 144, 0, 3),
    SOFTMAX,
]
# Large enough to fill any GPU, which the suite's operators are not. It is left out of the mean.
LARGE = dense(2048, 2048, 2048)


class Library:
    """A built library with random inputs and constants, run on PyTorch's tensors and stream."""

    def __init__(self, built: dict[str, Any]) -> None:
        (entry,) = built["entries"]
        self._code, self._name = ctypes.CDLL(built["library"]), built["name"]
        self.inputs, self.constants, self.outputs = (
            [torch.rand(port["shape"], device="cuda") * 2 - 1 for port in entry[kind]]
            for kind in ("inputs", "constants", "outputs")
        )
        create = getattr(self._code, f"{self._name}_create")
        create.restype = ctypes.c_void_p
        self._handle = ctypes.c_void_p(create(0))
        on_host = [constant.cpu() for constant in self.constants]
        self._call("set_constants", addresses(on_host))

    def run(self) -> None:
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        self._call("run_device", addresses(self.inputs), addresses(self.outputs), stream)

    def _call(self, function: str, *arguments: object) -> None:
        if getattr(self._code, f"{self._name}_{function}")(self._handle, *arguments):
            error = getattr(self._code, f"{self._name}_error")
            error.restype = ctypes.c_char_p
            raise RuntimeError(error(self._handle).decode())


def addresses(tensors: Sequence[Tensor]) -> ctypes.Array[ctypes.c_void_p]:
    return (ctypes.c_void_p * len(tensors))(*(tensor.data_ptr() for tensor in tensors))


def check_awkward_buffers(library: Library) -> None:
    """A run in place, on a buffer that is not aligned, must give what a plain run gives."""
    library.run()
    (given,), (plain,) = library.inputs, library.outputs
    shifted = torch.empty(given.numel() + 1, device="cuda")[1:].view(given.shape).copy_(given)
    library.inputs = library.outputs = [shifted]
    library.run()
    library.inputs, library.outputs = [given], [plain]
    if not torch.equal(shifted, plain):
        sys.exit("a run in place on an unaligned buffer gave another answer")


def timer(run: Run) -> Callable[[], float]:
    """Returns a function that gives the microseconds of one call, without the host's share."""

    def repeated(calls: int) -> Callable[[], float]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(calls):
                run()

        def time() -> float:
            start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            graph.replay()
            start.record()
            graph.replay()
            stop.record()
            stop.synchronize()
            return float(start.elapsed_time(stop)) * 1000 / calls

        return time

    for _ in range(3):
        run()
    return repeated(min(200, int(GRAPH_MICROSECONDS / repeated(4)()) + 1))


@dataclass(frozen=True)
class Bench:
    binary: Path
    folder: Path

    def tune(self, *arguments: object) -> Any:
        command = [str(self.binary), *map(str, arguments), "--json"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr[-3000:]}")
        return json.loads(done.stdout)

    def tasks_file(self, name: str, operators: Sequence[Operator]) -> Path:
        path = self.folder / f"{name}.tasks"
        path.write_text("".join(f"task op{n}\n{each.text}\n" for n, each in enumerate(operators)))
        return path

    def samples(self, name: str, tasks: Path, count: int) -> list[object]:
        """Writes sampled programs, and returns the arguments that verify them."""
        log = self.folder / f"{name}.jsonl"
        log.unlink(missing_ok=True)
        target = "cuda -arch=sm_{}{}".format(*torch.cuda.get_device_capability())
        self.tune("sample", tasks, "--target", target, "--count", count, "-o", log)
        return ["verify", tasks, "--log", log, "--target", "cuda"]

    def check_samples(self, count: int) -> None:
        tasks = self.tasks_file("suite", SUITE)
        print("Sampled programs:", self.tune(*self.samples("samples", tasks, count)))
        sanitizer = shutil.which("compute-sanitizer")
        if not sanitizer:
            print("skipped: compute-sanitizer is not installed")
            return
        verify = [str(self.binary), *map(str, self.samples("sanitized", tasks, 2))]
        for tool in ("memcheck", "racecheck", "synccheck"):
            options = [
                "--tool",
                tool,
                "--target-processes",
                "all",
                "--error-exitcode",
                "1",
            ]
            command = [sanitizer, *options, *verify, "--timeout", "60"]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            print(f"Under {tool}:", " ".join(done.stdout.replace("=", "").split())[-200:])
            if done.returncode:
                sys.exit(done.stdout + done.stderr)

    def make(self, source: Path, seconds: float, *build: object) -> tuple[Library, Any]:
        """Tunes from an empty log, and loads the library of the best programs."""
        log = source.with_suffix(".jsonl")
        log.unlink(missing_ok=True)
        tuning = self.tune(source, "--target", "cuda", "--log", log, "--time", f"{seconds}s")
        library = self.folder / f"lib{source.stem}.so"
        return Library(self.tune("build", source, "--log", log, "-o", library, *build)), tuning

    def operator(self, number: int, operator: Operator, seconds: float) -> float:
        library, tuning = self.make(
            self.tasks_file(f"op{number}", [operator]), seconds, "--task", 0
        )
        arguments = library.inputs + library.constants
        if operator is SOFTMAX:
            check_awkward_buffers(library)
        exact = operator.exact(*(argument.double() for argument in arguments))
        return compare(operator.name, library, tuning, exact, operator.peers(*arguments))

    def resnet50(self, seconds: float) -> None:
        """The peer has its batch norms folded, and runs as one graph."""
        from torch.fx.experimental.optimization import fuse
        from torchvision.models import resnet50

        model, path = fuse(resnet50().eval()), self.folder / "resnet50.onnx"
        torch.onnx.export(model, (torch.rand(1, 3, 224, 224),), path, dynamo=False)
        library, tuning = self.make(path, seconds)
        (image,) = library.inputs
        exact = model.cuda().double()(image.double())

        def in_layout(layout: torch.memory_format) -> Run:
            copy = fuse(model).float().to(memory_format=layout)
            arranged = image.contiguous(memory_format=layout)
            return lambda: copy(arranged)

        peers = [in_layout(torch.contiguous_format), in_layout(torch.channels_last)]
        compare("ResNet-50, batch 1", library, tuning, exact, peers)


def compare(name: str, library: Library, tuning: Any, exact: Tensor, peers: Sequence[Run]) -> float:
    """Prints a row of the table, and returns the fastest peer's time over ours."""
    (output,) = library.outputs
    output.fill_(float("nan"))
    library.run()
    error = float((output - exact).abs().max() / exact.abs().max())
    if not error <= ERROR_LIMIT or tuning["wrong"]:
        sys.exit(f"{name}: the error is {error:.1e}, and {tuning['wrong']} trials were wrong")
    timers = [timer(run) for run in (library.run, *peers)]
    rounds = [[time() for time in timers] for _ in range(ROUNDS)]
    ours, *theirs = (statistics.median(times) for times in zip(*rounds, strict=True))
    speed: float = min(theirs) / ours
    print(
        f"| {name} | {tuning['trials']} | {tuning['failed']} | {tuning['total_ms'] * 1000:.2f} "
        f"| {ours:.2f} | {min(theirs):.2f} | {speed:.2f} | {error:.0e} |",
        flush=True,
    )
    return speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", type=Path, default=Path("target/release/tune"))
    parser.add_argument("--samples", type=int, default=40, help="programs to verify, a task")
    parser.add_argument("--seconds", type=float, default=30, help="tuning for each operator")
    parser.add_argument("--network-seconds", type=float, default=60, help="tuning for ResNet-50")
    parser.add_argument("--folder", type=Path, help="where to keep the logs and libraries")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    versions = f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    print(f"{torch.cuda.get_device_name()}, {versions}")

    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench(options.tune.resolve(), Path(options.folder or temporary).resolve())
        bench.folder.mkdir(parents=True, exist_ok=True)
        if options.samples:
            bench.check_samples(options.samples)
        print("\n| Work | Trials | Failed | In tuning, µs | Ours, µs | Peer, µs | Speed | Error |")
        print("|---" * 8 + "|")
        if options.seconds:
            speeds = [bench.operator(n, each, options.seconds) for n, each in enumerate(SUITE)]
            print(f"| Geometric mean | | | | | | {statistics.geometric_mean(speeds):.2f} | |")
            bench.operator(len(SUITE), LARGE, options.seconds)
        if options.network_seconds:
            bench.resnet50(options.network_seconds)


if __name__ == "__main__":
    main()
