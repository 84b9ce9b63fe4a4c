"""What the probes' counts say about an effect's cause. docs/guides/probes.md has the rules."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from iommu_testbed.catalog.studies import matches
from iommu_testbed.report import wording
from iommu_testbed.report.data import Boot, Experiment, Point
from iommu_testbed.report.effects import Contrast, Effect, contrasts, overall

ASIDE = ("setup", "load", "warmup", "check")
"""The phases that are no part of a measurement."""
FEW = 100
"""A difference of fewer events explains nothing."""
MISSES_OF_AN_UNMAP = 10
"""So many misses may only be the first uses of the mapping that replaces an invalidated one."""
IDLE_MB_S = 100
COUNTS = (
    "iotlb_invalidations",
    "iommu_unmaps",
    "iotlb_misses",
    "iotlb_lookups",
    "iotlb_walk_reads",
    "dma_maps",
    "dma_mapped",
)

Totals = dict[str, float]


@dataclass(frozen=True)
class Cause:
    contrast: Contrast
    point: Point
    effect: Effect | None
    """On the leading metric."""
    arm: Totals
    baseline: Totals
    supports: str


def _measured(experiment: Experiment, metric: str, at: Point, arm: str) -> dict[Boot, list[float]]:
    found = defaultdict(list)
    for point, arms in experiment.values.get(metric, {}).items():
        if set(at) <= set(point) and dict(point).get("phase", ASIDE[0]) not in ASIDE:
            for boot, value in arms.get(arm, {}).items():
                found[boot].append(value)
    return found


def _totals(experiment: Experiment, at: Point, arm: str) -> Totals:
    """Over the measured phases of a typical boot."""
    by_metric = {metric: _measured(experiment, metric, at, arm) for metric in COUNTS}
    return {
        m: statistics.median(map(sum, boots.values())) for m, boots in by_metric.items() if boots
    }


def supported(arm: Totals, baseline: Totals) -> str:
    """What the side with more events pays for. Nothing is ruled out that was not counted."""
    more = {metric: abs(arm[metric] - baseline[metric]) for metric in arm.keys() & baseline.keys()}
    flushes, misses = more.get("iotlb_invalidations"), more.get("iotlb_misses")
    unmaps, lookups = (
        max(arm.get(m, 0), baseline.get(m, 0)) for m in ("iommu_unmaps", "iotlb_lookups")
    )
    invalidation = flushes is not None and flushes >= max(FEW, unmaps / 2)
    explained = MISSES_OF_AN_UNMAP * (flushes or 0) * invalidation
    translation = misses is not None and misses >= max(FEW, lookups / 100, explained)
    found = ["translation"] * translation + ["invalidation"] * invalidation
    uncounted = ["misses"] * (misses is None) + ["invalidations"] * (flushes is None)
    if found:
        return " and ".join(found) + "".join(f"; {what} were not counted" for what in uncounted)
    return f"nothing; {' and '.join(uncounted)} were not counted" if uncounted else "neither"


def _points(experiment: Experiment) -> list[Point]:
    return [tuple(sorted(point.items())) for point in experiment.sweep]


def causes(experiment: Experiment) -> Iterator[Cause]:
    probed = any("probes" in run.manifest.facts for run in experiment.valid_runs)
    for contrast in contrasts(experiment) if probed else ():
        for at in _points(experiment):
            arm, baseline = (_totals(experiment, at, name) for name in contrast[:2])
            if arm and baseline:
                effect = overall(experiment, contrast, experiment.headline[0], at)
                yield Cause(contrast, at, effect, arm, baseline, supported(arm, baseline))


def said(experiment: Experiment, kind: str) -> Counter[tuple[str, str]]:
    """In how many runs each probe said each thing of a kind: unavailable, remarks or marks."""
    found: Counter[tuple[str, str]] = Counter()
    for run in experiment.valid_runs:
        nodes = [run.manifest.facts, *(peer.facts for peer in run.manifest.peers)]
        probes = [its for facts in nodes if isinstance(its := facts.get("probes"), dict)]
        each = (
            (name, its) for node in probes for name, its in node.items() if isinstance(its, dict)
        )
        found.update(
            sorted({(name, str(text)) for name, its in each for text in its.get(kind, ())})
        )
    return found


def _is_idle(experiment: Experiment, effect: Effect) -> bool:
    if experiment.control:
        return matches(experiment.control, experiment.fixed | dict(effect.point))
    at = tuple(pair for pair in effect.point if pair[0] in experiment.sweep[0])
    rates = [
        rate
        for metric in ("pcie_to_gpu", "pcie_from_gpu")
        for arm in effect.contrast[:2]
        for its in _measured(experiment, metric, at, arm).values()
        for rate in its
    ]
    return bool(rates) and max(rates) < IDLE_MB_S


def warnings(experiment: Experiment, effects: Sequence[Effect]) -> Iterator[tuple[str, str]]:
    """The code and the message of each notice."""
    for kind, code, verb in (
        ("marks", "probe-mark", ":"),
        ("unavailable", "probe-unavailable", " was unavailable:"),
    ):
        for (probe, text), runs in said(experiment, kind).items():
            where = f"In {wording.count(runs, 'run')} of {experiment.name}"
            yield code, f"{where}, the probe {probe}{verb} {text}."
    told = set()
    for effect in effects:
        leads = effect.metric in experiment.headline and effect.verdict in ("slower", "faster")
        if leads and effect.contrast not in told and _is_idle(experiment, effect):
            told.add(effect.contrast)
            at = f" at {wording.point(effect.point)}" if effect.point else ""
            yield (
                "no-dma",
                f"In {experiment.name}, {wording.comparison(effect.contrast)} is {effect.verdict} "
                f"even{at or ' here'}, where next to nothing crosses the bus. So that part of the "
                "effect is not the cost of translating the workload's data.",
            )
