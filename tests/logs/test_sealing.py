"""Logs that people already have, sealed as arms and compared."""

import json

import pytest
from support.catalogue import write
from support.logs import OWN

from iommu_testbed.system.checksums import SUMS, write_sums

PT = "[0.0] Linux version 6.12.0\n[0.1] Kernel command line: iommu=pt\n[0.2] DMAR: IOMMU enabled\n"
PT += "[0.3] iommu: Default domain type: Passthrough (set via kernel command line)\n"
PT += "[0.4] DMAR: Intel(R) Virtualization Technology for Directed I/O\n"


def logs(folder, *rates):
    return [write(folder, f"{n}.csv", f"rate (op/s)\n{rate}\n") for n, rate in enumerate(rates)]


def seal(testbed, arm, *paths):
    done = testbed("import", "csv", *paths, "--as", arm, "--out", "out", "--json")
    assert done.returncode == 0, done.stderr
    return done.json["runs"]


def test_two_folders_become_two_arms_that_are_unproven_everywhere(testbed, tmp_path):
    logs(tmp_path / "a", 100, 101, 99)
    logs(tmp_path / "b", 80, 81, 79)
    write(tmp_path, "a/dmesg.txt", PT)
    assert [run["evidence_shows"] for run in seal(testbed, "OFF", "a")] == ["pt"] * 3
    seal(testbed, "strict", *(tmp_path / "b").iterdir())
    assert testbed("check", "out").returncode == 0
    report = testbed("report", "out", "--compare", "off:strict", "--json").json
    assert [notice["code"] for notice in report["notices"]][:2] == ["unproven", "evidence-contrary"]
    loss, gain = report["effects"]
    assert (loss["arm"], loss["verdict"], loss["unproven"]) == ("strict", "slower", True)
    assert loss["low"] < 0.8 < loss["high"] and gain["ratio"] == pytest.approx(1.25, abs=0.001)
    assert {run["observed"] for run in report["runs"]} == {"unknown"}
    for name in ("index.html", "report.md", "tables.tex", "effects.csv", "samples.csv", "runs.csv"):
        assert "unproven" in (tmp_path / "out/report" / name).read_text(), name


def test_one_log_for_each_arm_gives_a_ratio_and_no_verdict(testbed, tmp_path):
    for arm, path in zip(("off", "strict"), logs(tmp_path, 100, 90), strict=True):
        seal(testbed, arm, path)
    report = testbed("report", "out", "--json").json
    [effect] = report["effects"]
    assert (effect["ratio"], effect["low"], effect["verdict"]) == (0.9, None, "no verdict")
    assert "-10.0%" in report["answer"] and "unproven" in report["answer"]


def test_no_log_counts_twice_and_a_bad_one_seals_nothing(testbed, tmp_path):
    first, copy, other = logs(tmp_path, 1, 1, 2)
    assert len(seal(testbed, "off", first, copy)) == len(seal(testbed, "off", first)) == 1
    for bad, cause in ((first, "under another arm"), (OWN / "fio/mixed.json", "holds no result")):
        done = testbed("import", "csv", other, bad, "--as", "pt", "--out", "out")
        assert done.returncode == 2 and cause in done.stderr
    assert len(list((tmp_path / "out").iterdir())) == 1


def test_a_log_cannot_be_given_a_mode(testbed, tmp_path):
    [run] = seal(testbed, "strict", *logs(tmp_path, 1))
    path = tmp_path / run["bundle"] / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"observed": "strict"}))
    path.with_name(SUMS).unlink()
    write_sums(path.parent)
    assert "claims a proof" in testbed("check", "out").stdout
