"""A study's folder: its plan, each node's ledger, and its bundles. See docs/guides/studies.md."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    StringConstraints,
    model_serializer,
    model_validator,
)

from iommu_testbed.bundle.fairness import declared_words
from iommu_testbed.bundle.model import Manifest, stored_variant
from iommu_testbed.bundle.store import (
    Bundle,
    DamagedBundleError,
    find_bundles,
    find_folders,
    is_bundle,
    open_bundle,
)
from iommu_testbed.catalog.arms import Arm
from iommu_testbed.catalog.settings import Settings
from iommu_testbed.catalog.studies import Study
from iommu_testbed.catalog.variants import CURRENT, Variant
from iommu_testbed.errors import TestbedError
from iommu_testbed.system.checksums import SUMS
from iommu_testbed.system.formats import Record, Sparse, read_stored
from iommu_testbed.system.hashes import digest, sha256
from iommu_testbed.system.publish import write_file
from iommu_testbed.system.tar import is_plain_name
from iommu_testbed.system.text import printable

FORMAT_VERSION = 1
PLAN = "study.json"
LEDGERS = "ledgers"
LOCKS = "locks"
KEPT = f"{LOCKS}/catalog"
RUNS = "runs"

M = TypeVar("M", bound=BaseModel)


def _inside(name: str) -> str:
    if not is_plain_name(name):
        raise ValueError("not the name of a file inside a folder")
    return name


Inside = Annotated[str, AfterValidator(_inside)]


class Slot(NamedTuple):
    """One run's place in a plan. Its bundle carries these as labels."""

    node: str
    block: int
    arm: str
    experiment: str


class Software(Record):
    """The testbed that took a measurement."""

    version: str
    revision: str | None
    """Its git commit, where that is known."""
    modified: bool = False
    """The checkout differed from that commit."""


class Options(Record):
    """The options of `testbed study` that bear on what is measured."""

    device: str | None = None
    cpus: str | None = None
    stack: str | None = None
    python: str | None = None
    kexec: bool = False

    @model_serializer
    def _given(self) -> dict[str, str]:
        return {key: "on" if value is True else value for key, value in self if value}


class Kept(Record):
    """A catalogue entry as a study used it. Its files are in locks/catalog/, named by hash."""

    files: dict[Inside, Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]]
    """The SHA-256 of each, by its name in a catalogue."""
    executable: list[str] = []
    left_out: list[str] = []
    """What it holds or refers to that is private, or lies outside its catalogue."""
    pin: str | None = None
    """For a benchmark, the `benchmark_sha256` that its runs should have."""


def target_of(node: str) -> str:
    """A plan's name for a node, without the number that it has in a later lease."""
    return re.sub(r" \(lease \d+\)$", "", node)


