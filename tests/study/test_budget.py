"""Budgets, later leases and early stopping, on a model of a node and a simulated clock."""

import itertools
import os
import random
import time
from pathlib import Path

import pytest
from support.model_node import Model, add_benchmark

from iommu_testbed import api
from iommu_testbed.bundle.study import Options, StudyFolder
from iommu_testbed.catalog.studies import Study
from iommu_testbed.errors import InputError
from iommu_testbed.study.engine import run_study
from iommu_testbed.study.lease import Budget
from iommu_testbed.study.plan import make_plan
from iommu_testbed.system.machine import MachineInfo
from iommu_testbed.targets.group.job import Job

STUDY = {"name": "model", "arms": ["off", "strict"], "boots": 6, "reboot_minutes": 1}
STUDY["experiments"] = {
    name: {"benchmark": "model", "set": {"label": name}, "minutes": 0.01} for name in "ab"
}
HOUR = 3600


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def clock(tmp_path_factory, monkeypatch):
    add_benchmark(folder := tmp_path_factory.mktemp("catalogue"))
    monkeypatch.setenv("TESTBED_CATALOG", str(folder))
    monkeypatch.setattr(os, "fsync", lambda _: None)
    now = [1e9]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return now


class Slow(Model):
    """Its boots take ten minutes, where the study's file guesses one."""

    def __init__(self, clock, name="model", gpu="H100"):
        super().__init__()
        self.clock, self.name, self.info = clock, name, MachineInfo(target=name)
        self.answer = lambda _: (0, {"pins": {"gpu": gpu}})

    def reboot_into(self, variant):
        super().reboot_into(variant)
        self.clock[0] += 600


def study(node, out, seconds=None, **changes):
    plan = make_plan(Study(**STUDY | changes), Path("s.toml"), [node.name], Options())
    budget = Budget(seconds, time.time()) if seconds else None
    run_study(plan, [Job(node.name, [node])], out, reboot=True, budget=budget)
    return api.load(out)


@pytest.mark.parametrize(
    ("text", "seconds"), [("16h", 57600), ("1H 30min", 5400), ("1.5 hours", 5400), ("90s", 90)]
)
def test_spellings(text, seconds):
    assert Budget.of(text).seconds == seconds


@pytest.mark.parametrize("text", ["", "16", "0h", "-1h", "1h30", "soon"])
def test_what_is_no_time(text):
    with pytest.raises(InputError, match="not a time"):
        Budget.of(text)


def test_it_ends_in_time_on_whole_blocks_and_says_what_is_left(clock, tmp_path):
    node, began = Slow(clock), clock[0]
    results = study(node, tmp_path, HOUR)
    assert clock[0] - began <= HOUR and len(node.boots) == 5 and node.boots[-1] == "default"
    assert "has 8 of its 24 runs. The rest takes about 1 h 20 min." in " ".join(results.notices())


def test_a_kill_does_not_renew_the_budget(clock, tmp_path):
    node, began, calls = Slow(clock), clock[0], itertools.count()

    def answer(_):
        if next(calls) == 5:
            raise Killed
        return 0, {}

    node.answer = answer
    with pytest.raises(Killed):
        study(node, tmp_path, 1.5 * HOUR)
    study(node, tmp_path, 1.5 * HOUR)
    assert clock[0] - began <= 1.5 * HOUR and node.boots[-1] == "default"
    assert list(StudyFolder.open(tmp_path).plan.order) == ["model"]


@pytest.mark.parametrize("name", ["model", "another"])
def test_a_later_lease_has_blocks_of_its_own(clock, tmp_path, name):
    study(Slow(clock), tmp_path, HOUR)
    clock[0] += 48 * HOUR
    study(Slow(clock, name), tmp_path, HOUR)
    results = study(Slow(clock, name), tmp_path)
    order = StudyFolder.open(tmp_path).plan.order
    assert {node: len(blocks) for node, blocks in order.items()} == {
        "model": 2,
        f"{name} (lease 2)": 2,
        f"{name} (lease 3)": 2,
    }
    assert {effect["boots"] for effect in results.effects()} == {6}
    assert not any("of its" in notice for notice in results.notices())


def test_a_later_lease_needs_the_same_gpu(clock, tmp_path):
    study(Slow(clock), tmp_path, HOUR)
    with pytest.raises(InputError, match="H100 in an earlier lease"):
        study(Slow(clock, "another", "P100"), tmp_path, HOUR)


def test_a_budget_too_small_for_one_block_is_refused_before_any_reboot(clock, tmp_path):
    with pytest.raises(InputError, match="one block is put at"):
        study(node := Slow(clock), tmp_path, 120)
    assert not node.boots


@pytest.mark.parametrize(("sequential", "quiet_boots"), [(True, 3), (False, 6)])
def test_a_quiet_experiment_stops_early_and_a_noisy_one_goes_on(tmp_path, sequential, quiet_boots):
    node, draw = Model(), random.Random(1)
    noise = {"a": 0.0005, "b": 0.2}
    node.answer = lambda label: (
        0,
        {"metric": "rate", "value": draw.lognormvariate(0, noise[label])},
    )
    results = study(node, tmp_path, sequential=sequential)
    assert {e["experiment"]: e["boots"] for e in results.effects()} == {"a": quiet_boots, "b": 6}
    assert not any("of its" in notice for notice in results.notices())
    boots = len(node.boots)
    study(node, tmp_path, sequential=sequential)
    assert len(node.boots) == boots
