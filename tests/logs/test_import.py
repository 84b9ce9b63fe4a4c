"""`testbed import`, as a user runs it."""

import json
import subprocess

import pytest
from support.command import TESTBED
from support.logs import OWN

from iommu_testbed.system.text import LOG_LIMIT

REPORT = (OWN / "nccl-tests/report.json").read_text()


def test_samples_are_marked_unproven_and_projected(testbed, tmp_path):
    saved = tmp_path / "from windows.txt"
    saved.write_text((OWN / "flexgen/appended.txt").read_text(), "utf-16", newline="\r\n")
    done = testbed("import", "FlexGen", saved, "--json")
    assert (done.returncode, done.json["status"]) == (0, "unproven")
    decode = [s for s in done.json["samples"] if s["metric"] == "decode_throughput"]
    assert [(s["value"], s["unit"], s["marks"]) for s in decode] == [
        (50, "token/s", ["unproven"]),
        (25, "token/s", ["unproven", "projected"]),
    ]
    assert "extrapolated" in done.stderr


def test_an_invalid_run_is_shown_marked_and_fails(testbed, tmp_path):
    (tmp_path / "log").write_text((OWN / "nccl-tests/old.txt").read_text().partition("# Out")[0])
    done = testbed("import", "nccl-tests", "log")
    rows = [line for line in done.stdout.splitlines() if "size=" in line]
    assert (done.returncode, len(rows)) == (1, 12)
    assert all(row.endswith("unproven, invalid") for row in rows)
    assert "cut short" in done.stderr


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (REPORT, 0),
        (REPORT[:-200], 2),
        (REPORT.replace('"errors":[""]', '"errors":["Test failure SITE_LOGIN=open-sesame"]'), 1),
        (REPORT.replace('"float"', f'"hf_{"sesame" * 6}"'), 0),
    ],
    ids=["whole", "cut", "in an error", "in a field that is read"],
)
def test_no_secret_is_echoed(testbed, tmp_path, text, status):
    (tmp_path / "log").write_text(text)
    done = testbed("import", "nccl-tests", "log", "--json")
    assert done.returncode == status
    assert "sesame" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["netperf", "log"], "Choose from flexgen"),
        (["vllm", "log"], "log: No such file"),
        (["vllm", "huge"], "limit of 64 MiB"),
        (["vllm", "-"], "holds no result"),
        (["vllm", OWN / "perftest/latency.txt"], "testbed import perftest"),
        (["vllm", "log", "--warmup-steps=3"], "only to torchtitan"),
    ],
)
def test_bad_input_gets_its_remedy(testbed, tmp_path, arguments, message):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(LOG_LIMIT + 1)
    done = testbed("import", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_the_json_of_a_long_log_is_never_held_whole(tmp_path):
    head = "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n"
    row = " 1048576 262144 float sum -1 52.43 20.00 10.00 0 43.69 24.00 12.00 0\n"
    (tmp_path / "log").write_text(f"{head}{row * 20_000}# Avg bus bandwidth : 11\n")
    argv = ["prlimit", "--data=150000000", TESTBED, "import", "nccl-tests", "log", "--json"]
    output = subprocess.check_output(argv, cwd=tmp_path, timeout=1800)
    assert len(json.loads(output)["samples"]) == 120_001
