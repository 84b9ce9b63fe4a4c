"""Takes one node through its plan, and back to the mode in which it was found.

Each step follows from what is on disk. So a study that was killed, and one that has just rebooted
the machine it runs on, both go on by being started again.
"""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from iommu_testbed.bundle import timing
from iommu_testbed.bundle.store import Bundle
from iommu_testbed.bundle.study import RUNS, Slot, StudyFolder
from iommu_testbed.bundle.timing import boots, duration
from iommu_testbed.catalog.variants import variant
from iommu_testbed.errors import InputError, MissingError, ModeError, TestbedError, error_for
from iommu_testbed.run.preflight import preflight
from iommu_testbed.run.request import RunRequest
from iommu_testbed.run.runner import raise_unless_valid, run
from iommu_testbed.study.lease import SLACK, Budget
from iommu_testbed.study.progress import Progress
from iommu_testbed.study.requests import ArmBoot, boot_request
from iommu_testbed.system.progress import log
from iommu_testbed.targets.group.job import Booted, Job
from iommu_testbed.verify.collect.live import collect
from iommu_testbed.verify.judge.variant import judge

RUN_ATTEMPTS = 3
BOOT_ATTEMPTS = 2
PATIENCE = 3
"""How long a node that stopped answering is waited for, in the study's `reboot_minutes`."""
RESUME = "The same command resumes the study."
_BOOT = "boot"
_TIMINGS = 16


def _failure_key(slot: Slot) -> str:
    return f"{slot.experiment} under {slot.arm}"


