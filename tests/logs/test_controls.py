"""fio and iperf3, as the real programs print their results."""

import json
import subprocess
import time

import pytest
from support.logs import parse, values
from support.node import free_port


def test_both_of_fios_layouts_give_the_same_rates(tmp_path):
    options = [
        "--name=a",
        "--filename=f",
        "--size=2M",
        "--rw=randrw",
        "--output-format=normal,json",
    ]
    both = subprocess.check_output(["fio", *options], cwd=tmp_path, text=True)
    start, end = both.index("\n{") if "\n{" in both else both.index("{"), both.rindex("\n}") + 2
    exact, rounded = parse("fio", both), parse("fio", both[:start] + both[end:])
    [job] = json.loads(both[start:end])["jobs"]
    assert not exact.invalid and not rounded.invalid
    assert values(exact, "iops") == [job["read"]["iops"], job["write"]["iops"]]
    for metric in ("iops", "bandwidth", "latency"):
        assert values(rounded, metric) == pytest.approx(values(exact, metric), rel=0.02)


@pytest.mark.parametrize("options", ["", "--json", "-P 2 -R", "-u", "-u --json", "-f M", "--bidir"])
def test_iperf3_gives_the_rate_that_it_was_held_to(options):
    where = ["127.0.0.1", "-p", str(free_port())]
    with subprocess.Popen(
        ["iperf3", "-s", "-1", "--forceflush", "-B", *where], stdout=subprocess.PIPE
    ) as server:
        server.stdout.readline()
        time.sleep(0.2)
        client = ["iperf3", "-c", *where, "-t", "1", "-b", "80M", *options.split()]
        reading = parse("iperf3", subprocess.check_output(client, text=True, timeout=60))
    rates = [0.16 if "-P" in options else 0.08] * (2 if "bidir" in options else 1)
    assert not reading.invalid
    # Wide, for a busy machine. A wrong unit or stream would be off by a factor of 2 or more.
    assert values(reading, "throughput") == pytest.approx(rates, rel=0.4)
