"""Chooses a report's figures, and works out what each one shows."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from iommu_testbed.catalog.benchmarks import Value
from iommu_testbed.catalog.studies import Figure, matches
from iommu_testbed.report import glance, wording
from iommu_testbed.report.analysis import Analysis
from iommu_testbed.report.data import Experiment, Point
from iommu_testbed.report.effects import Effect, level
from iommu_testbed.system.progress import log

MOST_AUTOMATIC = 12
"""Figures for an experiment that declares none."""
CDF_SAMPLES = 50
"""Repeats in a boot from which a distribution is worth drawing."""
_QUANTILES = np.linspace(0, 1, 401)

Mark = tuple[Value, float, float, float]
"""x, y, and the lower and upper limit of y, which are NaN where there is no interval."""


@dataclass(frozen=True)
class Chart:
    kind: str
    name: str
    """Of its files."""
    title: str
    caption: str
    x_label: str
    y_label: str
    lines: dict[str, list[Mark]]
    arms: Sequence[str]
    """All of the experiment's, so that each keeps its colour from figure to figure."""
    caveat: str
    """What it must not be shown without."""
    y_range: tuple[float, float] | None
    """Shared by the overhead charts of one figure, so that they can be compared by eye."""


def _automatic(experiment: Experiment) -> Iterator[Figure]:
    for metric in experiment.headline:
        points = experiment.repeats[metric]
        values = Counter(key for key, _ in dict.fromkeys(pair for p in points for pair in p))
        words = {key for point in points for key, value in point if isinstance(value, str | bool)}
        numeric = [key for key, n in values.most_common() if n > 2 and key not in words]
        x = next(iter([*numeric, *(key for key, n in values.most_common() if n > 1)]), None)
        kinds = ["sweep", "overhead"] if numeric else ["bars"]
        boots = [runs for arms in points.values() for b in arms.values() for runs in b.values()]
        if len(points) <= 4 and min(sum(map(len, runs)) for runs in boots) >= CDF_SAMPLES:
            kinds.append("cdf")
        plain = Figure.model_construct(kind="bars", experiment="", metric=metric)
        for kind in kinds:
            yield plain.model_copy(update={"kind": kind, "x": x})


def _overhead(effect: Effect, better: str) -> tuple[float, float, float]:
    assert effect.ratio is not None
    sign = -100 if better == "higher" else 100
    low, high = sorted(sign * (end - 1) for end in effect.interval or (math.nan, math.nan))
    return sign * (effect.ratio - 1), low, high


def _marks(
    experiment: Experiment, effects: Sequence[Effect], figure: Figure
) -> Iterator[tuple[Point, str, list[Mark]]]:
    """What each arm contributes at each point."""
    metric = figure.metric
    if figure.kind == "overhead":
        better = experiment.metrics[metric].better
        for effect in effects:
            if effect.metric == metric and effect.ratio is not None:
                x = (experiment.fixed | dict(effect.point)).get(figure.x or "", "")
                if effect.contrast.baseline == effects[0].contrast.baseline:
                    yield effect.point, effect.contrast.arm, [(x, *_overhead(effect, better))]
        return
    for point, arms in experiment.values[metric].items():
        for arm, values in arms.items():
            if figure.kind == "cdf":
                boots = experiment.repeats[metric][point][arm].values()
                pooled = np.concatenate([samples for runs in boots for samples in runs])
                steps = zip(
                    np.quantile(pooled, _QUANTILES, method="inverted_cdf"), _QUANTILES, strict=True
                )
                yield point, arm, [(float(x), float(y), math.nan, math.nan) for x, y in steps]
            else:
                found = level(values, experiment.looks)
                x = (experiment.fixed | dict(point)).get(figure.x or "", "")
                yield point, arm, [(x, found.value, *(found.interval or (math.nan, math.nan)))]


