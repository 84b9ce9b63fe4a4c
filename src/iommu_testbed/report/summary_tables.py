"""The tables that follow the report's first sentence: the arms, and what the probes counted."""

from collections import defaultdict
from collections.abc import Iterator

from iommu_testbed.bundle.model import stored_variant
from iommu_testbed.report import glance, why, wording
from iommu_testbed.report.analysis import Analysis
from iommu_testbed.report.data import Experiment, Point, Run
from iommu_testbed.report.effects import contrasts, level
from iommu_testbed.report.tables import VERDICT, Table, table, tally

_RATES = {
    "Invalidations": ("iotlb_invalidations", "iommu_unmaps", 1, "per unmap"),
    "IOTLB misses": ("iotlb_misses", "iotlb_lookups", 1000, "per 1000 lookups"),
    "Walk reads": ("iotlb_walk_reads", "iotlb_misses", 1, "per miss"),
    "DMA maps": ("dma_maps", "dma_mapped", 2**20, "per MiB"),
}
_MAPS = {
    "dma_maps": "Maps",
    "dma_unmaps": "Unmaps",
    "dma_segments": "Segments",
    "dma_mapped": "Bytes",
}


def _proven(run: Run) -> str:
    manifest = run.manifest
    verdict = manifest.proof.get("before", {})
    if manifest.imported:
        return "nothing" + f"; the evidence beside it shows {verdict.get('mode')}" * bool(verdict)
    parts = [part["name"] for part in verdict.get("parts", []) if part["proof"] != "none"]
    if not parts and (known := manifest.variants.get(manifest.requested)):
        parts = stored_variant(manifest.requested, known).words(None)
    return ", ".join(part for part in parts if not part.startswith("mode ")) or "the mode"


def arms(analysis: Analysis) -> Table:
    runs: dict[str, list[Run]] = defaultdict(list)
    declared: dict[str, dict[str, str]] = {}
    for experiment in analysis.experiments:
        for arm in experiment.arms if contrasts(experiment) else ():
            runs[arm] += [run for run in experiment.valid_runs if run.arm == arm]
        declared |= {arm.name: arm.declared() for arm in experiment.declared}
    rows = [
        [
            arm,
            tally(run.manifest.observed for run in its),
            " | ".join(dict.fromkeys(map(_proven, its))),
            "; ".join(f"{key}: {value}" for key, value in declared.get(arm, {}).items()),
        ]
        for arm, its in runs.items()
        if its
    ]
    header = ["Arm", "Mode observed", "Proven before and after each run", "Also declared"]
    width = 4 if any(row[3] for row in rows) else 3
    return table("What each arm is", header[:width], (row[:width] for row in rows))


def _count(totals: why.Totals, metric: str, per: str, scale: int, words: str) -> str:
    if metric not in totals:
        return "unavailable"
    rate = (
        f" ({wording.number(scale * totals[metric] / totals[per])} {words})"
        if totals.get(per)
        else ""
    )
    return wording.number(totals[metric]) + rate


def _remarks(experiment: Experiment, only: str = "") -> str:
    said = why.said(experiment, "remarks")
    return " ".join(f"{probe}: {text}." for probe, text in said if only in ("", probe))


def _causes(experiment: Experiment) -> Table:
    found = list(why.causes(experiment))
    rates = {t: r for t, r in _RATES.items() if any(r[0] in cause.arm for cause in found)}
    rows = [
        [
            " ".join([wording.comparison(cause.contrast), wording.point(cause.point)]).strip(),
            wording.change(cause.effect) if cause.effect else "none",
            *(
                f"{_count(cause.arm, *r)} against {_count(cause.baseline, *r)}"
                for r in rates.values()
            ),
            cause.supports,
        ]
        for cause in found
    ]
    leading = wording.metric(experiment, experiment.headline[0])
    header = ["Comparison", leading, *rates, "The counts support"]
    note = f"Medians of the counts in the measured phases. {_remarks(experiment)}".strip()
    return table(f"{experiment.name}: why", header, rows, note)


def _maps(experiment: Experiment) -> Table:
    def cell(metric: str, point: Point, arm: str) -> str:
        values = experiment.values.get(metric, {}).get(point, {}).get(arm)
        return wording.number(level(values).value) if values else "unavailable"

    rows = [
        [
            arm,
            dict(point).get("phase"),
            wording.point(p for p in point if p[0] != "phase"),
            *(cell(m, point, arm) for m in _MAPS),
        ]
        for point, its in experiment.values.get("dma_maps", {}).items()
        for arm in its
    ]
    header, title = (
        ["Arm", "Phase", "At", *_MAPS.values()],
        f"{experiment.name}: DMA maps in each phase",
    )
    return table(title, header, rows, _remarks(experiment, "maps"), range(3, len(header)))


def probed(analysis: Analysis) -> Iterator[Table]:
    for experiment in analysis.experiments:
        if experiment.headline:
            yield from (found for found in (_causes(experiment), _maps(experiment)) if found.rows)


def uncompared(analysis: Analysis) -> Table:
    """The leading result of each experiment that has nothing to be compared with."""
    rows = []
    for experiment in analysis.experiments:
        if experiment.headline and not analysis.effects[experiment.name]:
            metric = experiment.headline[0]
            points = experiment.values[metric].values()
            levels = sorted(level(values).value for its in points for values in its.values())
            ends = " to ".join(dict.fromkeys(map(wording.number, (levels[0], levels[-1]))))
            about = wording.metric(experiment, metric)
            rows.append([experiment.name, ", ".join(experiment.arms), about, ends, len(points)])
    header = ["Experiment", "Arm", "Leading metric", "Measured", "Points"]
    return table("Measured, with nothing to compare", header, rows, numeric=[3, 4])


def in_words(analysis: Analysis) -> Table:
    """The picture's lines, for a terminal."""

    def spelt(ends: tuple[float, float] | None, line: glance.Line) -> str:
        sign = "%" * (line.axis == glance.PERCENT)
        return " to ".join(dict.fromkeys(f"{end:+.3g}{sign}" for end in ends or ()))

    rows = [
        [
            line.label,
            *(spelt(ends, line) for ends in (line.measured, line.interval, line.published)),
            line.verdict,
        ]
        for line in glance.lines(analysis)
    ]
    return table(
        "At a glance", ["", "Measured", "Interval", "Published", VERDICT], rows, numeric=[1, 2, 3]
    )
