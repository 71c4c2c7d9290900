"""`load` and `run`, on arrays in the host's memory."""

import gc
import os
import subprocess
import sys
import tracemalloc
from types import MappingProxyType

import ml_dtypes
import models
import numpy as np
import pytest
from conftest import REPOSITORY
from models import W, X, assert_dense, node

import tensor_tune
from tensor_tune import ArgumentError, TuneError, TuneWarning


class Foreign:
    """An array that is known only through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Unversioned:
    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def unaligned(array):
    moved = np.empty(array.nbytes + 1, "uint8")[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


LAYOUTS = {
    "dense": X,
    "fortran": np.asfortranarray(X),
    "every_other": np.repeat(X, 2, axis=1)[:, ::2],
    "backwards": X[::-1, ::-1],
    "broadcast": np.broadcast_to(X[0], X.shape),
    "unaligned": unaligned(X),
}


def test_it_stands_in_for_a_session_of_onnx_runtime(rows):
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(models.dense(rows="rows").SerializeToString())
    for ports in "get_inputs", "get_outputs":
        ours, theirs = (
            [(p.name, p.type, p.shape) for p in getattr(it, ports)()] for it in (rows, session)
        )
        assert ours == theirs
    for names in None, [], ["positive"], ("positive", "y", "y"):
        ours, theirs = (it.run(output_names=names, input_feed={"x": X}) for it in (rows, session))
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
def test_every_layout_gives_the_right_answer(dense, layout, wrap):
    assert_dense(dense.run(None, {"x": wrap(LAYOUTS[layout])}), LAYOUTS[layout])


def test_other_spellings_of_an_array(dense):
    for x in X.astype(">f4"), X.tolist(), memoryview(X), Unversioned(X):
        assert_dense(dense.run(None, MappingProxyType({"x": x})))


def test_dense_arrays_are_not_copied(slow_path):
    model, x = tensor_tune.load(slow_path), np.ones((384, 384), "float32")
    y = np.zeros_like(x)

    def allocated(x, y):
        tracemalloc.start()
        assert model.run(None, {"x": x}, out={"x8": y})[0] is y
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert allocated(x, y) < x.nbytes / 100 and y.all()
    assert allocated(Foreign(x), Foreign(y)) < x.nbytes / 100
    assert allocated(x.T, y) >= x.nbytes


def test_outputs_belong_to_the_caller(dense):
    model = tensor_tune.load(dense.path, threads=1)
    first = model.run(None, {"x": X})
    model.run(None, {"x": -X})
    del model
    gc.collect()
    assert_dense(first)


def test_runs_keep_no_references(rows):
    x, dtype = X.copy(), np.dtype("float32")
    counts = lambda: [sys.getrefcount(it) for it in (x, dtype)]  # noqa: E731
    before = counts()
    for _ in range(100):
        for value in x, Foreign(x), Foreign(x[::-1]), Unversioned(x):
            rows.run(None, {"x": value})
    del value
    assert counts() == before


def test_every_type():
    dtypes = "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split()
    model = tensor_tune.compile(models.reversing(dtypes), tune=False)
    feed = {np.dtype(dtype).name: np.array([0, 3]).astype(dtype) for dtype in dtypes}
    foreign = {name: Foreign(it) for name, it in feed.items()}
    for given in feed, foreign, feed | {"int64": np.array([0, 3], np.longlong), "uint8": [0, 3]}:
        for output, array in zip(model.run(None, given), feed.values(), strict=True):
            np.testing.assert_array_equal(output, array[::-1], strict=True)
    for value, cause in ([0, 256], "cannot hold"), ([0, -1], "cannot hold"), ([0, 0.5], "float64"):
        with pytest.raises(ArgumentError, match=f'"uint8".*{cause}'):
            model.run(None, feed | {"uint8": value})


def test_bfloat16(tmp_path):
    torch, tasks = pytest.importorskip("torch"), tmp_path / "copy.tasks"
    tasks.write_text("task copy\n  input X: bfloat16[2]\n  output Y[i: 2] = X[1 - i]")
    model, x = tensor_tune.compile(tasks, tune=False), np.array([1.5, -3], ml_dtypes.bfloat16)
    for given in x, [1.5, -3], torch.tensor([1.5, -3], dtype=torch.bfloat16):
        (y,) = model.run(None, {"X": given})
        assert y.dtype == x.dtype and y.tolist() == [-3, 1.5]


def test_shapes_vary(rows):
    (port,) = rows.get_inputs()
    assert (port.min_shape, port.max_shape, port.dtype) == ([1, 8], [40, 8], "float32")
    for count in 40, 1, 17:
        x = np.resize(X, (count, 8))
        assert_dense(rows.run(None, {"x": x}), x)
    room = np.zeros((40, 6), "float32")
    outputs = rows.run(None, {"x": X}, out={"y": room})
    assert_dense(outputs)
    assert np.shares_memory(outputs[0], room)
    with pytest.raises(ArgumentError, match=r'"y" needs room for 24 elements, but it is \[3, 6\]'):
        rows.run(None, {"x": X}, out={"y": room[:3]})


def test_a_shape_may_depend_on_data():
    graph = models.model(
        [node("NonZero", ["x"], ["y"])], {"x": ("float32", [5])}, {"y": ("int64", [1, None])}
    )
    model = tensor_tune.compile(graph, tune=False)
    for x in [0, 2, 0, 1, 0], [0] * 5, [1] * 5:
        np.testing.assert_array_equal(model.run(None, {"x": x})[0], np.nonzero(x), strict=True)


def test_inputs_must_agree_on_a_dimension():
    line = ("float32", ["n"])
    graph = models.model([node("Add", ["a", "b"], ["y"])], {"a": line, "b": line}, {"y": line})
    model = tensor_tune.compile(graph, tune=False, dims="n=0..9")
    assert model.run(None, {"a": [], "b": []})[0].shape == (0,)
    with pytest.raises(ArgumentError, match="input `b` is 3, but an earlier one has `n` as 2"):
        model.run(None, {"a": [1, 2], "b": [1, 2, 3]})


def test_state_lasts_until_a_reset(summing_path):
    model, other = tensor_tune.load(summing_path), tensor_tune.load(summing_path)
    assert [port.name for port in model.get_inputs()] == ["x"]
    assert [model.run(None, {"x": [2]})[0][0] for _ in range(3)] == [2, 4, 6]
    assert other.run(None, {"x": [1]})[0] == 1
    model.reset()
    assert model.run(None, {"x": [5]})[0] == 5


def test_a_task_takes_constants():
    model = tensor_tune.compile(REPOSITORY / "examples/c/dense.tasks", tune=False)
    feed = {"X": np.full((16, 256), 0.5, "float32")}
    with pytest.raises(TuneError, match="call set_constants first"):
        model.run(None, feed)
    model.set_constants(
        {port.name: np.full(port.shape, 2, port.dtype) for port in model.get_constants()}
    )
    assert (model.run(None, feed)[0] == 258).all()
    with pytest.raises(ArgumentError, match="no task 3|no separate tasks"):
        tensor_tune.load(model.path, task=3)


def test_an_index_out_of_range_warns():
    graph = models.model(
        [node("Gather", ["w", "i"], ["y"])], {"i": ("int64", [])}, {"y": ("float32", [6])}, w=W
    )
    model = tensor_tune.compile(graph, tune=False)
    assert (model.run(None, {"i": np.int64(2)})[0] == W[2]).all()
    with pytest.warns(TuneWarning, match="1 index"):
        model.run(None, {"i": 99})


class Lying:
    def __init__(self, capsule=None, device=(1, 0)):
        self.capsule, self.device = capsule, device

    def __dlpack__(self, **_):
        return self.capsule

    def __dlpack_device__(self):
        return self.device


def used_capsule():
    capsule = X.__dlpack__()
    np.from_dlpack(Lying(capsule))
    return capsule


WANTED = r'input "x" must be float32 \[4, 8\], but it is '


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"x": X.astype("float64")}, WANTED + r"float64 \[4, 8\]"),
        ({"x": Foreign(X.astype("int32"))}, WANTED + r"int32 \[4, 8\]"),
        ({"x": X.T}, WANTED + r"float32 \[8, 4\]"),
        ({"x": Foreign(X[None])}, WANTED + r"float32 \[1, 4, 8\]"),
        ({"x": X.astype(object)}, WANTED + "object"),
        ({"x": X.view("V4")}, WANTED + r"\|V4"),
        ({"x": None}, WANTED + r"object \[\]"),
        ({"x": "text"}, WANTED + "<U4"),
        ({"x": [[1], [1, 2]]}, 'input "x" .* cannot be read'),
        ({"x": Lying()}, 'input "x" .* no unused tensor'),
        ({"x": Lying(used_capsule())}, 'input "x" .* no unused tensor'),
        ({"x": Lying(device="cpu")}, 'input "x" .* cannot be read'),
        ({"x": Lying(device=(2, 0))}, 'input "x" .* is on the GPU'),
        ({"x": Lying(device=(7, 0))}, "DLPack's 7"),
        ({"X": X}, r'no input "X"; it has "x" \(float32 \[4, 8\]\)'),
        ({"x": X, "w": W}, 'no input "w"'),
        ({}, r'no data for input "x" \(float32 \[4, 8\]\)'),
        ({0: X}, "named by strings"),
        (X, "in a dict by name, not in a ndarray"),
    ],
)
def test_a_wrong_input_is_named(dense, feed, message):
    with pytest.raises(ArgumentError, match=message):
        dense.run(None, feed)
    assert_dense(dense.run(None, {"x": X}))


def test_other_wrong_arguments(dense, rows):
    y = np.empty((4, 6), "float32")
    for options, message in [
        ({"out": {"y": y[:2]}}, r'output "y" must be float32 \[4, 6\]'),
        ({"out": {"y": np.asfortranarray(y)}}, "must be dense"),
        ({"out": {"y": np.frombuffer(y.tobytes(), "float32").reshape(4, 6)}}, "read-only"),
        ({"out": {"y": y.tolist()}}, "is no array"),
        ({"out": {"y": y, "positive": y}}, "overlap"),
        ({"stream": 7}, "on the GPU"),
        ({"run_options": 1}, "must be None"),
    ]:
        with pytest.raises(TuneError, match=message):
            dense.run(None, {"x": X}, **options)
    with pytest.raises(ArgumentError, match='no output "z"; it has "y"'):
        dense.run(["z"], {"x": X})
    with pytest.raises(
        ArgumentError, match=r"must be float32 \[1..40, 8\], but it is float32 \[0, 8"
    ):
        rows.run(None, {"x": X[:0]})


def test_a_file_that_is_no_library_is_named(dense, tmp_path):
    (tmp_path / "cut.so").write_bytes(dense.path.read_bytes()[:5000])
    for path, cause in [
        (tmp_path / "absent.so", "No such file"),
        (tmp_path / "cut.so", "not a whole shared library"),
        (tmp_path, "not a whole shared library"),
        (tensor_tune._native.__file__, "not made by `tune build`"),
    ]:
        with pytest.raises(TuneError, match=f"{path}: .*{cause}"):
            tensor_tune.load(path)
    for threads in -1, 10**6:
        with pytest.raises(TuneError, match=str(threads)):
            tensor_tune.load(dense.path, threads=threads)


def test_a_library_that_was_built_again_is_loaded_again(tmp_path):
    output = tmp_path / "libmodel.so"
    old, new = (
        tensor_tune.compile(models.dense(weights=w), tune=False, output=output) for w in (W, -W)
    )
    assert_dense(old.run(None, {"x": X}))
    assert_dense(new.run(None, {"x": X}), weights=-W)


def test_loading_needs_no_llvm_or_compiler(dense):
    script = f"""
import numpy, tensor_tune
tensor_tune.load({str(dense.path)!r}).run(None, {{"x": numpy.ones((4, 8), "float32")}})
assert "LLVM" not in open("/proc/self/maps").read()"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"PATH": ""}, check=True)
