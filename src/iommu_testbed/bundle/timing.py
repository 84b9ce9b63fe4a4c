"""How long a plan's runs will take: by what the study has timed, or else by its file."""

import statistics
from collections.abc import Iterable, Mapping, Sequence

from iommu_testbed.bundle.study import Plan, Slot

BOOT = ":boot"
"""Among the timings, which are otherwise by experiment."""
KEXEC_MINUTES = 1.0
"""A guess: a kernel's start, with no firmware before it."""


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min"


def boots(slots: Iterable[Slot]) -> list[tuple[int, str]]:
    """The block and the arm of each boot that these slots need."""
    return list(dict.fromkeys((slot.block, slot.arm) for slot in slots))


def boot_seconds(plan: Plan, timed: Mapping[str, Sequence[float]]) -> float:
    minutes = plan.study.reboot_minutes if plan.study.reboots else 0
    minutes = min(minutes, KEXEC_MINUTES) if plan.options.kexec else minutes
    return statistics.fmean(timed.get(BOOT) or [60 * minutes])


def return_seconds(plan: Plan, timed: Mapping[str, Sequence[float]]) -> float:
    """Only firmware boots the node's default."""
    return 60 * plan.study.reboot_minutes if plan.options.kexec else boot_seconds(plan, timed)


def run_seconds(plan: Plan, timed: Mapping[str, Sequence[float]], experiment: str) -> float:
    passes = 1 + plan.probes_apart
    guess = 60 * plan.study.experiments[experiment].minutes * passes
    return statistics.fmean(timed.get(experiment) or [guess])


def seconds(plan: Plan, timed: Mapping[str, Sequence[float]], slots: Sequence[Slot]) -> float:
    runs = {name: run_seconds(plan, timed, name) for name in plan.study.experiments}
    return boot_seconds(plan, timed) * len(boots(slots)) + sum(runs[s.experiment] for s in slots)
