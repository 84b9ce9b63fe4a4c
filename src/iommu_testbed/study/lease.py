"""Budgets, and how a study goes on in a later lease."""

import re
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from iommu_testbed.bundle.study import Ledger, Plan, Slot, StudyFolder, target_of
from iommu_testbed.errors import InputError
from iommu_testbed.study.plan import blocks

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d{1,6}(?:\.\d+)?) *(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) *"
SLACK = 1.1
"""How much longer than its estimate a block is allowed for."""


@dataclass(frozen=True)
class Budget:
    seconds: float
    began: float = field(default_factory=time.time)

    @classmethod
    def of(cls, text: str) -> "Budget":
        spelt = text.strip().lower()
        total = sum(float(number) * _UNITS[unit[0]] for number, unit in re.findall(_PART, spelt))
        if not total or not re.fullmatch(f"(?:{_PART})+", spelt):
            raise InputError(f"--budget {text!r} is not a time.", "Write 16h, 90m or 1h30m.")
        return cls(total)

    @property
    def for_the_report(self) -> float:
        return min(20 + 0.02 * self.seconds, 300)

    def deadline(self, ledger: Ledger) -> float:
        """A study that was killed, or that rebooted its own machine, keeps the one that it had."""
        kept = ledger.deadline if ledger.budget_s == self.seconds else None
        return kept or self.began + self.seconds


def _is_over(ledger: Ledger) -> bool:
    returned = ledger.lease_over and not ledger.original_mode
    return returned or bool(ledger.deadline and ledger.deadline < time.time())


def renewed(
    folder: StudyFolder, names: Sequence[str], tried: Collection[Slot], filled: Collection[Slot]
) -> Plan:
    """The plan, in which the nodes `names` take over the blocks that an ended lease left.

    They get blocks of their own, since even a node of the same name may now be another machine.
    """
    plan, left = folder.plan, folder.open_slots(filled)
    order, follows = dict(plan.order), dict(plan.follows)
    known = list(map(target_of, left))
    fresh = (name for name in names if name not in known)
    for node in left if len(names) == len(left) and not plan.study.arms[0].nodes else ():
        name = target_of(node) if target_of(node) in names else next(fresh)
        ledger = folder.ledger(node)
        moved = name != target_of(node) and ledger.budget_s
        if not (moved or (_is_over(ledger) and left[node])):
            continue
        count, lease = len({slot.block for slot in left[node]}), len(follows) + 2
        begun = max((slot.block for slot in tried if slot.node == node), default=0)
        successor, arms = f"{name} (lease {lease})", [arm.name for arm in plan.study.arms]
        order[node], follows[successor] = order[node][:begun], node
        order[successor] = blocks(plan.study, arms, len(order), range(count))
    return plan.model_copy(update={"order": order, "follows": follows})


def inherited(earlier: Ledger, node: str) -> Ledger:
    """The first ledger of a node that takes over from another."""
    same = target_of(node) == target_of(earlier.node)
    return Ledger(
        study=earlier.study,
        node=node,
        original_mode=earlier.original_mode if same else None,
        settled=dict.fromkeys(earlier.settled, 0),
        seconds=earlier.seconds,
    )
