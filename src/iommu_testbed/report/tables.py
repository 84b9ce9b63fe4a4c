"""A report's tables, as text. The terminal, HTML, Markdown and LaTeX all show these."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from iommu_testbed.report import wording
from iommu_testbed.report.analysis import Analysis
from iommu_testbed.report.claims import Judgement
from iommu_testbed.report.data import Experiment, Point, Run
from iommu_testbed.report.effects import INCONCLUSIVE, Effect, level

VERDICT = "Verdict"
UNMAPPED_WRITE = "Device write to an unmapped buffer"


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    numeric: frozenset[int] = frozenset()
    """The columns that are aligned to the right."""


def table(
    title: str,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    note: str = "",
    numeric: Iterable[int] = (),
) -> Table:
    cells = [[wording.plain(str(cell)) for cell in row] for row in [[title, note], header, *rows]]
    return Table(cells[0][0], cells[1], cells[2:], cells[0][1], frozenset(numeric))


def tally(items: Iterable[str]) -> str:
    seen = Counter(items)
    return ", ".join(item if len(seen) == 1 else f"{item} ({n})" for item, n in seen.items())


def _level(experiment: Experiment, metric: str, point: Point, arm: str) -> str:
    if not (values := experiment.values[metric][point].get(arm)):
        return "none"
    found = level(values, experiment.looks)
    if found.boots == 1:
        [runs] = experiment.repeats[metric][point][arm].values()
        low, high = min(run.min() for run in runs), max(run.max() for run in runs)
        if low < high:
            return f"{wording.number(found.value)} (repeats: {wording.span((low, high))})"
    if found.interval is None or len(set(values.values())) == 1:
        return wording.number(found.value)
    return f"{wording.number(found.value)} ({wording.span(found.interval)})"


def _levels_note(experiment: Experiment) -> str:
    if len(experiment.boot_ids) <= len(experiment.arms):
        return ""
    return wording.in_units(
        experiment,
        "Geometric means over boots (arithmetic where a boot measured zero or less), "
        "with 95% intervals where boots differed.",
    )


def overview(experiment: Experiment) -> Table:
    """Each arm's proven mode, and its value of every metric that has a single point."""
    by_arm = [[run for run in experiment.valid_runs if run.arm == arm] for arm in experiment.arms]
    rows = [
        [
            "Mode observed",
            *(tally(r.manifest.observed for r in runs) or "none" for runs in by_arm),
        ],
        [
            wording.in_units(experiment, "Boots"),
            *(str(len({run.boot for run in runs})) for runs in by_arm),
        ],
    ]
    hosts = [tally(filter(None, (r.manifest.node.host_mode for r in runs))) for runs in by_arm]
    if set(hosts) - {"", "unknown"}:
        rows.insert(1, ["Mode of its host", *(mode or "not a VM" for mode in hosts)])
    writes = [tally(r.unmapped_write for r in runs if r.unmapped_write) for runs in by_arm]
    if any(writes):
        rows.append([UNMAPPED_WRITE, *(outcome or "not tried" for outcome in writes)])
    facts = len(rows)
    for metric in experiment.metrics:
        if len(experiment.values[metric]) == 1:
            [point] = experiment.values[metric]
            name = " ".join([wording.metric(experiment, metric), wording.point(point)]).strip()
            rows.append(
                [name, *(_level(experiment, metric, point, arm) for arm in experiment.arms)]
            )
    header = ["", *experiment.arms]
    title = f"{experiment.name}: what each arm measured"
    note = _levels_note(experiment) if len(rows) > facts else ""
    return table(title, header, rows, note, range(1, len(header)))


def _dimensions(experiment: Experiment, metric: str) -> list[str]:
    return list(dict.fromkeys(key for point in experiment.values[metric] for key, _ in point))


