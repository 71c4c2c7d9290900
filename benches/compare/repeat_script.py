"""Runs a script once for each JSON list of arguments on stdin, so that its imports load once."""

import json
import runpy
import sys

if __name__ == "__main__":
    script = sys.argv[1]
    for request in sys.stdin:
        sys.argv = [script, *json.loads(request)]
        runpy.run_path(script, run_name="__main__")
