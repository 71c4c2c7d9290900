"""Judges a run's results against the goals. A goal that was not fully tested is never met."""

import statistics
from collections.abc import Sequence
from typing import Any

from .plan import OPERATORS, SANITIZER_TOOLS

OPERATOR_SPEEDS = {"float32": 0.9, "float16": 0.8}
OPERATOR_SECONDS = 30
VULKAN_SPEED = 0.7

Results = dict[str, Any]
# The verdict, and what it rests on.
Judgement = tuple[str, str]


def speed(step: dict[str, Any], peer: str) -> float:
    return float(step["microseconds"][peer] / step["microseconds"]["ours"])


def not_passed(results: Results, names: Sequence[str]) -> str:
    steps = results["steps"]
    return ", ".join(name for name in names if steps.get(name, {}).get("status") != "passed")


def no_fault(results: Results, fault: str, needed: Sequence[str]) -> Judgement:
    if faulty := [name for name, step in results["steps"].items() if step.get(fault)]:
        return "missed", f"see {', '.join(faulty)}"
    if missing := not_passed(results, needed):
        return "not judged", f"these did not run or pass: {missing}"
    if results["stand_in"] or results["small"]:
        return "not judged", "no fault was found, but it takes a real GPU and the full sizes"
    return "met", f"{len(needed)} steps passed"


def unfit_for_speed(results: Results) -> Judgement | None:
    if results["stand_in"]:
        return "not judged", "the stand-in's times are made up"
    return ("not judged", "the shapes were small") if results["small"] else None


def operators(results: Results) -> Judgement:
    timed = {name: step for name, step in results["steps"].items() if "microseconds" in step}
    timed = {name: timed[name] for name in OPERATORS if name in timed}
    if not timed:
        return "not judged", "no operator was timed"

    precision = results["precision"]

    def mean(peer: str) -> float:
        return statistics.geometric_mean(speed(step, peer) for step in timed.values())

    def summary(peer: str) -> str:
        lowest, name = min((speed(step, peer), name) for name, step in timed.items())
        return f"{mean(peer):.3f}, and {lowest:.2f} at the lowest ({name})"

    figures = (
        f"over {len(timed)} of {len(OPERATORS)} operators the geometric mean is "
        f"{summary(precision)}; beside the default settings it is {summary('default')}"
    )
    if len(timed) < len(OPERATORS):
        return "not judged", figures
    if results["operator_seconds"] != OPERATOR_SECONDS:
        return "not judged", f"after {results['operator_seconds']:g} s each, {figures}"
    return "met" if mean(precision) >= OPERATOR_SPEEDS[precision] else "missed", figures


def network(results: Results) -> Judgement:
    step = results["steps"].get("resnet50", {})
    if "microseconds" not in step:
        return "not judged", "it was not timed"
    strict, default = speed(step, results["precision"]), speed(step, "default")
    figures = (
        f"after {results['network_seconds']:g} s its speed is {strict:.3f} times the peer's; "
        f"beside the default settings it is {default:.3f}"
    )
    return "met" if strict > 1 else "missed", figures


def vulkan(results: Results) -> Judgement:
    steps = results["steps"]
    if steps.get("vulkan", {}).get("is_software"):
        return "not judged", "the Vulkan driver runs on the CPU"
    speeds = {
        name: steps[name]["tuning"]["total_ms"] / milliseconds
        for name, milliseconds in steps.get("vulkan", {}).get("vulkan_ms", {}).items()
        if steps.get(name, {}).get("tuning", {}).get("complete")
    }
    if not speeds:
        return "not judged", "no operator was timed both ways"
    mean, slowest = statistics.geometric_mean(speeds.values()), min(speeds, key=speeds.__getitem__)
    figures = (
        f"over {len(speeds)} of {len(OPERATORS)} operators the geometric mean is {mean:.3f}, and "
        f"{speeds[slowest]:.2f} at the lowest ({slowest}), on {steps['vulkan']['vulkan_device']}"
    )
    if len(speeds) < len(OPERATORS) or results["precision"] != "float32":
        return "not judged", figures
    return "met" if mean >= VULKAN_SPEED else "missed", figures


def judge(results: Results) -> list[dict[str, str]]:
    unfit, precision = unfit_for_speed(results), results["precision"]
    checks = ["samples", *(["volta_samples", "int8_samples"] if precision == "float16" else [])]
    judgements = {
        "No wrong answer": no_fault(results, "wrong_answer", [*OPERATORS, "resnet50", *checks]),
        "A clean compute-sanitizer run": no_fault(
            results, "sanitizer_found_faults", SANITIZER_TOOLS
        ),
        f"Operators at {OPERATOR_SPEEDS[precision]} times cuBLAS and cuDNN in {precision}, "
        f"after {OPERATOR_SECONDS} s each": unfit or operators(results),
        f"ResNet-50 faster than PyTorch with CUDA graphs in {precision}": unfit or network(results),
        f"Vulkan at {VULKAN_SPEED} times our CUDA on the operators": unfit or vulkan(results),
    }
    return [
        {"goal": goal, "verdict": verdict, "because": because}
        for goal, (verdict, because) in judgements.items()
    ]
