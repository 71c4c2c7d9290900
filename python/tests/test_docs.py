"""The README's Python, and the types that users' checkers see."""

import re
import shutil
import subprocess
import sys

import pytest
from conftest import REPOSITORY

# Reading the other packages would take most of a minute.
SETTINGS = """[mypy]
ignore_missing_imports = True
[mypy-numpy.*,tqdm.*]
follow_imports = skip
follow_imports_for_stubs = True
"""


def test_the_readme(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    model = REPOSITORY.parent / "shared/data/onnx/zoo_mnist.onnx"
    if not model.exists():
        pytest.skip(f"{model} is absent")
    monkeypatch.chdir(tmp_path)
    shutil.copy(model, "model.onnx")
    (code,) = re.findall(r"```python\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.S)
    module, x = torch.nn.Linear(28, 2), torch.rand(1, 1, 28, 28)
    names = {"torch": torch, "module": module, "x": x, "array": x.numpy()}
    exec(
        code.replace('time="60s"', "trials_per_task=1").replace('"time": "60s"', '"trials": 2'),
        names,
    )
    assert names["outputs"][0].shape == (1, 10)
    torch.testing.assert_close(names["y"], module(x))


def test_the_stubs_match_the_extension_and_catch_mistakes(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "mypy.ini").write_text(SETTINGS)
    (tmp_path / "user.py").write_text("""import tensor_tune
model = tensor_tune.compile("m.onnx", time="60s", dims={"n": (1, 8)})
model.run(None, {model.get_inputs()[0].name: [1]})
tensor_tune.compile("m.onnx", precision="float8")
""")

    def run(*words):
        return subprocess.run(
            [sys.executable, "-m", *words], cwd=tmp_path, capture_output=True, text=True
        )

    found = run("mypy", "user.py").stdout
    assert re.findall(r"user.py:(\d+): error", found) == ["4"], found
    compared = run("mypy.stubtest", "--mypy-config-file", "mypy.ini", "tensor_tune._native")
    assert compared.returncode == 0, compared.stdout
