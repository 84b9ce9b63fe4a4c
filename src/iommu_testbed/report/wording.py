"""Numbers and names as a report spells them, whatever the locale."""

import math
import re
from collections.abc import Iterable

from iommu_testbed.catalog.benchmarks import Value
from iommu_testbed.report.data import Experiment, Point
from iommu_testbed.report.effects import Contrast, Effect, Interval
from iommu_testbed.stats.decide import MOST_BOOTS
from iommu_testbed.system.text import printable

EMULATED_LABEL = "emulated timing, not hardware"
UNPROVEN_LABEL = "unproven: imported logs"
CPU_LABEL = "on the CPU, no GPU"


def plain(text: str) -> str:
    """One line, with nothing that a terminal or a typesetter would obey."""
    return printable(text, keep="")


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def number(value: float) -> str:
    """Four significant digits, or all of a whole part."""
    return f"{value:.0f}" if 1000 <= abs(value) < 1e12 else f"{value + 0.0:.4g}"


def ratio(value: float) -> str:
    return f"{value:.3f}" if 0.1 <= value < 10 else number(value)


def percent(of_ratio: float) -> str:
    change = round(100 * (of_ratio - 1), 1) + 0.0
    return f"{change:+.1f}%" if of_ratio < 10 else f"{number(of_ratio)} times"


def span(ends: Interval | None, as_ratio: bool = False) -> str:
    spell = ratio if as_ratio else number
    if ends is None:
        return "none"
    if math.isinf(ends[0]) or math.isinf(ends[1]):
        return f"at most {spell(ends[1])}" if math.isinf(ends[0]) else f"at least {spell(ends[0])}"
    return f"{spell(ends[0])} to {spell(ends[1])}"


def change(effect: Effect) -> str:
    """In per cent, or where zeros leave no ratio, in the metric's unit."""
    if effect.ratio is not None:
        return percent(effect.ratio)
    return ("+" if effect.difference > 0 else "") + number(effect.difference)


def value(given: Value | list[Value]) -> str:
    if isinstance(given, list):
        return ", ".join(map(value, given))
    return str(given).lower() if isinstance(given, bool) else str(given)


def point(pairs: Point | Iterable[tuple[str, Value]]) -> str:
    return ", ".join(f"{key}={value(given)}" for key, given in pairs)


def comparison(contrast: Contrast) -> str:
    text = f"{contrast.arm} against {contrast.baseline}"
    return f"{text} ({contrast.isolates})" if contrast.isolates else text


def metric(experiment: Experiment, name: str) -> str:
    """A metric's title. That of an emulated timing says so, wherever it is used."""
    declared = experiment.metrics[name]
    label = f"; {EMULATED_LABEL}" if experiment.emulated_timing(name) else ""
    label += f"; {CPU_LABEL}" if experiment.on_cpu else ""
    label += f"; {UNPROVEN_LABEL}" if experiment.unproven else ""
    about = f"{declared.unit}{label}".removeprefix("; ")
    return f"{declared.description} ({about})" if about else declared.description


def in_units(experiment: Experiment, text: str) -> str:
    """One of the report's own phrases, with the experiment's unit in place of the boot."""

    def word(found: re.Match[str]) -> str:
        unit = experiment.unit + ("es" if experiment.unit == "process" else "s") * bool(found[2])
        return unit.capitalize() if found[1] == "B" else unit

    return re.sub(r"\b([Bb])oot(s?)\b", word, text)


def further_boots(needed: int | None) -> str:
    return f"about {count(needed, 'more boot')}" if needed else f"over {MOST_BOOTS} more boots"
