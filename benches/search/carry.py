"""Programs that are carried from a V100, or proposed, for GPUs that nothing was trained on."""

import argparse
import random
from collections.abc import Sequence
from pathlib import Path

from .logs import trials_of, write_trials
from .network import Network
from .tables import print_table

XAVIER = "nvidia/jetson-agx-xavier"
# A V100 has Xavier's limits, so only this target shows that programs are moved to fit.
SMALL_XAVIER = f"{XAVIER} -max_threads_per_block=128 -max_shared_memory_per_block=8192"
# The default schedule, and the most that a task borrows.
TRIALS = 8
EMULATED = 6


def carry(networks: Sequence[Network], options: argparse.Namespace) -> None:
    search = ["--estimate", f"--trials-per-task={TRIALS}"]
    sources = [
        it.on("v100", "--target=nvidia/nvidia-v100").run("tuned", *search) for it in networks
    ]
    rows = []
    for name, target in [("Xavier", XAVIER), ("Xavier with lower limits", SMALL_XAVIER)]:
        for way in ["Carried", "Proposed"]:
            counts = []
            for network, source in zip(networks, sources, strict=True):
                board = network.on(name, f"--target={target}")
                flag = f"--from={source}" if way == "Carried" else "--strategy=propose"
                logs = [
                    board.run(f"{way}, {it}", *search, flag, f"--seed={it}")
                    for it in range(options.seeds)
                ]
                counts.append(check(board, logs))
            rows.append([f"{way} to {name}", *map(sum, zip(*counts, strict=True))])
    print_table(["Programs", "Made", "Within limits", "Emulated", "Right"], rows)


def check(board: Network, logs: Sequence[Path]) -> tuple[int, int, int, int]:
    """Lowering refuses a program that is over a limit, which the log then has as a failure."""
    trials = [trial for log in logs for trial in trials_of(log) if not trial.get("default")]
    within = [trial for trial in trials if trial["outcome"] == "estimated"]
    sample = write_trials(
        board.new_file("sample.jsonl"), random.Random(0).sample(within, EMULATED), logs
    )
    # Naming the tasks leaves out the check of the whole network.
    tasks = len({trial["task"] for trial in trials_of(logs[0])})
    verdict = board.call(
        "verify", flags=["--device=emulate", f"--tasks=0-{tasks - 1}", "--log", sample]
    )
    return len(trials), len(within), verdict["records"], verdict["ok"]
