"""`torch.compile`. A graph that runs in PyTorch fails its test by warning."""

import subprocess
import sys

import numpy as np
import pytest
from models import X, assert_dense

from tensor_tune import ArgumentError, TuneWarning

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
nn = torch.nn


@pytest.fixture(autouse=True)
def fresh_torch(cache):
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def compiled(module, dynamic=None, **options):
    return torch.compile(module, backend="tune", dynamic=dynamic, options={"tune": False} | options)


def assert_agrees(fast, module, *inputs):
    torch.testing.assert_close(
        fast(*inputs), module(*inputs), atol=1e-4, rtol=1e-4, check_stride=True
    )


def libraries(cache):
    return len(list(cache.glob("libraries/*")))


def test_run_takes_pytorchs_tensors(dense):
    assert_dense(dense.run(None, {"x": torch.from_numpy(X.T.copy()).T}))
    with pytest.raises(ArgumentError, match='input "x".*detach'):
        dense.run(None, {"x": torch.from_numpy(X).requires_grad_()})


def test_a_convolutional_network_is_tuned(cache):
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout()).eval()
    fast = compiled(module.to(memory_format=torch.channels_last), tune=True, trials=3)
    with torch.inference_mode():
        for _ in range(2):
            assert_agrees(fast, module, torch.randn(1, 3, 9, 9))
    (log,) = cache.glob("logs/*")
    assert '"trial"' in log.read_text() and libraries(cache) == 1


def test_one_library_serves_many_lengths(cache):
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.split, self.norm = (
                nn.Embedding(50, 16),
                nn.Linear(16, 48),
                nn.LayerNorm(16),
            )

        def forward(self, ids, scale):
            parts = (
                self.split(self.table(ids)).view(1, ids.shape[1], 3, 2, 8).permute(2, 0, 3, 1, 4)
            )
            mixed = nn.functional.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2)
            return {"states": self.norm(mixed) * scale, "long": ids > 9}

    module = Encoder().eval()
    fast = compiled(module, dynamic=True)
    for length, count in (5, 1), (2, 1), (16, 1), (17, 2), (3, 2):
        assert_agrees(fast, module, torch.randint(50, (1, length)), 0.5)
        assert libraries(cache) == count
    assert_agrees(fast, module, torch.randint(50, (1, 7)), 0.25)


def test_changed_weights_are_never_stale(cache):
    module, x = nn.Linear(8, 4), torch.randn(2, 8)
    fast, other = compiled(module), nn.Linear(8, 4)
    changes = [
        lambda: module.weight.data[1, 2].add_(1),
        lambda: module.load_state_dict(module.state_dict() | {"weight": other.weight}),
        lambda: setattr(module.weight, "data", torch.randn(4, 8)),
        lambda: setattr(module, "weight", nn.Parameter(torch.randn(4, 8))),
        lambda: module.weight.mul_(2),
    ]
    for change in [lambda: None, *changes]:
        change()
        assert_agrees(fast, module, x)
        assert_agrees(fast, module, x)
    # Four sets as constants, and then one library that takes the weights as inputs.
    assert libraries(cache) == 5


def test_digests_follow_every_kind_of_write():
    from tensor_tune._torch.weights import Watch, digest

    with torch.inference_mode():
        inference = torch.zeros(6)
    plain, flat, viewed, array = torch.zeros(6), torch.zeros(12), torch.zeros(6), np.zeros(6)
    early_view = viewed.numpy()
    for tensor, write in [
        (plain, lambda: plain.data[3].add_(1)),
        (plain, lambda: (plain.add_(1), digest(plain))),
        (plain, lambda: np.from_dlpack(plain).fill(2)),
        (plain, lambda: plain.numpy().fill(3)),
        (flat[6:], lambda: (flat.add_(1), digest(flat[:6]))),
        (viewed, lambda: early_view.fill(1)),
        (torch.from_numpy(array), lambda: array.fill(1)),
        (inference, torch.inference_mode()(lambda: inference.add_(1))),
    ]:
        watch = Watch(is_frozen=False)
        (before,) = {watch.digests([tensor]) for _ in range(3)}
        write()
        assert watch.digests([tensor]) != before


def test_frozen_weights_are_still_told_apart():
    x = torch.randn(2, 8)
    for module in nn.Linear(8, 4), nn.Linear(8, 4):
        assert_agrees(compiled(module, frozen=True), module, x)


SECOND_PROCESS = """
import sys, torch
torch.manual_seed(0)
module, x = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Tanh()), torch.randn(2, 8)
with torch.no_grad():
    fast = torch.compile(module, backend="tune", options={"trials": 2})
    torch.testing.assert_close(fast(x), module(x))
assert "onnxscript" not in sys.modules, "it exported the graph again"
"""


