"""WebAssembly in Node: a built module, and onnxruntime-web beside it."""

import json
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .product import Arrays, Tuner

# It then chooses its own threads.
WEB_DEFAULTS = "onnxruntime-web at its defaults"


class Module:
    """Each runtime has a Node of its own, with no flags, which runs the model when told."""

    def __init__(self, built: Mapping[str, Any], feed: Arrays, tuner: Tuner) -> None:
        self._built, self._tuner, self._feed = built, tuner, feed
        self.path = Path(built["data"])
        self.outputs: Arrays = {}
        self._processes: list[subprocess.Popen[str]] = []

    def run(self) -> None:
        given, found = self._tuner.folder / "inputs.npz", self._tuner.folder / "outputs.npz"
        np.savez(given, allow_pickle=False, **self._feed)
        self._tuner.command("run", self._built["library"], "--inputs", given, "--outputs", found)
        self.outputs = dict(np.load(found))

    def code_bytes(self) -> int:
        """Of the module and its WebAssembly, without the weights."""
        text = Path(self._built["library"]).read_text()
        plan = json.loads(text.partition("const plan = ")[2].partition(";\n")[0])
        return len(text.encode()) + int(plan["file"]["codeBytes"])

    def runners(self, model: Path) -> dict[str, Callable[[], object]]:
        threads = self._tuner.threads
        found = {"ours": self._start(module=str(Path(self._built["library"]).resolve()))}
        if model.suffix == ".onnx":
            found["onnxruntime-web"] = self._start(onnx=str(model), threads=threads)
            found[WEB_DEFAULTS] = self._start(onnx=str(model))
        return found

    def _start(self, **job: object) -> Callable[[], object]:
        command = ["node", str(Path(__file__).with_suffix(".mjs"))]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._processes.append(process)

        def ask(line: str = "") -> None:
            assert process.stdin and process.stdout
            print(line, file=process.stdin, flush=True)
            if not process.stdout.readline():
                raise RuntimeError(f"Node failed on {job}")

        inputs = [
            {"name": name, "dtype": x.dtype.name, "shape": x.shape, "hex": x.tobytes().hex()}
            for name, x in self._feed.items()
        ]
        ask(json.dumps({**job, "inputs": inputs}))
        return ask

    def close(self) -> None:
        for process in self._processes:
            process.communicate()
