"""Holds libraries with varying shapes, branches and state to ONNX Runtime and LiteRT."""

import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import varying_onnx
import varying_tflite
from run_built import Tune
from side_by_side import command_line
from streams import build, follow


def fault(tune, trials, case):
    with tempfile.TemporaryDirectory() as scratch:
        model, flags = Path(scratch, f"model.{case.suffix}"), case.flags.split()
        model.write_bytes(case.content())
        try:
            if trials:
                log = f"--log={scratch}/log.jsonl"
                tune(model, *flags, f"--target={tune.target or 'llvm'}", "--trials", trials, log)
                # The log remembers the flags.
                flags = [log, "--strict"]
            return follow(build(tune, model, flags), case.peer, case.calls)
        except Exception as failure:
            return str(failure)


def main():
    parser = command_line(__doc__)
    parser.add_argument("--only", default="", help="a pattern that the cases' names must have")
    parser.add_argument("--trials", help="tune first")
    parser.add_argument(
        "--files", type=Path, nargs="*", default=[], help="TFLite models with state"
    )
    options = parser.parse_args()
    cases = {make.__name__: make() for make in varying_onnx.CASES + varying_tflite.CASES}
    cases |= {file.stem: varying_tflite.published(file) for file in options.files}
    names = [name for name in cases if re.search(options.only, name)]
    tune = Tune(options.tune, options.target)
    with ThreadPoolExecutor(options.jobs) as pool:
        faults = list(pool.map(lambda name: fault(tune, options.trials, cases[name]), names))
    for name, found in zip(names, faults, strict=True):
        print(f"{name}: {found or 'right'}")
    return any(faults) or not names


if __name__ == "__main__":
    sys.exit(main())
