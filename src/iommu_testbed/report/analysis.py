"""Everything that a report says, worked out once for all of its formats."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from iommu_testbed.bundle.fairness import differences
from iommu_testbed.bundle.timing import duration
from iommu_testbed.catalog.reader import MODES
from iommu_testbed.catalog.studies import DEFAULT_BOOTS
from iommu_testbed.catalog.variants import CURRENT
from iommu_testbed.report import why, wording
from iommu_testbed.report.claims import Judgement, judge_claim
from iommu_testbed.report.data import Experiment, Run
from iommu_testbed.report.effects import (
    EQUIVALENT,
    INCONCLUSIVE,
    NO_VERDICT,
    ONE_BOOT,
    ONE_SIDED,
    Contrast,
    Effect,
    contrasts,
    effects,
    lone_nodes,
)
from iommu_testbed.report.gather import Gathered, Options, StudyResults, gather


class Notice(NamedTuple):
    """What a reader must know before any number."""

    code: str
    message: str


class Finding(NamedTuple):
    """One line of the answer."""

    verdict: str
    subject: str
    message: str


@dataclass(frozen=True)
class Analysis:
    title: str
    description: str
    studies: list[StudyResults]
    experiments: list[Experiment]
    effects: dict[str, list[Effect]]
    """By experiment."""
    judgements: list[Judgement]
    notices: list[Notice]

    @property
    def runs(self) -> list[tuple[Experiment, Run]]:
        return [(experiment, run) for experiment in self.experiments for run in experiment.runs]


def _experiment_notices(experiment: Experiment) -> Iterator[Notice]:
    for difference in experiment.accepted:
        yield Notice(
            "accepted-difference",
            f"The runs of {experiment.name} differ in more than the variant, and that was "
            f"accepted, so an effect may not be the IOMMU's. {difference}.",
        )
    if lacking := experiment.unmeasured(*experiment.arms):
        where = "; ".join(wording.point(point.items()) for point in lacking[:6])
        yield Notice(
            "unmeasured-points",
            f"{experiment.name} lacks {len(lacking)} of its {len(experiment.sweep)} points in one "
            f"arm or more, such as {where}. The runs' notes say why.",
        )
    boots = {arm: {b: 0.0 for a, b in experiment.boot_ids if a == arm} for arm in experiment.arms}
    for contrast in () if experiment.paired else contrasts(experiment):
        if lone := lone_nodes(boots[contrast.arm], boots[contrast.baseline]):
            yield Notice(
                "lone-boots",
                f"{', '.join(sorted(lone))}: an arm has a single boot there, so it is left out of "
                f"{wording.comparison(contrast)} in {experiment.name}.",
            )
    compared = [run for run in experiment.runs if run.comparable]
    if len({run.boot.node for run in compared}) > 1 and experiment.unit != "node":
        per_arm = (
            [(r.boot.node, r.conditions) for r in compared if r.arm == a] for a in experiment.arms
        )
        unlike = sorted({d.key for its in per_arm for d in differences(its)})
        if keys := [key for key in unlike if key not in ("node", "device", "cmdline")]:
            yield Notice(
                "unlike-nodes",
                f"The nodes of {experiment.name} differ in {', '.join(keys)}. "
                "Each effect is an average over them.",
            )


def _design_notices(experiment: Experiment) -> Iterator[Notice]:
    """These come first: they say what the comparison is not."""
    if experiment.unit == "node":
        yield Notice(
            "confounded",
            "Nodes and modes are confounded: each arm ran on nodes of its own, so a difference may "
            "be the machines' and not the IOMMU's. The node is the unit.",
        )
    elif experiment.unit == "process":
        yield Notice(
            "no-modes",
            "This compares no IOMMU modes: every arm ran in the mode that was in force, with no "
            "reboot. The process is the unit.",
        )
    elif experiment.unproven:
        yield Notice(
            "unproven",
            "Unproven: these are imported logs. Each arm's name is its owner's word, and nothing "
            "proves the mode. The log is the unit; logs of one boot understate the noise.",
        )
    for run in experiment.valid_runs if experiment.unproven else ():
        shown = run.manifest.proof.get("before", {}).get("mode", "unknown")
        if run.arm in MODES and shown not in (run.arm, "unknown"):
            message = f"The evidence beside a log of the arm {run.arm} shows {shown}."
            yield Notice("evidence-contrary", message)


def _notices(gathered: Gathered, found: Mapping[str, Sequence[Effect]]) -> Iterator[Notice]:
    experiments = gathered.experiments
    runs = [run for experiment in experiments for run in experiment.runs]
    for experiment in experiments:
        yield from _design_notices(experiment)
    for experiment in experiments:
        yield from _experiment_notices(experiment)
        yield from (Notice(*each) for each in why.warnings(experiment, found[experiment.name]))
    if any(experiment.looks > 1 for experiment in experiments):
        yield Notice(
            "sequential",
            "Experiments could stop once they were settled. Every interval is widened for that.",
        )
    for (arm, remark), n in Counter((run.arm, r) for run in runs for r in run.remarks).items():
        yield Notice("judged-again", f"{wording.count(n, 'run')} of {arm}: {remark}")
    if any(run.manifest.node.emulated for run in runs):
        yield Notice(
            "emulated",
            "Measured on emulated hardware. Counts and blocked writes are a real kernel's "
            "behaviour; timings say nothing about hardware, and get no verdict.",
        )
    if names := [experiment.name for experiment in experiments if experiment.on_cpu]:
        yield Notice(
            "cpu",
            f"Ran on the CPU: {', '.join(names)}. That measures neither a GPU nor the IOMMU, "
            "and gets no verdict.",
        )
    nodes = [run.manifest.node for run in runs if run.valid]
    nodes += [peer.node for run in runs if run.valid for peer in run.manifest.peers]
    if any(node.host_mode == "unknown" and not node.emulated for node in nodes):
        yield Notice("vm", "Measured in a VM whose host's IOMMU mode is unknown.")
    if any(
        run.manifest.requested == CURRENT for e in experiments if not e.declared for run in e.runs
    ):
        yield Notice(
            "current",
            "Runs of `current` measured whatever was in force. They are not an IOMMU comparison, "
            "and enter none.",
        )
    if any(
        not e.declared and len(e.arms) > 1 and CURRENT not in e.arms.values() for e in experiments
    ):
        yield Notice(
            "not-interleaved",
            "Some runs came with no study plan, so nothing shows that their arms were "
            "interleaved. Drift between boots would pass for an effect.",
        )
    if left_out := sum(not run.valid for run in runs):
        verb = "is" if left_out == 1 else "are"
        what = wording.count(left_out, "failed or invalid run")
        yield Notice("left-out", f"{what} {verb} listed, and left out of every statistic.")
    for results in gathered.studies:
        plan = results.plan
        done = sum(len(experiment.valid_runs) for experiment in results.experiments.values())
        if results.open_runs:
            message = (
                f"The study {plan.study.name} has {done} of its {done + results.open_runs} runs."
            )
            if results.seconds_needed:
                message += f" The rest takes about {duration(results.seconds_needed)}"
                message += ", or less if they settle early." if plan.study.sequential else "."
                message += " The same command goes on with it, on any node of the same type."
            yield Notice("incomplete", message)
        for key, reason in plan.left_out.items():
            kind = "arm" if key.startswith("arms.") else "experiment"
            yield Notice(
                "not-on-this-host", f"The {kind} {key.partition('.')[2]} was left out. {reason}"
            )
        yield from (Notice("amended", amendment) for amendment in plan.amendments)
        if (margin := gathered.options.margin_percent) not in (None, plan.study.margin_percent):
            stated = plan.study.margin_percent
            yield Notice("amended", f"The margin is {margin:g}%; the study stated {stated:g}%.")


def analyse(folders: Sequence[Path], options: Options) -> Analysis:
    gathered = gather(folders, options)
    studies = [results.plan.study for results in gathered.studies]
    names = [study.name for study in studies] or [
        run.manifest.benchmark for experiment in gathered.experiments for run in experiment.runs
    ]
    found = {experiment.name: list(effects(experiment)) for experiment in gathered.experiments}
    return Analysis(
        title=f"IOMMU report: {', '.join(dict.fromkeys(names))}",
        description=studies[0].description if len(studies) == 1 else "",
        studies=gathered.studies,
        experiments=gathered.experiments,
        effects=found,
        judgements=[
            judge_claim(claim, results.plan.study, results.experiments.get(claim.experiment or ""))
            for results in gathered.studies
            for claim in results.plan.study.claims
        ],
        notices=list(dict.fromkeys(_notices(gathered, found))),
    )


def _single(effect: Effect, unit: str) -> str:
    if effect.ratio is None:
        size = f"{wording.change(effect)} {unit}"
    else:
        size = f"{wording.change(effect)}, a ratio of {wording.ratio(effect.ratio)}"
    if effect.interval is None:
        return f"{size}."
    return f"{size} (95% interval {wording.span(effect.interval, effect.ratio is not None)})."


def _sweep(sweep: Sequence[Effect]) -> str:
    tally = Counter(effect.verdict for effect in sweep).most_common()
    text = f"Of {len(sweep)} points, {', '.join(f'{n} {verdict}' for verdict, n in tally)}."
    text = text if len(tally) > 1 else f"At all {len(sweep)} points."
    if ratios := sorted((e for e in sweep if e.ratio is not None), key=lambda e: e.ratio or 0):
        ends = (f"{wording.change(e)} at {wording.point(e.point)}" for e in (ratios[0], ratios[-1]))
        text += f" From {' to '.join(ends)}."
    elif sizes := sorted(effect.difference for effect in sweep):
        text += f" The differences run from {wording.span((sizes[0], sizes[-1]))}."
    return text


def _overall(verdicts: set[str]) -> str:
    if len(verdicts) == 1:
        return min(verdicts)
    decisive = verdicts - {EQUIVALENT, INCONCLUSIVE, NO_VERDICT}
    return "mixed" if len(decisive) > 1 else f"partly {min(decisive)}" if decisive else INCONCLUSIVE


def _protection(experiment: Experiment) -> list[Finding]:
    outcomes = {(run.unmapped_write, run.arm) for run in experiment.valid_runs}
    parts = [
        f"{words} under {', '.join(arms)}"
        for outcome, words in (("landed", "landed"), ("blocked", "was blocked"))
        if (arms := [arm for arm in experiment.arms if (outcome, arm) in outcomes])
    ]
    message = f"A device's write to an unmapped buffer {'; it '.join(parts)}."
    return [Finding("observed", "Protection", message)] if parts else []


def _finding(experiment: Experiment, sweep: Sequence[Effect]) -> Finding:
    verdicts = {effect.verdict for effect in sweep}
    unit = experiment.metrics[sweep[0].metric].unit
    message = _single(sweep[0], unit) if len(sweep) == 1 else _sweep(sweep)
    if EQUIVALENT in verdicts:
        message += f" Equivalent means within {100 * experiment.margin:g}%."
    if needs := [effect.more_boots or 0 for effect in sweep if effect.verdict == INCONCLUSIVE]:
        boots = wording.further_boots(min(needs) and max(needs))
        boots = wording.in_units(experiment, boots)
        message += f" Settling {'it' if len(sweep) == 1 else 'all'} takes {boots} for each arm."
    return Finding(_overall(verdicts), wording.comparison(sweep[0].contrast), message)


def _findings(analysis: Analysis, experiment: Experiment) -> dict[str, list[Finding]]:
    found = [e for e in analysis.effects[experiment.name] if e.metric in experiment.headline]
    if not found:
        message = "That takes valid runs of two proven variants at the same point."
        return {"": [Finding(NO_VERDICT, "Nothing to compare", message)]}
    if all(effect.boots == 1 and effect.reason != ONE_SIDED for effect in found):
        message = (
            "That cannot show how much boots differ, so there is no interval and no "
            f"statistical verdict. A study takes {DEFAULT_BOOTS} for each arm by default."
        )
        subject, message = (
            wording.in_units(experiment, t) for t in (ONE_BOOT.capitalize(), message)
        )
        return {"": [Finding(NO_VERDICT, subject, message)]}

    def rank(metric: str, contrast: Contrast) -> tuple[int, int]:
        """The last arm against the baseline is the main question, and the split comes last."""
        arms = list(experiment.arms)
        place = -arms.index(contrast.arm) if contrast.baseline == arms[0] else 0
        return experiment.headline.index(metric), place

    sweeps = defaultdict(list)
    for effect in found:
        sweeps[effect.metric, effect.contrast].append(effect)
    findings = defaultdict(list)
    for (metric, _), sweep in sorted(sweeps.items(), key=lambda item: rank(*item[0])):
        finding = _finding(experiment, sweep)
        if sweep[0].reason and finding.verdict in (NO_VERDICT, INCONCLUSIVE):
            reason = wording.in_units(experiment, sweep[0].reason)
            finding = finding._replace(message=f"{finding.message} Reason: {reason}.")
        findings[wording.metric(experiment, metric)].append(finding)
    return dict(findings)


def answer(analysis: Analysis, experiment: Experiment) -> dict[str, list[Finding]]:
    """The findings on an experiment: general ones under "", the rest under a metric's title."""
    findings = _findings(analysis, experiment)
    general = _protection(experiment) + findings.pop("", [])
    return {"": general} | findings if general else findings
