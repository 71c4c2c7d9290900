"""Checks and times `tune` on a GPU. Run it with --help, or see docs/gpu-benchmark.md."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # A script starts with its own folder on the path, and the package is named from above it.
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from benches.gpu_steps.main import main

    sys.exit(main())
