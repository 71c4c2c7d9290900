"""What training for CPUs and for GPUs share."""

import json
import subprocess
from pathlib import Path

SHIPPED = Path("crates/search/shipped-model.json")


def run(tune: Path, *arguments: object) -> str:
    command = [str(tune), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def ship(output: Path, kind: str, part: object) -> None:
    """Writes the shipped model with another `cpu` or `gpu` part."""
    model = json.loads(SHIPPED.read_text()) | {kind: part}
    output.write_text(json.dumps(model, separators=(",", ":")) + "\n")
    print(f"Wrote {output}. Build tune again to ship it.")
