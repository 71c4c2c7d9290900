"""The step that tunes the operator suite through Vulkan, where the machine has a driver."""

from ..command import call
from .settings import SUITE, Findings, Settings, Skipped
from .timings import SMALL_TRIALS_PER_TASK, refuse_wrong_trials


def operators(settings: Settings) -> Findings:
    """Each gets the time that CUDA's search gets. Both workers time by the GPU's own clock."""
    driver = call(settings.tune, "targets")["vulkan"]
    if not driver["available"]:
        raise Skipped(driver["detail"])
    is_software = "a software driver" in driver["detail"]
    yield {"vulkan_device": driver["detail"], "is_software": is_software}
    source, milliseconds = settings.tasks(SUITE), {}
    budget: list[object] = ["--time", f"{settings.seconds}s"]
    if settings.small:
        budget += ["--trials-per-task", SMALL_TRIALS_PER_TASK]
    for task in call(settings.tune, "tasks", source):
        choice = ["--target", "vulkan", "--tasks", task["index"], "--log", settings.log("vulkan")]
        tuning = call(settings.tune, source, *choice, *budget)
        yield {"wrong_answer": tuning["wrong"] > 0}
        refuse_wrong_trials(tuning)
        if tuning["complete"] and not is_software:
            milliseconds[task["name"]] = tuning["total_ms"]
            yield {"vulkan_ms": milliseconds}
