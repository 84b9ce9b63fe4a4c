"""What `testbed study --dry-run` prints."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from iommu_testbed.bundle import timing
from iommu_testbed.bundle.study import Plan, Slot, target_of
from iommu_testbed.bundle.timing import boots, duration
from iommu_testbed.catalog.settings import points
from iommu_testbed.cli.output import say
from iommu_testbed.study.engine import ledger_for, survey
from iommu_testbed.study.lease import SLACK, Budget
from iommu_testbed.targets.group.job import Job

Timed = dict[str, list[float]]


def _blocks_within(plan: Plan, timed: Timed, left: Sequence[Slot], seconds: float) -> int:
    numbers = list(dict.fromkeys(slot.block for slot in left))
    for count, number in enumerate(numbers):
        need = timing.seconds(plan, timed, [slot for slot in left if slot.block == number])
        if SLACK * need > seconds:
            return count
        seconds -= need
    return len(numbers)


def outline(new: Plan, jobs: list[Job], out: Path, budget: Budget | None) -> dict[str, Any]:
    plan, progress = survey(new, out)
    latest = {target_of(node): node for node in plan.nodes()}
    nodes: list[dict[str, Any]] = []
    for job in jobs:
        node = latest[job.name]
        ledger = ledger_for(plan, node, out)
        left, timed = progress[node].left(ledger.settled), progress[node].durations | ledger.seconds
        reboots = bool(left) and plan.study.reboots and not job.disposable
        back = timing.return_seconds(plan, timed) if reboots else 0
        nodes.append(
            {
                "name": job.name,
                "blocks": plan.order[node],
                "runs": len(plan.slots(node, ledger.settled)),
                "runs_left": len(left),
                "boots": len(boots(left)) if reboots or job.disposable else 0,
                "reboots": len(boots(left)) + 1 if reboots else 0,
                "estimated_seconds": round(timing.seconds(plan, timed, left) + back),
            }
        )
        if budget:
            room = budget.seconds - SLACK * back - budget.for_the_report
            nodes[-1]["blocks_in_budget"] = _blocks_within(plan, timed, left, room)
    return {
        "name": plan.study.name,
        "description": plan.study.description,
        "out": str(out),
        "arms": [arm.name for arm in plan.study.arms],
        "boots_per_arm": plan.study.boots,
        "sequential": plan.study.sequential,
        "seed": plan.study.seed,
        "experiments": [
            {
                "name": name,
                "benchmark": experiment.benchmark,
                "params": plan.settings[name],
                "points": len(points(plan.settings[name])),
                "seconds": round(timing.run_seconds(plan, timed, name)),
                "timed_on": "this study" if timed.get(name) else experiment.timed_on or None,
            }
            for name, experiment in plan.study.experiments.items()
        ],
        "left_out": plan.left_out,
        "claims": len(plan.study.claims),
        "nodes": nodes,
        "estimated_seconds": max(node["estimated_seconds"] for node in nodes),
    }


def _print_node(node: dict[str, Any], seed: int) -> None:
    say(f"\nOn {node['name']}, in the order that seed {seed} gives:")
    for number, arms in enumerate(node["blocks"], start=1):
        say(f"  block {number:>2}: {', '.join(arms)}")
    cost = f"in {node['boots']} guest boots and no reboots" if node["boots"] else "with no reboots"
    if node["reboots"]:
        cost = f"in {node['reboots']} reboots, the last of them back to the original mode"
    say(f"  {node['runs_left']} of {node['runs']} runs to do, {cost}.")
    if "blocks_in_budget" in node:
        say(f"  Blocks that fit in the budget: {node['blocks_in_budget']}.")


def print_outline(found: dict[str, Any]) -> None:
    say(": ".join(filter(None, [found["name"], found["description"]])))
    fewer = ", or fewer once an experiment is settled" * found["sequential"]
    say(f"Arms: {', '.join(found['arms'])}. Boots for each: {found['boots_per_arm']}{fewer}.")
    say("\nIn every boot:")
    for experiment in found["experiments"]:
        settings = (
            f"{key}={','.join(map(str, value)) if isinstance(value, list) else value}"
            for key, value in experiment["params"].items()
        )
        source = f"timed on {experiment['timed_on']}" if experiment["timed_on"] else "a guess"
        say(f"  {experiment['name']}: {experiment['benchmark']} {' '.join(settings)}")
        say(f"    {duration(experiment['seconds'])}, {source}")
    if found["left_out"]:
        say("\nLeft out:")
    for key, why in found["left_out"].items():
        say(f"  {key.partition('.')[2]}: {why}")
    for node in found["nodes"]:
        _print_node(node, found["seed"])
    say(f"\nEstimated time: {duration(found['estimated_seconds'])}. Results: {found['out']}")
