"""Takes samples from plain output: by a metric's pattern, by a parser, and a command's time."""

import math
import re
from itertools import islice

from iommu_testbed.bundle.model import Sample
from iommu_testbed.catalog.benchmarks import WALL_TIME, Benchmark, Metric, Params
from iommu_testbed.logs import LogError, tools
from iommu_testbed.logs.text import plain
from iommu_testbed.run.protocol import MAX_SAMPLES, Output
from iommu_testbed.system.processes import Completed

_ENDED = re.compile(rb"(?s)(.*)\n@ended (\d+) (\d+)\n(.*)")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


def ended(done: Completed, benchmark: Benchmark, point: Params, into: Output) -> Completed:
    """A command's own result, less the line in which runtimes/command.sh gives its time."""
    found = _ENDED.fullmatch(done.stdout)
    own = Completed(done.status, found[1] + found[4] if found else done.stdout, done.stderr)
    into.done = bool(found)
    if found and int(found[2]) == 0:
        seconds, unit = int(found[3]) / 1e9, benchmark.metrics[WALL_TIME].unit
        into.samples.append(Sample(metric=WALL_TIME, value=seconds, unit=unit, params=point))
        into.measured.append(point)
    elif found and done.status is not None:
        said = (own.complaint or plain(own.text).strip() or "(nothing)").splitlines()[-8:]
        lines = [f"{benchmark.command[0]} ended with status {int(found[2])}. It said:", *said]
        into.errors.append("\n  ".join(line[:300] for line in lines))
    return own


def _number(text: str) -> float | None:
    try:
        value = float(text.replace(",", "") if _GROUPED.fullmatch(text.strip()) else text)
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _matched(text: str, name: str, metric: Metric, point: Params, into: Output) -> None:
    matches = list(islice(re.finditer(metric.pattern or "", text, re.M), MAX_SAMPLES + 1))
    if not matches:
        into.errors.append(
            f"Nothing in the output matches {metric.pattern}, the pattern of {name}."
        )
    for match in matches:
        if (value := _number(match[match.re.groups] or "")) is None:
            into.errors.append(
                f"The pattern of {name} finds {match[match.re.groups]!r:.80}, which is not a "
                "number. Put brackets around the number alone."
            )
            return
        into.samples.append(Sample(metric=name, value=value, unit=metric.unit, params=point))


def _parsed(text: str, tool: str, benchmark: Benchmark, point: Params, into: Output) -> None:
    try:
        reading = tools.parse(tool, text)
    except LogError as error:
        into.errors.append(f"The output holds no result of {tool}. {error}")
        return
    for name, value, unit, params in reading.samples[: MAX_SAMPLES + 1]:
        if name not in benchmark.metrics:
            into.metrics.setdefault(name, Metric.guessed(name, unit))
        into.samples.append(Sample(metric=name, value=value, unit=unit, params=point | params))
    into.facts |= reading.facts
    into.invalid += reading.invalid
    into.remarks += reading.notes


def scrape(done: Completed, benchmark: Benchmark, point: Params, into: Output) -> None:
    """Add what both streams of one call hold."""
    text, before = f"{plain(done.text)}\n{done.complaint}\n", len(into.samples)
    for name, metric in benchmark.metrics.items():
        if metric.pattern:
            _matched(text, name, metric, point, into)
    if benchmark.parse:
        _parsed(text, benchmark.parse, benchmark, point, into)
    into.measured += [point] * (len(into.samples) > before)
    if len(into.samples) > MAX_SAMPLES:
        into.errors.append(f"The output gives over {MAX_SAMPLES:,} samples. Have it print fewer.")
