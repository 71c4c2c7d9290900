"""The `tune` command, which becomes the wheel's binary."""

import os
import sys

from ._command import BINARY


def main() -> None:
    os.execv(BINARY, ["tune", *sys.argv[1:]])


if __name__ == "__main__":
    main()
