"""Measures upstream TorchTitan. See docs/reference/benchmarks/torchtitan.md."""

import json
import sys
from dataclasses import asdict
from importlib import metadata
from itertools import count
from pathlib import Path

from corpus import prepare_corpus
from workload import Point

from iommu_testbed.kit.driver import drive, parse_points
from iommu_testbed.kit.messages import BAD_INPUT, FAILED, MISSING, RefusalError, say
from iommu_testbed.kit.ranks import Job
from iommu_testbed.kit.torchrun import ranks_per_node, run_ranks
from iommu_testbed.kit.transport import logging_env, report_transport
from iommu_testbed.logs import LogError, torchtitan

RELEASE = "0.2.2"
METRICS = ("device_throughput", "loss", "memory")
_RANK = Path(__file__).with_name("rank.py")


def _check_release() -> None:
    if (found := metadata.version("torchtitan")) != RELEASE:
        raise RefusalError(
            MISSING,
            f"This Python has TorchTitan {found}, whose flags are not those of {RELEASE}. "
            f"Install torchtitan=={RELEASE} in it, or leave out --python.",
        )
    say(pins={"torchtitan": found})


def report(log: str, index: int, point: Point, world: int) -> None:
    try:
        reading = torchtitan.parse(log, point.warmup_steps)
    except LogError as error:
        raise RefusalError(FAILED, f"{point}: {error} See the run's log.") from None
    rates = [sample.value for sample in reading.samples if sample.metric == "device_throughput"]
    for reason in reading.invalid:
        say(invalid=f"{point}: {reason}")
    if len(rates) != point.steps:
        say(invalid=f"{point}: the log has {len(rates)} of the {point.steps} measured steps.")
    for rate in rates:
        say(metric="total_throughput", value=rate * world, point=index)
    for sample in reading.samples:
        if sample.metric in METRICS:
            say(metric=sample.metric, value=sample.value, point=index)


def _ranks(point: Point, job: Job) -> int:
    ranks = ranks_per_node(point.ranks_per_node, point.device, job)
    if point.cpu_offload and (point.device == "cpu" or ranks * job.nodes == 1):
        raise RefusalError(
            BAD_INPUT,
            "cpu_offload is a part of FSDP, which TorchTitan uses from two GPUs on. Leave it out.",
        )
    return ranks


def main(scratch: Path) -> None:
    points, job = parse_points(Point, sys.argv[1:]), Job.from_env()
    ranks = [_ranks(point, job) for point in points]
    corpus = prepare_corpus(points[0], scratch)
    _check_release()
    say(pins={"ranks": ",".join(str(job.nodes * number) for number in sorted(set(ranks)))})
    say(note="Training starts from random weights, as pre-training does.")
    if job.nodes * min(ranks) == 1:
        say(note="With one rank, nothing is sharded and nothing passes between devices.")
    env = {**logging_env(), "HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(scratch / "datasets")}
    launches = count()

    def train(index: int, *, traced: bool) -> str:
        point = points[index]
        task = json.dumps({"index": index, "point": asdict(point), "traced": traced})
        args = [str(_RANK), task, *point.flags(traced=traced), *corpus]
        return run_ranks(job, ranks[index], args, scratch, env=env, launch=next(launches))

    logs = []
    for index, point in enumerate(points):
        world = job.nodes * ranks[index]
        say(progress=f"Point {index + 1} of {len(points)}: {point}; ranks: {world}")
        logs.append(train(index, traced=False))
        if job.rank == 0:
            report(logs[-1], index, point, world)
    report_transport("".join(logs), points[0].device, job.nodes, max(ranks))
    for index, point in enumerate(points):
        if point.trace_steps:
            say(progress=f"Tracing copies: {point}")
            train(index, traced=True)


if __name__ == "__main__":
    drive("TorchTitan", f"torchtitan=={RELEASE} and torch==2.11.0", main)
