"""Sealed results in memory: runs, gathered into experiments."""

import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from iommu_testbed.bundle.fairness import Conditions, Declared, Difference, conditions
from iommu_testbed.bundle.model import Manifest
from iommu_testbed.bundle.store import Bundle
from iommu_testbed.catalog import settings
from iommu_testbed.catalog.arms import Arm
from iommu_testbed.catalog.benchmarks import Metric, Params, Value
from iommu_testbed.catalog.studies import Figure, Where
from iommu_testbed.catalog.variants import CURRENT
from iommu_testbed.stats.estimate import Floats

Point = tuple[tuple[str, Value], ...]
"""The parameters that vary within a run, with their values for one sample."""


class Boot(NamedTuple):
    node: str
    key: str
    """In a study, the block, which pairs it with a boot of each other arm. Else its boot id."""


@dataclass(frozen=True)
class Run:
    manifest: Manifest
    arm: str
    boot: Boot
    conditions: Conditions
    samples: dict[tuple[str, Point], Floats]
    """The repeats of each metric at each point. A run that is not valid has none."""
    remarks: tuple[str, ...] = ()
    planned: bool = False

    @classmethod
    def of(
        cls, bundle: Bundle, arm: str, boot: Boot, variant_words: Declared | None = None
    ) -> "Run":
        manifest = bundle.manifest
        if manifest.status != "valid":
            return cls(manifest, arm, boot, {}, {})
        repeats = defaultdict(list)
        for sample in bundle.samples:
            varying = ((k, v) for k, v in sample.params.items() if manifest.params.get(k) != v)
            repeats[sample.metric, tuple(sorted(varying))].append(sample.value)
        samples = {key: np.array(values) for key, values in repeats.items()}
        return cls(
            manifest,
            arm,
            boot,
            conditions(bundle, variant_words),
            samples,
            bundle.remarks,
            variant_words is not None,
        )

    @property
    def valid(self) -> bool:
        return self.manifest.status == "valid"

    @property
    def unmapped_write(self) -> str | None:
        """What became of the write that a deep proof has a device make, if it made one."""
        deep = self.manifest.proof.get("after", {}).get("deep") or {}
        return {"lands": "landed", "blocked": "blocked"}.get(deep.get("unmapped_write") or "")

    @property
    def comparable(self) -> bool:
        """Valid, and of an arm that was asked for. Outside a study, `current` is none."""
        return self.valid and (self.planned or self.manifest.requested != CURRENT)


