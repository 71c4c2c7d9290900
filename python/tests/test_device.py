"""Tensors on the GPU. Without one, `on_stand_in.py` runs on the stand-in for its driver."""

import os
import subprocess
import sys

import models
import pytest
from conftest import REPOSITORY
from models import X, assert_dense

import tensor_tune


@pytest.mark.skipif("TUNE_NVRTC" not in os.environ, reason="TUNE_NVRTC names no NVRTC")
def test_device_tensors_on_the_stand_in(cache):
    script = REPOSITORY / "python/tests/on_stand_in.py"
    subprocess.run([REPOSITORY / "tests/stand_in/run", sys.executable, script], check=True)


def test_pytorchs_tensors_on_a_gpu():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("it needs a GPU")
    model = tensor_tune.compile(models.dense("n"), tune=False, target="cuda", dims="n=1..9")
    with torch.cuda.stream(torch.cuda.Stream()):
        outputs = model.run(None, {"x": torch.from_numpy(X.T.copy()).cuda().T})
        assert_dense([output.cpu().numpy() for output in outputs])
    module, x = torch.nn.Linear(8, 3).cuda(), torch.from_numpy(X).cuda()
    with torch.no_grad():
        fast = torch.compile(module, backend="tune", options={"trials": 2})
        torch.testing.assert_close(fast(x), module(x), atol=1e-4, rtol=1e-4)