class Plan(Record, Sparse):
    optional = ("left_out", "follows", "probes_apart")

    id: str
    study: Study
    settings: dict[str, Settings]
    """Each experiment's effective parameters."""
    variants: dict[str, dict[str, Any]]
    """Each variant as it was defined."""
    order: dict[str, list[list[str]]]
    """For each node, its blocks; for each block, the arms in the order of their boots."""
    options: Options = Options()
    software: Software
    locks: dict[Inside, str] = {}
    """The SHA-256 of each file under locks/."""
    catalog: dict[str, Kept] = {}
    """Each catalogue entry that it uses. The first release kept none."""
    amendments: list[str] = []
    """What was changed after measuring began."""

    left_out: dict[str, str] = {}
    """Why the host cannot have `arms.NAME` or `experiments.NAME`."""
    probes_apart: bool = False
    """A probe needs a pass of its own, so each run takes twice as long."""
    follows: dict[str, str] = {}
    """For a node of a later lease, the one whose remaining blocks it took over."""

    @model_validator(mode="after")
    def _is_consistent(self) -> "Plan":
        arms, blocks = self.study.arms, self.order.values()
        names = [[a.name] for a in arms] if arms[0].nodes else [sorted(a.name for a in arms)]
        if (
            any(len(its) != self.study.boots for its in blocks if not self.follows)
            or any(sorted(block) not in names for its in blocks for block in its)
            or {self.variant(name).name for name in self.variants}
            != {arm.variant for arm in arms} - {CURRENT}
            or self.settings.keys() != self.study.experiments.keys()
            or not self.order.keys() >= {*self.follows, *self.follows.values()}
        ):
            raise ValueError("its parts do not fit each other")
        return self

    def nodes(self) -> list[str]:
        """Those whose lease is the latest, in the order in which the study first had them."""
        later = {earlier: node for node, earlier in self.follows.items()}
        found = [node for node in self.order if node not in self.follows]
        for _ in later:
            found = [later.get(node, node) for node in found]
        return found

    def arms_of(self, node: str) -> list[Arm]:
        """All of them, unless the node stands for one."""
        arms = self.study.arms
        return [self.study.arm(self.order[node][0][0])] if arms[0].nodes else arms

    def variant_of(self, arm: Arm) -> Variant | None:
        return None if arm.variant == CURRENT else arm.extend(self.variant(arm.variant))

    def settings_of(self, arm: Arm, experiment: str) -> Settings:
        return {key: arm.set.get(key, value) for key, value in self.settings[experiment].items()}

    def locked_files(self) -> dict[str, str]:
        """The SHA-256 of each lock and each kept file, by its name in the study's folder."""
        kept = (h for entry in self.catalog.values() for h in entry.files.values())
        return {f"{LOCKS}/{n}": h for n, h in self.locks.items()} | {f"{KEPT}/{h}": h for h in kept}

    def variant(self, name: str) -> Variant:
        return stored_variant(name, self.variants[name])

    def slots(self, node: str, settled: Mapping[str, int] | None = None) -> list[Slot]:
        """`settled` has the last block of each experiment that stopped early."""
        return [
            Slot(node, block, arm, experiment)
            for block, arms in enumerate(self.order[node], start=1)
            for arm in arms
            for experiment in self.study.experiments
            if block <= (settled or {}).get(experiment, block)
        ]

    def variant_words(self) -> dict[str, set[str]]:
        """For each variant, the kernel parameters in which its arms are meant to differ."""
        variants = filter(None, map(self.variant_of, self.study.arms))
        return {each.name: declared_words(each.model_dump()) for each in variants}

    def labels(self, slot: Slot) -> dict[str, str]:
        return {"study": self.id} | {key: str(value) for key, value in slot._asdict().items()}


def slot_of(manifest: Manifest) -> Slot:
    """The slot that a study's bundle says it fills."""
    node, block, arm, experiment = (manifest.labels.get(key, "") for key in Slot._fields)
    return Slot(node, int(block) if block.isdecimal() else 0, arm, experiment)


class Ledger(Sparse):
    """What has happened on one node. It is on disk before each reboot."""

    optional = ("settled", "seconds", "rebooted_at", "budget_s", "deadline", "lease_over")

    study: str
    node: str
    runs: dict[str, str] = {}
    """Each bundle's id, and the SHA-256 of its checksum list."""
    original_mode: str | None = None
    """The mode in which the node was found, for as long as it has yet to go back to it."""
    return_by: str | None = None
    """The variant that leads back to that mode, where the default boot does not."""
    failures: dict[str, int] = {}
    """Failures in a row, by what failed."""
    stopped: tuple[int, str, str] | None = None
    """The exit status, cause and remedy to report once the node is back."""
    settled: dict[str, int] = {}
    """The last block of each experiment that needs no more."""
    seconds: dict[str, list[float]] = {}
    """How long the latest boots and runs took. See bundle/timing.py."""
    rebooted_at: float | None = None
    budget_s: float | None = None
    deadline: float | None = None
    """When the budget ends, in seconds since 1970."""
    lease_over: bool = False
    """No further block fitted before that."""


class DamagedStudyError(TestbedError):
    def __init__(self, path: Path, problems: list[str]) -> None:
        super().__init__(
            "\n  ".join([f"The study {path} is damaged:", *(printable(p, "") for p in problems)]),
            "Restore it from its original, or run the study again in another folder.",
        )
        self.problems = problems


def _write(path: Path, record: BaseModel) -> None:
    content = record.model_dump(mode="json")
    sealed = {
        "format_version": FORMAT_VERSION,
        "sha256": digest(json.dumps(content)),
        "content": content,
    }
    write_file(path, json.dumps(sealed, indent=1).encode() + b"\n")