@dataclass
class Experiment:
    """Runs of one benchmark that are set against each other."""

    name: str
    runs: list[Run]
    arms: dict[str, str]
    """Each arm's variant, the baseline first."""
    margin: float
    """As a fraction."""
    paired: bool = False
    """Its boots were interleaved in blocks."""
    description: str = ""
    summary: str = "median"
    leading: list[str] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    accepted: list[Difference] = field(default_factory=list)
    declared: list[Arm] = field(default_factory=list)
    """The arms, as its study has them."""
    unit: str = "boot"
    """What gives one independent value: a boot, a process, a node or a log."""
    looks: float = 1
    control: Where = field(default_factory=dict)
    further: list[tuple[str, str]] = field(default_factory=list)
    """Pairs of an arm and a baseline that the reader asked for."""

    @property
    def unproven(self) -> bool:
        return self.unit == "log"

    @cached_property
    def axes(self) -> dict[str, str]:
        return {key: label for run in self.valid_runs for key, label in run.manifest.axes.items()}

    @cached_property
    def valid_runs(self) -> list[Run]:
        return [run for run in self.runs if run.valid]

    @cached_property
    def boot_ids(self) -> dict[tuple[str, Boot], str]:
        return {(run.arm, run.boot): run.manifest.node.boot_id for run in self.valid_runs}

    @cached_property
    def emulated(self) -> bool:
        return any(run.manifest.node.emulated for run in self.valid_runs)

    @cached_property
    def on_cpu(self) -> bool:
        return any(run.manifest.pins.get("device") == "cpu" for run in self.valid_runs)

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """Those that were measured, the leading ones first."""
        declared = {k: m for run in self.valid_runs for k, m in run.manifest.metrics.items()}
        return {k: declared[k] for k in [*self.leading, *declared] if k in self.repeats}

    @cached_property
    def headline(self) -> list[str]:
        """The metrics that a report leads with."""
        chosen = [name for name in self.leading if name in self.metrics]
        directed = [name for name, metric in self.metrics.items() if metric.better != "neither"]
        return chosen or directed or list(self.metrics)

    def emulated_timing(self, metric: str) -> bool:
        return self.emulated and self.metrics[metric].timing

    @cached_property
    def fixed(self) -> Params:
        """The parameters that were not swept, as the first run had them."""
        params = self.valid_runs[0].manifest.params if self.valid_runs else {}
        return {key: value for key, value in params.items() if not isinstance(value, list)}

    @cached_property
    def sweep(self) -> list[Params]:
        """The points that were asked for, by their swept values, as the first run had them."""
        params = self.valid_runs[0].manifest.params if self.valid_runs else {}
        return settings.points(
            {key: value for key, value in params.items() if isinstance(value, list)}
        )

    def unmeasured(self, *arms: str) -> list[Params]:
        """Those at which one of these arms has valid runs, but no sample of any metric."""
        keys = list(self.sweep[0])
        found: dict[str, set[tuple[Value | None, ...]]] = defaultdict(set)
        for run in self.valid_runs:
            if run.arm in arms and all(isinstance(run.manifest.params.get(k), list) for k in keys):
                found[run.arm] |= {tuple(map(dict(at).get, keys)) for _, at in run.samples}
        # A driver may spell a swept value out, as it does `all`, and then nothing can be told.
        asked = {tuple(point.values()) for point in self.sweep}
        seen = [its for its in found.values() if keys and its <= asked]
        return [p for p in self.sweep if any(tuple(p.values()) not in its for its in seen)]

    @cached_property
    def repeats(self) -> dict[str, dict[Point, dict[str, dict[Boot, list[Floats]]]]]:
        """By metric, point, arm and boot: the samples of each run."""
        found: dict[str, dict[Point, dict[str, dict[Boot, list[Floats]]]]] = {}
        for run in self.valid_runs:
            for (metric, point), values in run.samples.items():
                arms = found.setdefault(metric, {}).setdefault(point, {})
                arms.setdefault(run.arm, {}).setdefault(run.boot, []).append(values)
        return {
            metric: {point: points[point] for point in _in_order(list(points))}
            for metric, points in found.items()
        }

    @cached_property
    def values(self) -> dict[str, dict[Point, dict[str, dict[Boot, float]]]]:
        """By metric, point, arm and boot: the one number that the boot stands for."""
        summarise = statistics.fmean if self.summary == "mean" else statistics.median

        def by_boot(boots: dict[Boot, list[Floats]]) -> dict[Boot, float]:
            return {
                b: summarise(np.concatenate(runs).tolist()) for b, runs in sorted(boots.items())
            }

        return {
            metric: {
                point: {arm: by_boot(arms[arm]) for arm in self.arms if arm in arms}
                for point, arms in points.items()
            }
            for metric, points in self.repeats.items()
        }


def _in_order(points: list[Point]) -> list[Point]:
    """By words as they first appear, and within those by rising numbers."""
    pairs = dict.fromkeys(pair for point in points for pair in point)
    first_seen = {pair: index for index, pair in enumerate(pairs)}

    def key(point: Point) -> tuple[list[int], list[float]]:
        words = [first_seen[pair] for pair in point if isinstance(pair[1], str)]
        return words, [value for _, value in point if not isinstance(value, str)]

    return sorted(points, key=key)
