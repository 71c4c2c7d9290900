"""The steps, in the order in which they run. Timings come before checks, and CUDA before Vulkan."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from . import checks, driver, many_cores, timings, vulkan
from .settings import HERE, SUITE, Findings, Settings

OPERATORS = re.findall(r"^task (\w+)", SUITE.read_text(), re.MULTILINE)
SANITIZER_TOOLS = ["memcheck", "racecheck", "synccheck"]
GROUPS = ["all", "timings", "operators", "checks", "sanitizer"]
# For building, importing PyTorch and timing: the least that is worth starting with, and the limit.
LEAST_EXTRA_SECONDS = 10
MOST_EXTRA_SECONDS = 60


@dataclass(frozen=True)
class Step:
    name: str
    groups: Sequence[str]
    work: Callable[[Settings], Findings]
    timeout: float
    # With less of the budget left it is not started, because tuning is never cut short to fit.
    least_seconds: float = LEAST_EXTRA_SECONDS

    def is_named(self, name: str) -> bool:
        return name in (self.name, "all", *self.groups)


def steps(settings: Settings) -> list[Step]:
    def operator(name: str, groups: list[str], work: Callable[[Settings], Findings]) -> Step:
        timeout, least = (settings.seconds + s for s in (MOST_EXTRA_SECONDS, LEAST_EXTRA_SECONDS))
        return Step(name, ["timings", *groups], work, timeout, least)

    network = settings.network_seconds
    for_xavier = [
        Step(work.__name__, ["checks"], work, timeout=30 + 3 * settings.samples)
        for work in (checks.volta_samples, checks.int8_samples)
    ]
    return [
        Step("device", [], driver.describe, timeout=30, least_seconds=0),
        *(
            operator(name, ["operators"], partial(timings.operator, name, SUITE))
            for name in OPERATORS
        ),
        Step(
            "resnet50",
            ["timings"],
            timings.resnet50,
            timeout=network + 2 * MOST_EXTRA_SECONDS,
            least_seconds=network + 2 * LEAST_EXTRA_SECONDS,
        ),
        Step("many_cores", ["timings"], many_cores.compare, timeout=120),
        operator("large_dense", [], partial(timings.operator, "large_dense", HERE / "large.tasks")),
        Step("samples", ["checks"], checks.samples, timeout=30 + 3 * settings.samples),
        *(for_xavier if settings.precision == "float16" else []),
        *(
            Step(tool, ["checks", "sanitizer"], partial(checks.sanitize, tool), timeout=120)
            for tool in SANITIZER_TOOLS
        ),
        Step(
            "vulkan",
            [],
            vulkan.operators,
            timeout=len(OPERATORS) * settings.seconds + MOST_EXTRA_SECONDS,
            least_seconds=len(OPERATORS) * settings.seconds + LEAST_EXTRA_SECONDS,
        ),
    ]
