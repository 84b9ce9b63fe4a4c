"""Measures upstream ib_write_bw. See docs/reference/benchmarks/perftest.md."""

import json
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from adapter import Adapter, read
from transfer import Point, command, transfer

from iommu_testbed.kit.driver import drive, parse_points
from iommu_testbed.kit.messages import FAILED, MISSING, RefusalError, say
from iommu_testbed.kit.phases import phase
from iommu_testbed.kit.ranks import Job
from iommu_testbed.logs import LogError, perftest

METRICS = ("bandwidth", "message_rate")


def _possible(points: list[Point], pairs: dict[str, Any], job: Job) -> Iterator[tuple[int, Point]]:
    """The points that this node can measure, once each. Host memory has no placement."""
    seen = set()
    for index, given in enumerate(points):
        point = replace(given, placement="none") if given.memory == "host" else given
        if point.memory != "host" and point.placement not in pairs:
            lack = f"No GPU has the placement {point.placement} as seen from the measured NIC"
            if job.nodes > 1:  # The other node would wait for it.
                raise RefusalError(MISSING, f"{lack}. Pass --set placement={','.join(pairs)}.")
            say(note=f"{lack}, so it was skipped.")
        elif point not in seen:
            seen.add(point)
            yield index, point


def _describe(adapter: Adapter, pairs: dict[str, Any], job: Job) -> None:
    pins = {**adapter.pins(), "path": "wire" if job.nodes > 1 else "loopback"}
    if pairs:
        pins["driver"] = read(Path("/sys/module/nvidia/version"))
    say(pins=pins, facts={"rdma_port": f"{adapter.name}:{adapter.port}", "pairs": pairs})
    if adapter.in_software:
        say(
            note=f"{adapter.name} is software RoCE, in which the CPU moves the data: this is no "
            "measurement of an RDMA NIC or of the IOMMU."
        )
    elif job.nodes == 1:
        say(note="The NIC wrote to itself, so it read and wrote memory at once, and used no cable.")


def _report(index: int, point: Point, output: str) -> None:
    try:
        reading = perftest.parse(output)
    except LogError as error:
        raise RefusalError(FAILED, f"ib_write_bw gave no result: {error}") from None
    for why in reading.invalid:
        say(invalid=why)
    say(facts=reading.facts)
    for sample in reading.samples:
        if sample.metric in METRICS:
            where = {"placement": point.placement}
            say(metric=sample.metric, value=sample.value, point=index, params=where)


def main(_: Path) -> None:
    job, adapter = Job.from_env(), Adapter.from_env()
    pairs = json.loads(os.environ["TESTBED_PAIRS"])
    points = list(_possible(parse_points(Point, sys.argv[1:]), pairs, job))
    _describe(adapter, pairs, job)
    launches = count()
    for index, point in points:
        gpu = None if point.memory == "host" else pairs[point.placement]["gpu"]
        if job.rank == 0:
            where = f"{gpu} ({point.placement}, {point.memory})" if gpu else "host memory"
            say(progress=f"Writing {point.size} bytes at a time: {adapter.name} and {where}")
        for _repeat in range(point.repeats):
            argv = command(point, adapter, gpu, job.port_for(next(launches)))
            phase("transfer")
            output = transfer(point, argv, job)
            phase("check")
            if job.rank == 0:
                _report(index, point, output)


if __name__ == "__main__":
    drive("perftest", "Python 3.10 or later", main)