def _read(model: type[M], folder: Path, name: str) -> M:
    try:
        sealed = read_stored(folder / name, FORMAT_VERSION)
        if sealed["sha256"] == digest(json.dumps(sealed["content"])):
            return model.model_validate(sealed["content"])
    except FileNotFoundError:
        raise DamagedStudyError(folder, [f"{name} is missing"]) from None
    except (ValueError, KeyError):
        pass
    raise DamagedStudyError(folder, [f"{name} was changed"])


def is_study(folder: Path) -> bool:
    """Whether `folder` holds a study, be it one that has lost its plan."""
    return (folder / PLAN).is_file() or ((folder / LEDGERS).is_dir() and (folder / RUNS).is_dir())


def find_results(folder: Path) -> Iterator[Path]:
    """Every study at or under `folder`, and every bundle that is in none."""
    return find_folders(folder, lambda path: is_study(path) or is_bundle(path))


def bundles_of(study: Path) -> list[Path]:
    """Every bundle in a study's folder. Of its links, only those to and in its runs count."""
    runs = find_bundles(study / RUNS) if (study / RUNS).is_dir() else ()
    return sorted({*runs, *find_bundles(study, links=False)})


@dataclass(frozen=True)
class StudyFolder:
    path: Path
    plan: Plan

    @classmethod
    def open(cls, path: Path) -> "StudyFolder":
        return cls(path, _read(Plan, path, PLAN))

    def save_plan(self) -> None:
        _write(self.path / PLAN, self.plan)

    def ledger_name(self, node: str) -> str:
        return f"{LEDGERS}/{list(self.plan.order).index(node) + 1}.json"

    def ledger(self, node: str) -> Ledger:
        ledger = _read(Ledger, self.path, self.ledger_name(node))
        if (ledger.study, ledger.node) != (self.plan.id, node):
            raise DamagedStudyError(self.path, [f"{self.ledger_name(node)} is another study's"])
        return ledger

    def save_ledger(self, ledger: Ledger) -> None:
        _write(self.path / self.ledger_name(ledger.node), ledger)

    def open_slots(self, filled: Collection[Slot]) -> dict[str, list[Slot]]:
        """What each node has yet to do."""
        return {
            node: [s for s in self.plan.slots(node, self.ledger(node).settled) if s not in filled]
            for node in self.plan.nodes()
        }

    def bundles(self, read: Callable[[Path], Bundle] = open_bundle) -> Iterator[Bundle]:
        """Each bundle in turn; after the last, DamagedStudyError if the folder is not whole.

        A bundle that fits the plan need not be in a ledger: a kill can come between the two.
        """
        problems = []
        recorded: dict[str, str] = {}
        for node in self.plan.order:
            try:
                recorded |= self.ledger(node).runs
            except DamagedStudyError as error:
                problems += error.problems
        for name, locked in self.plan.locked_files().items():
            lock = self.path / name
            if not lock.is_file() or sha256(lock) != locked:
                problems.append(f"{name} {'was changed' if lock.exists() else 'is missing'}")
        planned = {slot for node in self.plan.order for slot in self.plan.slots(node)}
        filled: dict[Slot, str] = {}
        boots: dict[tuple[str, str], Slot] = {}
        for path in bundles_of(self.path):
            name = path.relative_to(self.path).as_posix()
            expected = recorded.pop(path.name, None)
            try:
                bundle = read(path)
            except DamagedBundleError as error:
                problems += [f"{name}: {problem}" for problem in error.problems]
                continue
            slot = slot_of(bundle.manifest)
            if bundle.manifest.labels.get("study") != self.plan.id or slot not in planned:
                problems.append(f"{name} is not part of this study")
            elif name != f"{RUNS}/{bundle.manifest.id}":
                problems.append(f"{name} belongs at {RUNS}/{bundle.manifest.id}")
            elif expected not in (None, sha256(path / SUMS)):
                problems.append(f"{name} is not the bundle that was recorded")
            elif bundle.manifest.status == "valid" and filled.setdefault(slot, name) != name:
                problems.append(f"{name} repeats {filled[slot]}")
            elif (
                bundle.manifest.status == "valid"
                and self.plan.study.reboots
                and (
                    (other := boots.setdefault((slot.node, bundle.manifest.node.boot_id), slot))[:3]
                    != slot[:3]
                )
            ):
                problems.append(f"{name} is of the same boot as {filled[other]}")
            else:
                yield bundle
        problems += [f"{RUNS}/{name} is missing" for name in recorded]
        if problems:
            raise DamagedStudyError(self.path, problems)
