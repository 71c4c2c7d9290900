"""Networks through `torch.compile`, beside Inductor and eager PyTorch.

pip install '.[torch]' torchvision transformers
python -m benches.torch_compile
"""

import argparse
import copy
import functools
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch._inductor.config

from tensor_tune import TuneWarning

from .compare.networks import FLOAT_TOLERANCE, largest_error, median_ms

PEER = "Inductor with freezing"
COLUMNS = ["Ours", "Ours, frozen", PEER, "Inductor at its defaults", "Eager"]


def vision(name: str) -> tuple[Any, Any]:
    import torchvision

    module = torchvision.models.get_model(name, weights=None)
    # Random weights need their own statistics, or the activations vanish.
    torch.optim.swa_utils.update_bn([torch.randn(4, 3, 224, 224)], module)
    return module.eval(), torch.randn(1, 3, 224, 224)


def bert() -> tuple[Any, Any]:
    """As users load it, with its weights mapped from their file."""
    import transformers

    module = transformers.AutoModel.from_pretrained("google-bert/bert-base-uncased")
    return module.eval(), torch.randint(1000, 30000, (1, 128))


NETWORKS: dict[str, Callable[[], tuple[Any, Any]]] = {
    "resnet50": lambda: vision("resnet50"),
    "mobilenet_v2": lambda: vision("mobilenet_v2"),
    "bert_base": bert,
}


def arrays(result: Any) -> list[Any]:
    return [tensor.numpy() for tensor in ([result] if torch.is_tensor(result) else result.values())]


def compare(name: str, seconds: float, rounds: int) -> tuple[dict[str, float], float]:
    torch.compiler.reset()
    torch.manual_seed(0)
    module, example = NETWORKS[name]()
    budget = {"time": seconds} if seconds else {"tune": False}
    forms = [
        torch.compile(module, backend="tune", options=budget),
        torch.compile(module, backend="tune", options=budget | {"frozen": True}),
        torch.compile(copy.deepcopy(module), options={"freezing": True}),
        torch.compile(copy.deepcopy(module)),
        copy.deepcopy(module),
    ]
    runners = {
        it: functools.partial(form, example) for it, form in zip(COLUMNS, forms, strict=True)
    }
    for column, run in runners.items():
        started = time.perf_counter()
        # TorchDynamo reads this setting too, before Inductor gets its options.
        with torch._inductor.config.patch(freezing=column == PEER):
            run()
        print(f"{name}: {column} starts in {time.perf_counter() - started:.1f} s", file=sys.stderr)
    # The back end has checked the example itself.
    other = example.flip(-1)
    error = largest_error(arrays(forms[0](other)), arrays(forms[-1](other)))
    with torch.compiler.set_stance("fail_on_recompile"):
        return median_ms(runners, rounds), error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(NETWORKS), help=", ".join(NETWORKS))
    parser.add_argument("--seconds", type=float, default=60, help="of tuning for each")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--cache", help="keeps logs and libraries [default: a new folder]")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    warnings.filterwarnings("error", "a graph runs in PyTorch", TuneWarning)

    print(f"| Network | {' | '.join(f'{it}, ms' for it in COLUMNS)} | Speed | Error |")
    print("|---" * (len(COLUMNS) + 3) + "|")
    speeds, errors = [], []
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        os.environ["TUNE_CACHE"] = options.cache or folder
        for name in options.networks:
            times, error = compare(name, options.seconds, options.rounds)
            speeds.append(times[PEER] / times["Ours"])
            errors.append(error)
            cells = " | ".join(f"{times[it]:.4g}" for it in COLUMNS)
            print(f"| {name} | {cells} | {speeds[-1]:.2f} | {error:.1e} |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(speeds):.2f}, lowest {min(speeds):.2f}")
    if max(errors) > FLOAT_TOLERANCE:
        sys.exit(f"an error is above {FLOAT_TOLERANCE} of the output's largest value")


if __name__ == "__main__":
    main()
