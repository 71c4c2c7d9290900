"""Prints schedule.jsonl with only the first N steps of its schedule: first_steps.py N."""

import json
import sys
from pathlib import Path

for line in Path(__file__).with_name("schedule.jsonl").read_text().splitlines():
    entry = json.loads(line)
    if entry["kind"] == "trial":
        del entry["steps"][int(sys.argv[1]) :], entry["decisions"]
    print(json.dumps(entry, separators=(",", ":")))
