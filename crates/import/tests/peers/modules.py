"""Calls a built JavaScript module: in Node, or in Chromium if it is for WebGPU."""

import json
import subprocess
from base64 import b64decode, b64encode
from pathlib import Path

import numpy as np

ARRAYS = {"bool": "Uint8", "float16": "Uint16", "int64": "BigInt64", "uint64": "BigUint64"}


class Failure(Exception):
    """What `tune`, or what it built, said when it failed."""


class Module:
    def __init__(self, path, target):
        place = "browser" if target.startswith("webgpu") else "node"
        command = ["node", Path(__file__).with_suffix(".mjs"), place, Path(path).resolve()]
        self.node = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __del__(self):
        self.node.communicate()

    def ask(self, request):
        self.node.stdin.write(json.dumps(request).encode() + b"\n")
        self.node.stdin.flush()
        answer = json.loads(self.node.stdout.readline())
        if "error" in answer:
            raise Failure(answer["error"])
        return answer

    def reset(self):
        self.ask("reset")

    def __call__(self, feed):
        def given(name, x):
            kind = ARRAYS.get(x.dtype.name, x.dtype.name.title()) + "Array"
            return dict(name=name, type=kind, shape=x.shape, bytes=b64encode(x.tobytes()).decode())

        outputs = self.ask([given(name, np.asarray(x)) for name, x in feed.items()])["outputs"]
        return {
            it["name"]: np.ndarray(it["shape"], it["dtype"], b64decode(it["bytes"]))
            for it in outputs
        }
