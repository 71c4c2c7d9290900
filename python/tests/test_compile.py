"""`compile`, and the command that the wheel holds."""

import fcntl
import json
import os
import pty
import re
import signal
import struct
import subprocess
import sys
import termios
import time
from contextlib import suppress
from pathlib import Path

import models
import numpy as np
import onnx
import pytest
from models import W, X, assert_dense, node

import tensor_tune
from tensor_tune import ArgumentError, TuneError, TuneWarning
from tensor_tune._options import BuildOptions, SharedOptions, TuningOptions

COMMAND = Path(sys.executable).with_name("tune")
ENDLESS = (
    "import tensor_tune; tensor_tune.compile('slow.onnx', time='1h', log='log', progress=True)"
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.dense(), "m.onnx")


def tune(*words):
    return subprocess.run([COMMAND, *words], capture_output=True, text=True)


def test_it_builds_what_the_command_line_builds(capfd):
    model = tensor_tune.compile(
        "m.onnx", trials=4, threads=1, log="m.jsonl", output="a/libm.so", strict=True
    )
    assert_dense(model.run(None, {"x": X}))
    assert model.built.tuning["trials"] == 4 and not model.built.report["untuned"]
    assert capfd.readouterr() == ("", "")
    tune("build", "m.onnx", "--log", "m.jsonl", "-o", "b/libm.so").check_returncode()
    assert model.path.read_bytes() == Path("b/libm.so").read_bytes()
    replayed = tensor_tune.build("m.onnx", tune=False, log="m.jsonl", output="c/libm.so")
    assert replayed.library.read_bytes() == model.path.read_bytes()


def test_the_wheel_brings_its_llvm(tmp_path):
    found = subprocess.run(
        [COMMAND, "targets", "--json"], env={"HOME": tmp_path}, capture_output=True
    )
    assert str(Path(tensor_tune.__file__).parent) in json.loads(found.stdout)["llvm"]["detail"]
    assert tune("--version").stdout.split() == ["tune", tensor_tune.__version__]


def test_a_model_in_memory_continues_its_cached_log(cache):
    first = tensor_tune.compile(models.dense(), trials=2)
    second = tensor_tune.compile(models.dense().SerializeToString(), trials=2)
    assert_dense(second.run(None, {"x": X}))
    assert first.built.tuning["log"] == second.built.tuning["log"]
    assert sum(task["earlier_trials"] for task in second.built.tuning["tasks"]) == 2
    assert sorted(os.listdir()) == ["cache", "m.onnx"] and not os.listdir(cache / "scratch")


def test_a_full_cache_drops_its_oldest_library(cache, monkeypatch):
    monkeypatch.setenv("TUNE_CACHE_GB", "0")
    old, new = (tensor_tune.compile(models.dense(weights=w), tune=False) for w in (W, -W))
    assert list((cache / "libraries").iterdir()) == [new.path]
    assert_dense(old.run(None, {"x": X}))


@pytest.mark.parametrize("name", ["-m.onnx", "a b=$(c)'.onnx", os.fsdecode(b"\xff.onnx")])
def test_a_file_may_have_any_name(name):
    os.rename("m.onnx", name)
    model = tensor_tune.compile(name, trials=2, log=f"{name}.jsonl", output=f"{name}.so")
    assert_dense(model.run(None, {"x": X}))
    assert model.built.report["tuned"]


def test_keywords_take_python_values():
    graph = models.model(
        [
            node("MatMul", ["x", "w"], ["y"]),
            node("Mul", ["y", "gain"], ["z"]),
            node("Neg", ["z"], ["n"]),
        ],
        {"x": ("float32", [None, 8]), "gain": ("float32", [6])},
        {"n": ("float32", [None, 6])},
        w=W,
    )
    model = tensor_tune.compile(
        graph,
        tune=False,
        input_shapes={"x": [(2, 5), 8]},
        input_values={"gain": np.arange(6) / 2},
        model_outputs=["y", "z"],
        precision="float16",
        calibration={"x": X[None]},
        target=None,
    )
    assert model.get_inputs()[0].max_shape == [5, 8] and model.built.report["error"] < 0.01
    np.testing.assert_allclose(model.run(["z"], {"x": X})[0], X @ W * np.arange(6) / 2, atol=0.05)