def test_a_second_process_starts_from_the_cache(cache):
    module, x = nn.Sequential(nn.Linear(8, 4), nn.Tanh()), torch.randn(2, 8)
    fast = torch.compile(module, backend="tune", options={"trials": 2})
    assert_agrees(fast, module, x)
    (log,) = cache.glob("logs/*")
    trials = log.read_bytes()
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", SECOND_PROCESS], check=True)

    # Another module of the class comes to the same graph, and a damaged library is built again.
    other = nn.Sequential(nn.Linear(8, 4), nn.Tanh())
    assert_agrees(torch.compile(other, backend="tune", options={"trials": 2}), other, x)
    for path in list(cache.glob("libraries/*")):
        path.unlink()
        path.write_text("damaged")
    torch.compiler.reset()
    assert_agrees(fast, module, x)
    assert (log.read_bytes(), libraries(cache)) == (trials, 2)


def test_float16_and_constants_of_the_graph():
    def function(x):
        return x * torch.tensor([1.0, 2.0, 4.0], dtype=torch.float16)

    assert_agrees(compiled(function), function, torch.randn(2, 3).half())


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: torch.special.i0e(x) + 1, "cannot export it"),
        (lambda x: torch.linalg.det(x), "Det"),
        (lambda x: x.relu_() + 1, "in place"),
        (lambda x: x.transpose(0, 1), "shares its memory"),
        (nn.Dropout(), "random"),
        (nn.BatchNorm1d(3), "in place"),
    ],
)
def test_a_graph_that_is_not_taken_runs_in_pytorch_with_one_warning(function, cause):
    fast = compiled(function)
    with pytest.warns(TuneWarning, match=cause) as warned:
        for seed in range(3):
            results = []
            for call in fast, function:
                torch.manual_seed(seed)
                x = torch.randn(3, 3)
                results.append((call(x), x))
            torch.testing.assert_close(*results)
    assert sum(warning.category is TuneWarning for warning in warned) == 1
    assert getattr(function, "num_batches_tracked", 6) == 6


def test_gradients_are_left_to_pytorch():
    module = nn.Linear(2, 1)
    with torch.enable_grad(), pytest.warns(TuneWarning, match="no_grad"):
        compiled(module)(torch.ones(2)).backward()
    assert module.weight.grad.tolist() == [[1, 1]]


@pytest.mark.parametrize("precision", [None, "float32"])
def test_a_wrong_answer_is_not_served(monkeypatch, precision):
    from tensor_tune._torch import library

    convert = library._as_tensor
    monkeypatch.setattr(library, "_as_tensor", lambda *output: convert(*output) * 1.01)
    with pytest.warns(TuneWarning, match="output 0 differs from PyTorch's"):
        assert_agrees(compiled(lambda x: x.sin(), precision=precision), torch.sin, torch.randn(5))


def test_a_wrong_answer_at_a_later_size_is_not_served(monkeypatch):
    from tensor_tune._torch import library

    convert = library._as_tensor
    monkeypatch.setattr(library, "_as_tensor", lambda *it: convert(*it) + len(it[0]) % 2)
    fast = compiled(lambda x: x.sin(), dynamic=True)
    assert_agrees(fast, torch.sin, torch.randn(4))
    with pytest.warns(TuneWarning, match="output 0 differs from PyTorch's"):
        assert_agrees(fast, torch.sin, torch.randn(5))
    assert_agrees(fast, torch.sin, torch.randn(7))


def test_an_export_that_assumes_a_size_serves_only_that(cache):
    module = nn.AdaptiveAvgPool2d(2)
    fast = compiled(module, dynamic=True)
    for side in 6, 8:
        assert_agrees(fast, module, torch.randn(1, 1, side, side))
    assert libraries(cache) == 2


def test_sizes_that_cannot_vary_get_a_few_libraries(cache, monkeypatch):
    monkeypatch.setattr("tensor_tune._torch.backend.MOST_LIBRARIES", 2)
    fast = compiled(lambda x, count: x[:count] * 2, dynamic=True)
    with pytest.warns(TuneWarning, match="more than 2 sets of sizes") as warned:
        for count in 2, 3, 4, 5, 2:
            assert_agrees(fast, lambda x, count: x[:count] * 2, torch.randn(9), count)
    assert (libraries(cache), sum(it.category is TuneWarning for it in warned)) == (2, 1)


def test_a_wrong_option_is_an_error():
    for options, message in ({"tim": 1}, "did you mean 'time'"), ({"dims": "n=1"}, "does not take"):
        with pytest.raises(Exception, match=message):
            compiled(lambda x: x + 1, **options)(torch.ones(1))
