"""From a study's file to its plan, with every name checked before a node is touched."""

import difflib
import hashlib
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from iommu_testbed.bundle.study import Options, Plan, target_of
from iommu_testbed.catalog.arms import Arm
from iommu_testbed.catalog.benchmarks import Benchmark, Metric, benchmark
from iommu_testbed.catalog.roots import pick
from iommu_testbed.catalog.settings import Settings, effective
from iommu_testbed.catalog.studies import Claim, Figure, Study, Where, matches
from iommu_testbed.catalog.variants import CURRENT, variant
from iommu_testbed.errors import InputError
from iommu_testbed.run.probing import probes
from iommu_testbed.run.secrets import Scrubber
from iommu_testbed.study.requests import run_requests
from iommu_testbed.study.software import software
from iommu_testbed.system.progress import log
from iommu_testbed.targets import BootRequest, open_target


def block_order(seed: int, node: int, block: int, arms: Sequence[str]) -> list[str]:
    """The arms in random order: the same in every Python, and whatever blocks follow."""

    def draw(arm: str) -> bytes:
        return hashlib.sha256(f"{seed} {node} {block} {arm}".encode()).digest()

    return sorted(arms, key=draw)


@contextmanager
def _under(path: Path, key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {key}: {error.cause}", error.remedy) from None


def _check_metric(name: str, entry: Benchmark, probed: Mapping[str, Metric]) -> None:
    """What a command's parser will find is not known beforehand."""
    if not (entry.runtime == "command" and entry.parse):
        pick(f"{entry.name} metric", name, {**entry.metrics, **probed})


def _check_selection(item: Claim | Figure, entry: Benchmark, settings: Settings) -> None:
    selections: list[Where] = [item.where]
    if isinstance(item, Claim):
        selections += [dict(item.against), item.near]
    keys = [key for where in selections for key in where]
    keys += filter(None, [item.x, item.series]) if isinstance(item, Figure) else []
    # Keys that are not parameters may be dimensions that the driver adds, so they are no error.
    for key in keys:
        if key not in settings and (close := difflib.get_close_matches(key, settings, 1, 0.85)):
            log.warning("%s has no parameter %s. Did you mean %s?", entry.name, key, close[0])
    for key, wanted in (pair for where in selections for pair in where.items()):
        if (setting := settings.get(key)) is None:
            continue
        values = setting if isinstance(setting, list) else [setting]
        if "all" in values:  # The driver then sweeps the choices by itself.
            values = entry.params[key].choices or values
        if not any(matches({key: wanted}, {key: value}) for value in values):
            raise InputError(
                f"It selects {key} = {wanted}, which the experiment does not measure.",
                f"The experiment has {key} = {', '.join(map(str, values))}.",
            )


def _with_checked_settings(
    arm: Arm, entries: Mapping[str, Benchmark], settings: Mapping[str, Settings]
) -> Arm:
    """An arm's `set` applies to each experiment whose benchmark has that parameter."""
    checked = {}
    for key, value in arm.set.items():
        for name in [name for name in entries if key in settings[name]] or entries:
            checked[key] = effective(entries[name], {key: value})[key]
            if isinstance(settings[name][key], list):
                raise InputError(
                    f"The experiment {name} sweeps {key}.", "An arm cannot also set it."
                )
    return arm.model_copy(update={"set": checked})


def blocks(study: Study, arms: Sequence[str], node: int, numbers: range) -> list[list[str]]:
    return [block_order(study.seed, node, block, arms) for block in numbers]


def make_plan(
    study: Study,
    path: Path,
    nodes: Sequence[str],
    options: Options,
    *,
    standing: Mapping[str, str] | None = None,
    left_out: Mapping[str, str] | None = None,
) -> Plan:
    """Plan `study`, which was read from `path`. `standing` has the arm of each node that is one."""
    variants = {}
    for index, arm in enumerate(study.arms):
        with _under(path, f"arms.{index}"):
            wanted = None if arm.variant == CURRENT else variant(arm.variant)
            if wanted:
                words = {"description", "warning", "unavailable"}
                variants[wanted.name] = wanted.model_dump(
                    mode="json", exclude=words, exclude_none=True
                )
            own = open_target(arm.on) if arm.on else None
            if own and not own.disposable:
                raise InputError(
                    f"An arm's own target must be one that the testbed starts, unlike {arm.on}.",
                    "Give nodes with --on: each of them runs every arm.",
                )
            if own:
                own.check(BootRequest(wanted and arm.extend(wanted)))
    with _under(path, "probes"):
        chosen = probes(study.probes)
    probed = {name: metric for probe in chosen for name, metric in probe.metrics.items()}
    entries, settings = {}, {}
    for name, experiment in study.experiments.items():
        with _under(path, f"experiments.{name}"):
            entry = entries[name] = benchmark(experiment.benchmark)
            settings[name] = effective(entry, experiment.set, experiment.preset)
            for metric in experiment.metrics:
                _check_metric(metric, entry, probed)
    for key, item in study.selections().items():
        if item.experiment:
            with _under(path, key):
                _check_metric(item.metric or "", entries[item.experiment], probed)
                _check_selection(item, entries[item.experiment], settings[item.experiment])
    checked = []
    for index, arm in enumerate(study.arms):
        with _under(path, f"arms.{index}.set"):
            checked.append(_with_checked_settings(arm, entries, settings))
    study = study.model_copy(update={"arms": checked})
    arms = [arm.name for arm in study.arms]
    plan = Plan(
        id=uuid.uuid4().hex,
        study=study,
        settings=settings,
        variants=variants,
        order={
            node: blocks(study, [standing[node]] if standing else arms, index, range(study.boots))
            for index, node in enumerate(nodes)
        },
        options=options,
        software=software(),
        left_out=dict(left_out or {}),
        probes_apart=any(probe.disturbs for probe in chosen),
    )
    run_requests(plan)  # Refuses a wrong --stack, in a dry run too.
    return plan


def without_secrets(plan: Plan) -> Plan:
    """The plan as it is stored. Its runs get their settings from the study's file."""
    settings, experiments = {}, {}
    for name, experiment in plan.study.experiments.items():
        scrubber = Scrubber(plan.settings[name])
        settings[name] = scrubber.value(plan.settings[name])
        experiments[name] = experiment.model_copy(update={"set": scrubber.value(experiment.set)})
    arms = [
        arm.model_copy(update=Scrubber(arm.env | arm.set).value({"env": arm.env, "set": arm.set}))
        for arm in plan.study.arms
    ]
    study = plan.study.model_copy(update={"experiments": experiments, "arms": arms})
    return plan.model_copy(update={"study": study, "settings": settings})


def _method(plan: Plan) -> dict[str, object]:
    """All that decides what is measured."""
    study = plan.study
    return {
        "nodes": sorted(map(target_of, plan.nodes())),
        "arms": [" ".join(filter(None, (a.name, a.variant, a.on))) for a in study.arms],
        **{f"arms.{a.name}.{key}": v for a in study.arms for key, v in a.declared().items()},
        **{f"arms.{a.name}.params": a.words() for a in study.arms if a.words()},
        "probes": sorted(study.probes),
        "sequential": study.sequential,
        "seed": study.seed,
        "deep": study.deep,
        **{f"--{key}": value for key, value in plan.options.model_dump().items()},
        **{f"variant {name}": table for name, table in plan.variants.items()},
        **{f"experiments.{name}": e.benchmark for name, e in study.experiments.items()},
        **{
            f"experiments.{name}.{key}": value
            for name, settings in plan.settings.items()
            for key, value in settings.items()
        },
    }


def _analysis(study: Study) -> dict[str, object]:
    """All that decides how the measurements are judged."""
    return {
        "claims": study.claims,
        "margin": study.margin_percent,
        "choice of metrics": {name: e.metrics for name, e in study.experiments.items()},
        "summary of repeats": {name: e.summary for name, e in study.experiments.items()},
    }


def continued(old: Plan, new: Plan, folder: Path) -> Plan:
    """The plan for going on with `old`. It may gain blocks and be judged anew, and no more."""
    before, now = _method(without_secrets(old)), _method(new)
    if changed := [key for key in before | now if before.get(key) != now.get(key)]:
        lines = [
            f"{k}: was {before.get(k, 'not set')}, is {now.get(k, 'not set')}" for k in changed
        ]
        raise InputError(
            "\n  ".join([f"{folder} holds a study with another plan:", *lines]),
            "To resume it, give the command that started it. To start anew, choose another --out.",
        )
    amendments = [
        f"The {what} changed after measuring began."
        for what, value in _analysis(old.study).items()
        if value != _analysis(new.study)[what]
    ]
    boots = max(old.study.boots, new.study.boots)
    if boots > old.study.boots:
        amendments.append(f"The study was extended from {old.study.boots} to {boots} boots an arm.")
    added = range(old.study.boots, boots)
    accept = list(dict.fromkeys([*old.study.accept, *new.study.accept]))
    return old.model_copy(
        update={
            "study": new.study.model_copy(update={"boots": boots, "accept": accept}),
            "order": {
                node: its + blocks(old.study, [arm.name for arm in old.arms_of(node)], index, added)
                if node in old.nodes()
                else its
                for index, (node, its) in enumerate(old.order.items())
            },
            "amendments": list(dict.fromkeys([*old.amendments, *amendments])),
        }
    )