def _labels(
    experiment: Experiment, effects: Sequence[Effect], figure: Figure
) -> tuple[str, str, str]:
    """The x label, the y label, and how to read the figure."""
    metric = experiment.metrics[figure.metric]
    quantity = metric.description + f" ({metric.unit})" * bool(metric.unit)
    x_label = experiment.axes.get(figure.x or "", (figure.x or "").replace("_", " ").capitalize())
    if figure.kind == "cdf":
        return (
            quantity,
            "Share of samples",
            wording.in_units(experiment, "Every sample of every boot, pooled."),
        )
    shape = "Whiskers" if figure.kind == "bars" else "Bands"
    several = any(
        len(v) > 1 for arms in experiment.values[figure.metric].values() for v in arms.values()
    )
    reading = f"{shape} are 95% intervals over boots." if several else "One boot, so no intervals."
    reading = wording.in_units(experiment, reading)
    if figure.kind != "overhead":
        return x_label, quantity, reading
    noun = {"higher": "Loss", "lower": "Overhead", "neither": "Change"}[metric.better]
    return x_label, f"{noun} against {effects[0].contrast.baseline} (%)", reading


def _charts(experiment: Experiment, effects: Sequence[Effect], figure: Figure) -> Iterator[Chart]:
    """One chart for each value of the parameters that the figure does not show."""
    if figure.metric not in experiment.metrics:
        return
    along = {figure.series} if figure.kind == "cdf" else {figure.series, figure.x}
    panels: dict[tuple[str, Point], dict[str, list[Mark]]] = defaultdict(lambda: defaultdict(list))
    for point, arm, marks in _marks(experiment, effects, figure):
        params = experiment.fixed | dict(point)
        if matches(figure.where, params) and (figure.x in (None, *params) or figure.kind == "cdf"):
            rest = tuple(pair for pair in point if pair[0] not in along)
            if figure.series in dict(point):
                panels[arm, rest][wording.value(dict(point)[figure.series or ""])] += marks
            else:
                panels["", rest][arm] += marks
    shown = [y for lines in panels.values() for ms in lines.values() for m in ms for y in m[1:]]
    ys = [0.0, *(y for y in shown if math.isfinite(y))]
    y_range = (min(ys), max(ys)) if figure.kind == "overhead" and any(ys) else None
    for (arm, rest), lines in panels.items():
        x_label, y_label, reading = _labels(experiment, effects, figure)
        which = ", ".join(filter(None, [arm, wording.point(rest)]))
        words = f"{experiment.name} {figure.metric} {figure.kind} {which}"
        title = figure.title or experiment.metrics[figure.metric].description
        subject = f"{experiment.name}: {wording.metric(experiment, figure.metric)}"
        yield Chart(
            kind=figure.kind,
            name=re.sub(r"[^a-z0-9]+", "-", words.lower()).strip("-")[:120] or "figure",
            title=f"{title} ({which})" if which else title,
            caption=f"{subject}{', ' if which else ''}{which}. {reading}",
            x_label=x_label,
            y_label=y_label,
            lines=dict(lines),
            arms=list(experiment.arms),
            caveat=glance.caveat(experiment, figure.metric),
            y_range=y_range,
        )


def charts(analysis: Analysis) -> list[Chart]:
    found: dict[str, Chart] = {}
    for experiment in analysis.experiments:
        effects = analysis.effects[experiment.name]
        its = []
        for figure in experiment.figures or _automatic(experiment):
            drawn = list(_charts(experiment, effects, figure))
            if experiment.figures and not drawn:
                what = f"The {figure.kind} figure of {figure.metric} in {experiment.name}"
                log.warning("%s is left out: no results fit its metric, x and where.", what)
            its += drawn
        for chart in its if experiment.figures else its[:MOST_AUTOMATIC]:
            name = chart.name if chart.name not in found else f"{chart.name}--{len(found) + 1}"
            found[name] = replace(chart, name=name)
    return list(found.values())
