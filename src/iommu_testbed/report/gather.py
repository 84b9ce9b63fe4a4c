"""Reads folders of studies and bundles into experiments, and refuses unfair comparisons."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from iommu_testbed.audit.copies import find
from iommu_testbed.audit.study import audited_bundles
from iommu_testbed.bundle import timing
from iommu_testbed.bundle.fairness import Difference, differences, refuse_unaccepted
from iommu_testbed.bundle.store import Bundle
from iommu_testbed.bundle.study import Plan, StudyFolder, slot_of
from iommu_testbed.catalog.reader import MODES
from iommu_testbed.catalog.roots import pick
from iommu_testbed.catalog.studies import DEFAULT_MARGIN_PERCENT
from iommu_testbed.catalog.variants import CURRENT
from iommu_testbed.errors import InputError
from iommu_testbed.report.data import Boot, Experiment, Run
from iommu_testbed.stats.sequential import looks


@dataclass(frozen=True)
class Options:
    accept: Sequence[str] = ()
    """What arms may differ in besides the variant."""
    baseline: str | None = None
    margin_percent: float | None = None
    compare: Sequence[str] = ()
    """Further pairs, each as ARM:BASELINE."""

    def __post_init__(self) -> None:
        if self.margin_percent is not None and not 0 < self.margin_percent < 100:
            raise InputError(
                f"A margin of {self.margin_percent:g}% cannot be used.",
                "Give a percentage above 0 and below 100.",
            )


@dataclass
class StudyResults:
    plan: Plan
    experiments: dict[str, Experiment]
    """By their names in the plan."""
    open_runs: int = 0
    seconds_needed: float | None = None
    """For those, if the study had a budget."""


@dataclass
class Gathered:
    options: Options
    studies: list[StudyResults] = field(default_factory=list)
    experiments: list[Experiment] = field(default_factory=list)


def study_results(folder: StudyFolder, options: Options, prefix: str = "") -> StudyResults:
    plan, study, words = folder.plan, folder.plan.study, folder.plan.variant_words()
    unit = "boot" if study.reboots else "node" if study.arms[0].nodes else "process"
    runs, filled = defaultdict(list), set()
    for bundle in audited_bundles(folder):
        slot = slot_of(bundle.manifest)
        boot = Boot(slot.node, "" if unit == "node" else f"{slot.block:04}")
        filled |= {slot} if bundle.manifest.status == "valid" else set()
        runs[slot.experiment].append(Run.of(bundle, slot.arm, boot, words))
    experiments = {
        name: Experiment(
            name=prefix + name,
            runs=runs[name],
            arms={arm.name: arm.requested for arm in study.arms},
            margin=(options.margin_percent or study.margin_percent) / 100,
            paired=unit != "node",
            declared=study.arms,
            unit=unit,
            looks=looks(study.boots * len(plan.nodes())) if study.sequential else 1,
            control=declared.control,
            description=declared.description,
            summary=declared.summary,
            leading=declared.metrics,
            figures=[figure for figure in study.figures if figure.experiment == name],
        )
        for name, declared in study.experiments.items()
    }
    left = folder.open_slots(filled)
    ledgers = {node: folder.ledger(node) for node in left}
    needs = [
        timing.seconds(plan, its.seconds, left[n]) for n, its in ledgers.items() if its.budget_s
    ]
    return StudyResults(plan, experiments, sum(map(len, left.values())), max(needs, default=None))


def _loose_run(bundle: Bundle) -> Run:
    manifest, node = bundle.manifest, bundle.manifest.node
    arm = manifest.labels["arm"] if manifest.imported else manifest.requested
    if manifest.requested == CURRENT:
        arm = f"{CURRENT} ({manifest.observed})"
    name = node.name if node.name == node.target else f"{node.name} ({node.target})"
    return Run.of(bundle, arm, Boot(name, node.boot_id))


def _groups(runs: list[Run]) -> Iterator[list[Run]]:
    """One benchmark's runs, split where their parameters differ.

    Arms that lack a counterpart with the same parameters stay together, to be refused.
    """
    alike = defaultdict(list)
    for run in runs:
        manifest = run.manifest
        key = json.dumps([manifest.node.emulated, manifest.params], sort_keys=True)
        # Nothing is compared with `current`, so nothing else would keep unlike runs of it apart.
        apart = repr((run.boot.node, run.conditions)) if manifest.requested == CURRENT else ""
        alike[apart, key].append(run)
    lonely = []
    for group in alike.values():
        if len({run.arm for run in group if run.comparable}) == 1:
            lonely.append(group)
        else:
            yield group
    together = [run for group in lonely for run in group]
    if len({run.arm for run in together if run.comparable}) > 1:
        yield together
    else:
        yield from lonely


def _loose(runs: Iterable[Run], options: Options) -> Iterator[Experiment]:
    def rank(arm: str) -> tuple[int, str]:
        return MODES.index(arm) if arm in MODES else len(MODES), arm

    by_benchmark = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.manifest.id):
        by_benchmark[run.manifest.benchmark].append(run)
    for benchmark, its_runs in sorted(by_benchmark.items()):
        groups = list(_groups(its_runs))
        for number, group in enumerate(groups, start=1):
            variants = {run.arm: run.manifest.requested for run in group}
            measured = {run.arm for run in group if run.valid}
            yield Experiment(
                name=benchmark if len(groups) == 1 else f"{benchmark} #{number}",
                runs=group,
                arms={arm: variants[arm] for arm in sorted(measured, key=rank)},
                margin=(options.margin_percent or DEFAULT_MARGIN_PERCENT) / 100,
                unit="log" if group[0].manifest.imported else "boot",
            )


def _differences(experiment: Experiment) -> list[Difference]:
    """Each node is set against itself; only if the arms had different nodes do those count."""
    runs = [run for run in experiment.runs if run.comparable]
    by_node = defaultdict(list)
    for run in runs:
        by_node[run.boot.node].append((run.arm, run.conditions))
    arms = {run.arm for run in runs}
    if not experiment.paired and any({arm for arm, _ in its} != arms for its in by_node.values()):
        return differences(((run.arm, run.conditions) for run in runs), experiment.declared)
    found = {str(d): d for its in by_node.values() for d in differences(its, experiment.declared)}
    return list(found.values())


def _check_units(experiment: Experiment) -> None:
    units: dict[str, str] = {}
    for run in experiment.valid_runs if experiment.unproven else ():
        for name, metric in run.manifest.metrics.items():
            if units.setdefault(name, metric.unit) != metric.unit:
                raise InputError(
                    f"The logs give {name} in {units[name]!r} and in {metric.unit!r}.",
                    "Convert them to one unit, and import them into a new folder.",
                )


def _pair(text: str, experiments: Sequence[Experiment], arms: dict[str, str]) -> tuple[str, str]:
    arm, colon, baseline = text.partition(":")
    pair = (pick("arm", arm, arms), pick("arm", baseline, arms)) if colon else ("", "")
    comparable = ({run.arm for run in each.runs if run.comparable} for each in experiments)
    if pair[0] == pair[1] or not any(set(pair) <= its for its in comparable):
        raise InputError(
            f"--compare {text} is not two arms of one experiment.",
            "Write ARM:BASELINE, such as strict:lazy.",
        )
    return pair


def gather(folders: Sequence[Path], options: Options) -> Gathered:
    """Everything under `folders`, each study and bundle once, whatever their order."""
    studies, bundles = find(folders)
    loose = list(map(_loose_run, bundles))
    result = Gathered(options)
    names = Counter(study.plan.study.name for study in studies)
    for study in sorted(studies, key=lambda s: (s.plan.study.name, s.plan.id)):
        name = study.plan.study.name
        prefix = f"{name}-{study.plan.id[:6]}/" if names[name] > 1 else f"{name}/"
        result.studies.append(
            study_results(study, options, prefix if len(studies) > 1 or loose else "")
        )
    accept = {}
    for results in result.studies:
        for experiment in results.experiments.values():
            result.experiments.append(experiment)
            accept[experiment.name] = results.plan.study.accept
    result.experiments += _loose(loose, options)
    if not any(experiment.runs for experiment in result.experiments):
        raise InputError(
            f"There are no results in {', '.join(map(str, folders))}.",
            "Give the --out folder of `testbed run`, `testbed study` or `testbed demo`.",
        )
    arms = {arm: arm for experiment in result.experiments for arm in experiment.arms}
    further = [_pair(text, result.experiments, arms) for text in options.compare]
    if options.baseline is not None:
        baseline = pick("arm", options.baseline, arms)
        for experiment in result.experiments:
            if baseline in experiment.arms:
                experiment.arms = {baseline: experiment.arms[baseline]} | experiment.arms
    for experiment in result.experiments:
        _check_units(experiment)
        experiment.further = further
        experiment.accepted = _differences(experiment)
        allowed = [*options.accept, *accept.get(experiment.name, [])]
        refuse_unaccepted(experiment.name, experiment.accepted, allowed)
    return result
