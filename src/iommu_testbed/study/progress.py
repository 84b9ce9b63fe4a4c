"""What a node has done of its plan, and what is left."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from iommu_testbed.bundle.fairness import Conditions, conditions, differences, refuse_unaccepted
from iommu_testbed.bundle.store import Bundle
from iommu_testbed.bundle.study import Plan, Slot, slot_of
from iommu_testbed.system.checksums import SUMS
from iommu_testbed.system.hashes import sha256


class Progress:
    def __init__(self, plan: Plan, node: str) -> None:
        self.plan, self.node = plan, node
        self.done: set[Slot] = set()
        self.digests: dict[str, str] = {}
        self.boot_ids: dict[str, tuple[int, str]] = {}
        self.durations: dict[str, list[float]] = defaultdict(list)
        self.gpus: dict[str, str] = {}
        """By experiment, the model of GPU in an earlier lease."""
        self._conditions: dict[str, list[tuple[str, Conditions]]] = defaultdict(list)

    def add(self, bundle: Bundle) -> None:
        manifest, slot = bundle.manifest, slot_of(bundle.manifest)
        self.digests[manifest.id] = sha256(bundle.path / SUMS)
        self.boot_ids[manifest.node.boot_id] = (slot.block, slot.arm)
        if manifest.status == "valid":
            self.done.add(slot)
            self.durations[slot.experiment].append(manifest.duration_s)
            found = conditions(bundle, self.plan.variant_words())
            self._conditions[slot.experiment].append((slot.arm, found))

    def check_fairness(self, further: Bundle | None = None) -> None:
        """Refuse now what the report would refuse hours later, were `further` added too."""
        study, by_experiment = self.plan.study, dict(self._conditions)
        if further:
            slot, found = slot_of(further.manifest), conditions(further, self.plan.variant_words())
            name = slot.experiment
            by_experiment[name] = [*by_experiment.get(name, []), (slot.arm, found)]
            if name in self.gpus:
                gpus = [
                    ("an earlier lease", self.gpus[name]),
                    (self.node, found.get("pins.gpu", "")),
                ]
                unlike = differences((who, {"pins.gpu": gpu}) for who, gpu in gpus)
                refuse_unaccepted(name, unlike, study.accept)
        for experiment, runs in by_experiment.items():
            refuse_unaccepted(experiment, differences(runs, study.arms), study.accept)

    def left(self, settled: Mapping[str, int]) -> list[Slot]:
        return [slot for slot in self.plan.slots(self.node, settled) if slot not in self.done]


def progress_by_node(plan: Plan, bundles: Iterable[Bundle]) -> dict[str, Progress]:
    found = {node: Progress(plan, node) for node in plan.order}
    for bundle in bundles:
        manifest, slot = bundle.manifest, slot_of(bundle.manifest)
        found[slot.node].add(bundle)
        if manifest.status == "valid" and slot.node not in plan.nodes() and "gpu" in manifest.pins:
            for node in plan.nodes():
                found[node].gpus[slot.experiment] = manifest.pins["gpu"]
    return found