def levels(experiment: Experiment, metric: str) -> Table:
    keys = _dimensions(experiment, metric)
    rows = [
        [wording.value(dict(point).get(key, "")) for key in keys]
        + [_level(experiment, metric, point, arm) for arm in experiment.arms]
        for point in experiment.values[metric]
    ]
    header = [*keys, *experiment.arms]
    title = f"{experiment.name}: {wording.metric(experiment, metric)}"
    return table(title, header, rows, _levels_note(experiment), range(len(keys), len(header)))


def _verdict(effect: Effect) -> str:
    if effect.verdict == INCONCLUSIVE:
        return f"{effect.verdict}: {wording.further_boots(effect.more_boots)}"
    return f"{effect.verdict}: {effect.reason}" if effect.reason else effect.verdict


def comparisons(experiment: Experiment, metric: str, effects: Sequence[Effect]) -> Table:
    keys = _dimensions(experiment, metric)
    swept = any(effect.comparisons > 1 for effect in effects)
    rows = [
        [
            wording.comparison(effect.contrast),
            *(wording.value(dict(effect.point).get(key, "")) for key in keys),
            effect.boots,
            wording.change(effect),
            "none" if effect.ratio is None else wording.ratio(effect.ratio),
            wording.span(effect.interval, effect.ratio is not None),
            *[wording.span(effect.adjusted, effect.ratio is not None)] * swept,
            wording.in_units(experiment, _verdict(effect)),
        ]
        for effect in effects
    ]
    measures = [
        wording.in_units(experiment, "Boots"),
        "Change",
        "Ratio",
        "95% interval",
        *["Adjusted"] * swept,
    ]
    note = f"The margin of equivalence is {100 * experiment.margin:g}%."
    if swept:
        note += " Verdicts rest on the adjusted intervals, which hold for all points together."
    if any(effect.ratio is None for effect in effects):
        note += (
            " A zero leaves no ratio: the change and its interval are then in the metric's unit."
        )
    return table(
        f"{experiment.name}: {wording.metric(experiment, metric)}, compared",
        ["Comparison", *keys, *measures, VERDICT],
        rows,
        note,
        range(1 + len(keys), 1 + len(keys) + len(measures)),
    )


def results(analysis: Analysis, experiment: Experiment, metrics: Iterable[str]) -> Iterator[Table]:
    """The sweeps and the effects of these metrics."""
    by_metric = defaultdict(list)
    for effect in analysis.effects[experiment.name]:
        by_metric[effect.metric].append(effect)
    for metric in metrics:
        if len(experiment.values[metric]) > 1:
            yield levels(experiment, metric)
        if by_metric[metric]:
            yield comparisons(experiment, metric, by_metric[metric])


def _evidence(judgement: Judgement) -> str:
    as_ratio = judgement.claim.value is None
    parts = []
    if ends := judgement.measured:
        spell = wording.percent if judgement.claim.percent else wording.number
        text = " to ".join(dict.fromkeys(map(spell, ends)))
        text += " times" if judgement.claim.ratio else f" {judgement.unit}".rstrip()
        parts.append(f"Measured {text}")
        if judgement.peak:
            parts[0] += f" at {wording.point(judgement.peak)}"
    if judgement.interval:
        kind = "the ratio's interval" if as_ratio else "interval"
        parts.append(f"{kind} {wording.span(judgement.interval, as_ratio)}")
        parts.append(f"accepted: {wording.span(judgement.accepted, as_ratio)}")
    if judgement.reason:
        parts.append(judgement.reason)
    if judgement.verdict == INCONCLUSIVE and (judgement.more_boots or not judgement.reason):
        parts.append(f"needs {wording.further_boots(judgement.more_boots)}")
    text = "; ".join(parts)
    return f"{text[:1].upper()}{text[1:]}. {judgement.claim.note}".strip()


def claims(analysis: Analysis) -> Table:
    rows = [[j.claim.text, j.claim.source, j.verdict, _evidence(j)] for j in analysis.judgements]
    note = "The claims are their authors' figures, not measurements made here."
    return table("Published claims", ["Claim", "Source", VERDICT, "Evidence"], rows, note)


