"""Starts a study in a folder, or goes on with the one that is there."""

import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from iommu_testbed.audit.study import audited_bundles
from iommu_testbed.bundle.study import (
    LEDGERS,
    LOCKS,
    PLAN,
    RUNS,
    Ledger,
    Plan,
    StudyFolder,
    is_study,
    slot_of,
    target_of,
)
from iommu_testbed.catalog.benchmarks import benchmark
from iommu_testbed.errors import InputError, TestbedError
from iommu_testbed.study.keep import keep
from iommu_testbed.study.lease import Budget, inherited, renewed
from iommu_testbed.study.plan import continued, without_secrets
from iommu_testbed.study.progress import Progress, progress_by_node
from iommu_testbed.study.requests import arm_boots, run_requests
from iommu_testbed.study.software import locks
from iommu_testbed.study.steps import NodeStudy
from iommu_testbed.system.hashes import digest
from iommu_testbed.system.progress import log
from iommu_testbed.system.publish import check_writable, locked, write_file
from iommu_testbed.system.workers import in_processes
from iommu_testbed.targets import Target
from iommu_testbed.targets.group.failures import summarise
from iommu_testbed.targets.group.job import Job


def begun(out: Path) -> bool:
    """Whether `out` holds a study that has measured or rebooted, and so must keep its plan."""
    if not is_study(out):
        return False
    folder = StudyFolder.open(out)
    ledgers = map(folder.ledger, folder.plan.order)
    return (out / RUNS).exists() or any(ledger.original_mode or ledger.runs for ledger in ledgers)


def survey(plan: Plan, out: Path, *, resumed: bool = False) -> tuple[Plan, dict[str, Progress]]:
    """The plan that would run in `out`, and how far each node is. Nothing is written.

    `resumed` says that this process goes on after a reboot of its own, and so in the same lease.
    """
    plan = without_secrets(plan)
    if begun(out):
        folder = StudyFolder.open(out)
        bundles = [replace(bundle, samples=[]) for bundle in audited_bundles(folder)]
        tried = {slot_of(bundle.manifest) for bundle in bundles}
        filled = {slot_of(b.manifest) for b in bundles if b.manifest.status == "valid"}
        old = folder.plan if resumed else renewed(folder, list(plan.order), tried, filled)
        plan = continued(old, plan, out)
        return plan, progress_by_node(plan, bundles)
    # Locks and ledgers with no plan and no runs are what a kill during the start leaves.
    names = [path.name for path in out.iterdir()] if out.is_dir() else []
    strangers = {name for name in names if not name.startswith(".")} - {LEDGERS, "lost+found"}
    if not is_study(out) and strangers - ({LOCKS} if LEDGERS in names else set()):
        raise InputError(
            f"{out} holds other files, and a study needs a folder of its own.",
            f"Choose a new folder, such as --out {out / plan.study.name}",
        )
    return plan, progress_by_node(plan, [])


def ledger_for(plan: Plan, node: str, out: Path) -> Ledger:
    """The node's ledger in `out`, or the one that it will start with."""
    stored = StudyFolder.open(out) if is_study(out) else None
    if stored and begun(out):
        known = node in stored.plan.order
        return stored.ledger(node) if known else inherited(stored.ledger(plan.follows[node]), node)
    ledger = Ledger(study=plan.id, node=node)
    # The lease was running before the study could begin.
    if (
        stored
        and node in stored.plan.order
        and ((old := stored.ledger(node)).deadline or 0) > time.time()
    ):
        ledger.budget_s, ledger.deadline = old.budget_s, old.deadline
    return ledger


def _create(plan: Plan, targets: Sequence[Target], out: Path) -> StudyFolder:
    files = locks(benchmark(experiment.benchmark) for experiment in plan.study.experiments.values())
    digests = {name: digest(data) for name, data in files.items()}
    ledgers = [ledger_for(plan, node, out) for node in plan.order]
    if is_study(out):  # One that was refused before it began.
        (out / PLAN).unlink()
        for left_over in (LOCKS, LEDGERS):
            shutil.rmtree(out / left_over, ignore_errors=True)
    folder = StudyFolder(out, plan.model_copy(update={"locks": digests}))
    for ledger in ledgers:
        folder.save_ledger(ledger)
    for name, data in files.items():
        write_file(out / LOCKS / name, data)
    folder = StudyFolder(out, keep(folder.plan, targets, out))
    folder.save_plan()
    return folder


def run_study(
    plan: Plan,
    jobs: Sequence[Job],
    out: Path,
    *,
    reboot: bool,
    bind: bool = False,
    budget: Budget | None = None,
) -> None:
    """Run whatever of `plan` is not yet in `out`."""
    if (
        plan.study.reboots
        and not reboot
        and (real := [job.name for job in jobs if not job.disposable])
    ):
        raise InputError(
            f"This study reboots {', '.join(real)} for every boot of every arm.",
            "Add --reboot to allow that, or --dry-run to see the plan.",
        )
    arms = {job.name: arm_boots(plan, job, job.name, bind=bind) for job in jobs}
    runs = run_requests(plan)
    targets = [node for its in arms.values() for arm in its.values() for node in arm.job.nodes]
    check_writable(out)
    out.mkdir(parents=True, exist_ok=True)
    taken = f"A study is running in {out} already."
    with locked(out, TestbedError(taken, "Wait for it, or choose another --out.")):
        resumed = any(node.resumed() for job in jobs for node in job.nodes)
        plan, progress = survey(plan, out, resumed=resumed)
        if begun(out):
            filled = {slot for node in progress.values() for slot in node.done}
            stored, folder = (
                StudyFolder.open(out),
                StudyFolder(out, keep(plan, targets, out, filled)),
            )
            for node in [node for node in plan.order if node not in stored.plan.order]:
                folder.save_ledger(ledger_for(plan, node, out))
            if folder.plan != stored.plan:
                folder.save_plan()
            done = len(filled)
            total = done + sum(map(len, folder.open_slots(filled).values()))
            if done < total:
                log.info("Resuming the study in %s: %d of %d runs are done", out, done, total)
            else:
                log.info("The study in %s is complete. To measure anew, use another --out", out)
        else:
            folder = _create(plan, targets, out)
        latest = {target_of(node): progress[node] for node in plan.nodes()}
        work = {
            j.name: NodeStudy(folder, j, latest[j.name], arms[j.name], runs, budget).run
            for j in jobs
        }
        if len(jobs) == 1:
            work[jobs[0].name]()
        elif failures := {name: error for name, error in in_processes(work).items() if error}:
            raise summarise(failures, len(jobs))