def test_every_flag_is_a_keyword():
    for words, own in ((), TuningOptions), (("build",), BuildOptions):
        listed = set(re.findall(r"^ +(?:-., )?--([\w-]+)", tune(*words, "--help").stdout, re.M))
        keywords = {
            name.rstrip("_").replace("_", "-")
            for name in SharedOptions.__annotations__ | own.__annotations__
        }
        assert listed - {"help", "version", "json", "progress", "log", "output"} == keywords


def test_errors_carry_the_messages_of_the_command_line():
    onnx.save(models.dense(rows="rows"), "open.onnx")
    for name in "absent.onnx", "open.onnx":
        with pytest.raises(TuneError) as raised:
            tensor_tune.compile(name, log="log")
        assert f"error: {raised.value}\n" == tune(name).stderr
    with pytest.raises(ArgumentError, match="^invalid value 'soon' for '--time <TIME>': .*1h30m$"):
        tensor_tune.compile("m.onnx", time="soon")
    with pytest.raises(TuneError, match="^the model: "):
        tensor_tune.compile(b"no model")
    with pytest.raises(TypeError, match="no option 'trails'; did you mean 'trials'"):
        tensor_tune.compile("m.onnx", trails=3)
    with pytest.raises(TypeError, match="not a dict"):
        tensor_tune.compile({})


def test_warnings_are_pythons():
    tensor_tune.build(models.dense(rows=3), trials=2, log="other.jsonl")
    with pytest.warns(TuneWarning) as warned:
        tensor_tune.build("m.onnx", tune=False, log="other.jsonl")
    assert any("default schedule" in str(warning.message) for warning in warned)


def start_endless_run():
    onnx.save(models.slow(), "slow.onnx")
    python = subprocess.Popen(
        [
            sys.executable,
            "-c",
            f"import signal; signal.signal(2, signal.default_int_handler); {ENDLESS}",
        ],
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    said = b""
    while b"trial(s)" not in said:
        said += (more := python.stderr.read1())
        assert more, said
    (child,) = Path(f"/proc/{python.pid}/task/{python.pid}/children").read_text().split()
    return python, Path("/proc", child, "stat")


def test_ctrl_c_stops_cleanly_and_keeps_the_trials():
    python, child = start_endless_run()
    os.killpg(python.pid, signal.SIGINT)
    assert python.communicate(timeout=120)[1].rstrip().endswith(b"KeyboardInterrupt")
    assert not child.exists()
    assert tensor_tune.build("slow.onnx", tune=False, log="log").report["tuned"]


def test_tuning_ends_when_python_is_killed():
    python, child = start_endless_run()
    python.kill()
    python.communicate()
    with suppress(FileNotFoundError, ProcessLookupError):
        for _ in range(1200):
            if ") Z " in child.read_text():
                return
            time.sleep(0.1)
        pytest.fail("it goes on tuning")


def test_a_terminal_gets_a_bar():
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    script = "import tensor_tune; tensor_tune.compile('m.onnx', trials=3)"
    subprocess.run([sys.executable, "-c", script], stderr=theirs, check=True)
    assert re.search(r"Tuning 100%\|.*3 trial\(s\), total", os.read(ours, 1 << 16).decode())


def test_a_notebook_gets_a_widget():
    manager = pytest.importorskip("jupyter_client.manager")
    pytest.importorskip("ipywidgets")
    kernel, client = manager.start_new_kernel()
    messages = []
    try:
        cell = "import tensor_tune; tensor_tune.compile('m.onnx', trials=3)"
        reply = client.execute_interactive(cell, output_hook=messages.append, timeout=120)
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    shown = str([message["content"] for message in messages])
    assert reply["content"]["status"] == "ok", shown
    assert "jupyter.widget-view" in shown and "100%" in shown