def left_out(analysis: Analysis) -> Table:
    rows = [
        [run.manifest.id, run.arm, run.manifest.status, " ".join(run.manifest.reasons)]
        for _, run in analysis.runs
        if not run.valid
    ]
    return table("Runs left out of every statistic", ["Run", "Arm", "Status", "Why"], rows)


def _findings(run: Run) -> list[dict[str, Any]]:
    proofs = [run.manifest.proof, *(peer.proof for peer in run.manifest.peers)]
    return [
        f for proof in proofs for verdict in proof.values() for f in verdict.get("findings", [])
    ]


def proofs(analysis: Analysis) -> Iterator[Table]:
    """For each arm on each node, what its valid runs' proofs found."""
    groups = defaultdict(list)
    for experiment in analysis.experiments:
        for arm in experiment.arms:
            for run in experiment.valid_runs:
                if run.arm == arm:
                    nodes = [run.manifest.node, *(peer.node for peer in run.manifest.peers)]
                    groups[arm, " and ".join(node.name for node in nodes)].append(run)
    for (arm, node), runs in groups.items():
        first: dict[str, dict[str, Any]] = {}
        seen: Counter[str] = Counter()
        for run in runs:
            by_code = {str(finding.get("code")): finding for finding in _findings(run)}
            seen.update(by_code.keys())
            first = first | {code: f for code, f in by_code.items() if code not in first}
        rows = [
            [code, finding.get("severity"), finding.get("message"), f"{seen[code]} of {len(runs)}"]
            for code, finding in first.items()
        ]
        mode = tally(run.manifest.observed for run in runs)
        devices = tally(run.manifest.node.device or "no device" for run in runs)
        yield table(
            f"{arm} on {node}: {mode} observed on {devices}",
            ["Finding", "Severity", "Evidence", "Runs"],
            rows,
            "Judged from the evidence beside the logs. Nothing ties it to them."
            if runs[0].manifest.imported
            else "Judged before and after each run. "
            "The wording is that of the first with the finding.",
        )


def provenance(analysis: Analysis) -> Iterator[Table]:
    for study in analysis.studies:
        plan, software = study.plan, study.plan.software
        revision = software.revision or "unknown"
        rows = [
            ["id", plan.id],
            ["nodes", ", ".join(plan.order)],
            [
                f"{'boots' if plan.study.reboots else 'runs'} for each arm on each node",
                str(plan.study.boots),
            ],
            ["seed", str(plan.study.seed)],
            ["testbed version", software.version],
            [
                "source revision",
                f"{revision}, with local changes" if software.modified else revision,
            ],
            *([f"SHA-256 of {name}", digest] for name, digest in plan.locks.items()),
        ]
        yield table(f"The study {plan.study.name}", ["Fact", "Value"], rows)
    for experiment in analysis.experiments:
        facts: dict[str, dict[str, None]] = defaultdict(dict)
        for run in experiment.valid_runs:
            manifest = run.manifest
            own = {"benchmark": manifest.benchmark, "testbed version": manifest.testbed_version}
            for key, value in (own | run.conditions).items():
                facts[key][value] = None
        if facts:
            rows = [[key, " | ".join(values)] for key, values in facts.items()]
            yield table(f"{experiment.name}: conditions", ["Fact", "Value"], rows)
    notes = Counter(note for _, run in analysis.runs for note in run.manifest.notes)
    if notes:
        yield table("Notes in the bundles", ["Note", "Runs"], notes.items(), numeric=[1])


def runs(analysis: Analysis) -> Table:
    rows = [
        [m.id, experiment.name, run.arm, m.observed, m.status, m.node.name, m.node.boot_id]
        for experiment, run in analysis.runs
        for m in [run.manifest]
    ]
    header = ["Run", "Experiment", "Arm", "Observed", "Status", "Node", "Boot id"]
    return table("Every run", header, rows)
