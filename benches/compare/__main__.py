"""Tunes, builds and times `tune` beside its peers, in turn in one run, and prints a Markdown table.

cases:
  ops, ops:0,3     the operator suite, or some of it, beside MetaSchedule
  sizes            awkward sizes beside round ones
  FILE, FOLDER     ONNX models beside ONNX Runtime and OpenVINO, TFLite models beside LiteRT, and
                   Darknet models beside OpenCV. Answers are checked first. Open extents are 1 for
                   the batch and otherwise 128, unless given as in FILE@input:1x3x48x192,other:1x8
  minilm           downloads the ONNX file of Xenova/all-MiniLM-L6-v2, and treats it likewise

With --target wasm, ONNX models are timed in Node beside onnxruntime-web.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path

from .networks import compare_model
from .operators import AWKWARD_SIZES, MetaSchedule, compare_operator, compare_sizes
from .product import Tuner
from .results import HEADING, Row, line, summary
from .runtimes import READERS

ROOT = Path(__file__).resolve().parents[2]
Case = tuple[Row, Callable[..., None]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benches.compare",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cases", nargs="+", metavar="CASE")
    add("--tune", type=Path, default=ROOT / "target/release/tune", help="the binary")
    add("--folder", type=Path, default=ROOT / "target/compare", help="for logs and libraries")
    add("--shared", type=Path, default=ROOT.parent / "shared", help="holds the operator suite")
    add("--threads", type=int, default=2)
    add("--target", help="for our side only, such as 'llvm -mcpu=core-avx2'")
    add("--precision", choices=["bfloat16", "float16"], help="for our side of ONNX models")
    add("--operator-seconds", type=float, default=5, help="of tuning each; 0 for none")
    add("--model-seconds", type=float, default=60, help="of tuning each; 0 for none")
    add("--reuse-logs", action="store_true", help="do not tune what the folder has a log for")
    add("--rounds", type=int, default=5, help="turns at being timed; 0 only checks models' answers")
    add("--tvm-python", type=Path, default=Path(sys.executable), help="has apache-tvm")
    add("--metaschedule-trials", type=int, default=0, help="tune the peer first, into the folder")
    add("--json", type=Path, help="also write the rows here")
    return parser.parse_args()


def operator_cases(text: str, options: argparse.Namespace, tuner: Tuner) -> Iterator[Case]:
    dump = options.shared / "data/dumps/ops.task.pkl"
    every = range(len(tuner.command("tasks", dump)))
    tasks = map(int, text.split(",")) if text else every
    peer = MetaSchedule(options.tvm_python, options.shared, tuner, options.metaschedule_trials)
    with closing(peer):
        for task in tasks:
            compare = partial(compare_operator, peer=peer, dump=dump, task=task)
            yield Row("operators", str(task)), partial(compare, seconds=options.operator_seconds)


def model_cases(text: str, options: argparse.Namespace) -> Iterator[Case]:
    name, _, listed = text.partition("@")
    pairs = (item.rsplit(":", 1) for item in listed.split(",") if item)
    shapes = {port: [int(extent) for extent in shape.split("x")] for port, shape in pairs}
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        models = {name: Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))}
    else:
        files = sorted(Path(name).iterdir()) if Path(name).is_dir() else [Path(name)]
        models = {file.name: file for file in files if file.suffix.lower() in READERS}
    if not models:
        sys.exit(f"{name} is not a case, a model or a folder of models")
    for label, model in models.items():
        compare = partial(compare_model, model=model, shapes=shapes, seconds=options.model_seconds)
        yield Row(f"{model.suffix} models", label), partial(compare, precision=options.precision)


def cases(options: argparse.Namespace, tuner: Tuner) -> Iterator[Case]:
    for text in options.cases:
        name, _, tasks = text.partition(":")
        if name in ("ops", "sizes") and options.rounds < 1:
            sys.exit(f"{name} needs at least one round")
        if name == "ops":
            yield from operator_cases(tasks, options, tuner)
        elif name == "sizes":
            for case in AWKWARD_SIZES:
                yield Row("sizes", case), partial(compare_sizes, seconds=options.operator_seconds)
        else:
            yield from model_cases(text, options)


def main() -> int:
    options = parse_arguments()
    if not options.tune.exists():
        sys.exit(f"there is no {options.tune}: run `cargo build --release`, or pass --tune")
    options.folder.mkdir(parents=True, exist_ok=True)
    tuner = Tuner(
        options.tune.resolve(), options.folder, options.threads, options.target, options.reuse_logs
    )
    rows = []
    print(HEADING, flush=True)
    for row, compare in cases(options, tuner):
        try:
            compare(row, tuner, rounds=options.rounds)
        except RuntimeError as error:
            row.failure = str(error)
        rows.append(row)
        print(line(row), flush=True)
        if options.json:
            records = [asdict(done) | {"speed": done.speed} for done in rows]
            options.json.write_text(json.dumps(records, indent=2))
    print(f"\n{summary(rows)}")
    return int(any(row.failure for row in rows))


if __name__ == "__main__":
    sys.exit(main())