class NodeStudy:
    def __init__(
        self,
        folder: StudyFolder,
        job: Job,
        progress: Progress,
        arms: Mapping[str, ArmBoot],
        runs: Mapping[tuple[str, str], RunRequest],
        budget: Budget | None = None,
    ) -> None:
        self.arms = arms
        self.folder = folder
        self.plan = folder.plan
        self.job = job
        self.progress = progress
        self.ledger = folder.ledger(progress.node)
        self.runs = runs
        self.budget = budget
        self.reboots = self.plan.study.reboots and not job.disposable

    def run(self) -> None:
        """Do all that is left, or raise the reason why some of it could not be done."""
        if self._left():
            self.ledger.deadline = self.budget.deadline(self.ledger) if self.budget else None
            self.ledger.budget_s = self.budget.seconds if self.budget else self.ledger.budget_s
        if self.ledger.runs != self.progress.digests or self.budget:
            self._save()
        try:
            if self.ledger.stopped is None and not self.ledger.lease_over:
                self._measure()
        except TestbedError as error:
            self.ledger.stopped = (error.exit_status, error.cause, error.remedy)
        except OSError as error:
            cause = f"{error.filename or self.folder.path}: {error.strerror or error}."
            self.ledger.stopped = (1, cause, f"Check the free space there. {RESUME}")
        except (KeyboardInterrupt, SystemExit) as stop:
            if self.ledger.original_mode and not self.job.local:
                log.warning("Interrupted. Press Ctrl-C again to leave the node as it is.")
                self._wait_for_node()
                self._finish(quietly=True)
            elif self.ledger.original_mode and isinstance(stop, KeyboardInterrupt):
                log.warning("Interrupted. A reboot brings back the default mode. %s", RESUME)
            raise
        self._finish()

    def _save(self) -> None:
        self.ledger.runs = dict(self.progress.digests)
        # Only a process that its own reboot will end must leave word of why it stopped.
        stopped = self.ledger.stopped if self.job.local else None
        self.folder.save_ledger(self.ledger.model_copy(update={"stopped": stopped}))

    def _left(self) -> list[Slot]:
        return self.progress.left(self.ledger.settled)

    def _timed(self) -> dict[str, list[float]]:
        return self.progress.durations | self.ledger.seconds

    def _took(self, what: str, seconds: float) -> None:
        latest = [*self.ledger.seconds.get(what, []), round(max(seconds, 0), 2)][-_TIMINGS:]
        self.ledger.seconds = self.ledger.seconds | {what: latest}

    def _returning(self) -> float:
        return timing.return_seconds(self.plan, self._timed()) if self.reboots else 0

    def _time_left(self) -> float:
        """For measuring: the node has then still to be restored, and the report written."""
        if not (self.budget and self.ledger.deadline):
            return math.inf
        return (
            self.ledger.deadline
            - time.time()
            - SLACK * self._returning()
            - self.budget.for_the_report
        )

    def _fits(self, seconds: float) -> bool:
        if SLACK * seconds > self._time_left():
            self.ledger.lease_over = True
        return not self.ledger.lease_over

    def _next(self) -> list[Slot]:
        """The slots of the next boot. Between blocks, the plan is looked at again."""
        pending = self._pending()
        if pending and not any(node.resumed() for node in self.job.nodes):
            block = pending[0].block
            fresh = all(slot.block != block for slot in self.progress.done)
            if fresh and self.plan.study.sequential and self.progress.done:
                self._settle(block - 1)
                pending = self._pending()
            due = [s for s in pending if s.block == block and (fresh or s.arm == pending[0].arm)]
            need = timing.seconds(self.plan, self._timed(), due)
            if not self._fits(need) and not (self._timed() or self.progress.digests):
                self.ledger.lease_over = False
                raise InputError(
                    f"The budget leaves {duration(max(self._time_left(), 0))} for measuring, and "
                    f"one block is put at {duration(SLACK * need)}.",
                    "Give a larger --budget, or fewer experiments with --only.",
                )
        return [] if self.ledger.lease_over else [s for s in pending if s[:3] == pending[0][:3]]

    def _settle(self, block: int) -> None:
        from iommu_testbed.study.settle import settled

        for name, why in settled(self.folder).items():
            if name not in self.ledger.settled:
                log.info("%s needs no more boots: %s", name, why)
                self.ledger.settled = self.ledger.settled | {name: block}
        self._save()

    def _pending(self) -> list[Slot]:
        failures = self.ledger.failures
        return [s for s in self._left() if failures.get(_failure_key(s), 0) < RUN_ATTEMPTS]

    def _failed(self, key: str) -> int:
        self.ledger.failures[key] = self.ledger.failures.get(key, 0) + 1
        return self.ledger.failures[key]

    def _mode(self, booted: Booted) -> str:
        kind = next(iter(self.runs.values())).benchmark.device
        kind = "gpu" if kind == "any" else kind
        device = self.plan.options.device or booted.members[0].machine.info.device
        snapshots = (collect(member.machine) for member in booted.members)
        modes = {judge(snapshot, None, device=device, kind=kind).mode for snapshot in snapshots}
        return modes.pop() if len(modes) == 1 else "unknown"

    def _preflight(self, slots: list[Slot]) -> None:
        arms = [self.arms[name] for name in dict.fromkeys(slot.arm for slot in slots)]
        asked = (self.runs[slot.arm, slot.experiment] for slot in slots)
        runs = list({(r.benchmark.name, repr(r.settings)): r for r in asked}.values())
        preflight(self.job, [arm.request for arm in arms if arm.job is self.job], runs)
        guests = [arm.job for arm in arms if arm.job is not self.job]
        # They all read the cache of this one node.
        for guest in [job for job in guests if job.nodes[0].supplier()][:1]:
            preflight(guest, [], runs)

    def _measure(self) -> None:
        self.progress.check_fairness()
        if self.ledger.original_mode and not self.job.local:
            self._recover()
        self._preflight(self._pending())
        if self._next() and self.reboots and not self.ledger.original_mode:
            with self.job.boot() as booted, booted.exclusive():
                self.ledger.original_mode = self._mode(booted)
            self._save()
        while slots := self._next():
            order = boots(self.plan.slots(self.progress.node, self.ledger.settled))
            number, arm = order.index((slots[0].block, slots[0].arm)) + 1, slots[0].arm
            left = timing.seconds(self.plan, self._timed(), self._pending()) + self._returning()
            log.info("[%d/%d] %s; about %s to go", number, len(order), arm, duration(left))
            try:
                self._boot(slots)
            except (InputError, MissingError):
                raise
            except TestbedError as error:
                if self._failed(_BOOT) >= BOOT_ATTEMPTS:
                    raise type(error)(error.cause, f"{error.remedy}\n{RESUME}") from None
                log.warning("%s Trying another boot.", error.cause)
                self._save()
                self._recover()

    def _wait_for_node(self) -> bool:
        """A short outage, or a reboot that a kill left under way, must not end a long study."""
        deadline = time.monotonic() + PATIENCE * 60 * self.plan.study.reboot_minutes
        while not self.job.disposable and (left := deadline - time.monotonic()) > 0:
            try:
                with self.job.boot() as booted, booted.exclusive():
                    return True
            except TestbedError as error:
                log.info("%s Waiting for up to %s", error.cause.splitlines()[0], duration(left))
                time.sleep(min(left, 10))
        return False

    def _recover(self) -> bool:
        """Wait, and then power-cycle each node that stays lost. Says whether all answer."""
        if self._wait_for_node():
            return True
        revived = [node for node in self.job.nodes if node.revivable and node.revive()]
        return bool(revived) and self._wait_for_node()

    def _boot(self, slots: list[Slot]) -> None:
        arm, place = self.arms[slots[0].arm], (slots[0].block, slots[0].arm)
        if self.job.local and self.reboots and not any(node.resumed() for node in self.job.nodes):
            self.ledger.rebooted_at = time.time()
            self._save()
        began = self.ledger.rebooted_at or time.time()
        with arm.job.boot(arm.request) as booted:
            first = booted.members[0].machine
            boot_id = first.shell("cat /proc/sys/kernel/random/boot_id").text.strip()
            self._took(timing.BOOT, time.time() - began)
            self.ledger.rebooted_at = None
            if self.plan.study.reboots and self.progress.boot_ids.get(boot_id, place) != place:
                raise TestbedError(
                    f"{arm.job.name} is still in an earlier boot, which cannot count twice.",
                    f"See whether `testbed switch {arm.request.name} --reboot` works on it.",
                )
            for slot in slots:
                if self._fits(
                    timing.run_seconds(self.plan, self._timed(), slot.experiment) / SLACK
                ):
                    self._run(booted, slot)

    def _run(self, booted: Booted, slot: Slot) -> None:
        request, began = self.runs[slot.arm, slot.experiment], time.monotonic()
        limit = min(request.benchmark.timeout_s, self._time_left() / (1 + self.plan.probes_apart))
        request = replace(request, labels=self.plan.labels(slot), timeout=max(limit, 1))
        unfair: list[InputError] = []

        def vet(bundle: Bundle) -> str:
            """Sealed as valid, an odd run would block the study even once its cause is undone."""
            try:
                self.progress.check_fairness(bundle)
            except InputError as error:
                unfair.append(error)
            return unfair[0].cause if unfair else ""

        bundle = run(booted, request, self.folder.path / RUNS, vet)
        self.progress.add(bundle)
        if unfair:
            raise unfair[0]
        self.ledger.failures.pop(_BOOT, None)
        try:
            raise_unless_valid(bundle)
            self._took(slot.experiment, time.monotonic() - began)
            self.ledger.failures.pop(_failure_key(slot), None)
        except (InputError, MissingError):
            raise
        except TestbedError as error:
            if request.benchmark.runtime == "command" and not self._timed().get(slot.experiment):
                # A command that has never worked is mistyped far more often than it is unlucky.
                self.ledger.failures[_BOOT] = BOOT_ATTEMPTS
                raise
            again = self._failed(_failure_key(slot)) < RUN_ATTEMPTS
            log.warning("%s %s", error, "It gets another boot." if again else "Giving up on it.")
        self._save()

    def _return(self) -> None:
        ledger, mode = self.ledger, self.ledger.original_mode
        log.info("Returning %s to its original mode, %s", self.job.name, mode)
        if self.job.local:
            self._save()
        way = boot_request(self.plan, variant(ledger.return_by) if ledger.return_by else None)
        with self.job.boot(way) as booted:
            found = self._mode(booted)
        if mode in (found, "unknown"):
            ledger.original_mode = ledger.return_by = None
        elif way.variant is None:
            ledger.return_by = mode
            self._return()
        else:
            raise ModeError(f"It came back as {found}.", booted.fix)

    def _return_even_if_lost(self) -> None:
        try:
            self._return()
        except TestbedError:
            if not (any(node.revivable for node in self.job.nodes) and self._recover()):
                raise
            self._return()

    def _finish(self, *, quietly: bool = False) -> None:
        ledger = self.ledger
        errors = [ledger.stopped] if ledger.stopped else []
        if ledger.lease_over and (left := self._left()):
            more = duration(timing.seconds(self.plan, self._timed(), left) + self._returning())
            log.warning("The budget is spent, with up to %s still to do. %s", more, RESUME)
        elif not errors and (left := self._left()):
            what = ", ".join(dict.fromkeys(map(_failure_key, left)))
            cause = f"{len(left)} runs on {self.job.name} are missing: {what} kept failing."
            remedy = f"`testbed report {self.folder.path}` shows the rest, and why. {RESUME}"
            errors.append((1, cause, remedy))
        if ledger.original_mode:
            try:
                self._return() if quietly else self._return_even_if_lost()
            except TestbedError as error:
                cause = f"{self.job.name} is not back in {ledger.original_mode}: {error.cause}"
                log.warning("%s", cause)
                errors.append((error.exit_status, cause, f"{error.remedy}\n{RESUME}"))
        ledger.failures, ledger.stopped = {}, None
        if ledger != self.folder.ledger(self.progress.node):
            with suppress(*([OSError] if errors else [])):  # The first error is the one to report.
                self._save()
        if errors and not quietly:
            status, cause, remedy = errors[0]
            raise error_for(status)(cause, remedy)
