"""Starts this node's ranks under torchrun. See docs/reference/benchmarks/nccl.md."""

import importlib.util
import sys
from pathlib import Path

from workload import NEEDS, Point

from iommu_testbed.kit.driver import drive, parse_points
from iommu_testbed.kit.messages import say
from iommu_testbed.kit.ranks import Job
from iommu_testbed.kit.torchrun import ranks_per_node, run_ranks
from iommu_testbed.kit.transport import logging_env, report_transport

_WORKER = Path(__file__).with_name("worker.py")


def main(scratch: Path) -> None:
    point, job = parse_points(Point, sys.argv[1:])[0], Job.from_env()
    ranks = ranks_per_node(point.ranks_per_node, point.device, job)
    env = {**point.variables(), **logging_env()}
    if not importlib.util.find_spec("torch"):
        raise ImportError("No module named 'torch'")
    if job.rank == 0:
        say(progress=f"Starting {ranks} rank(s) on each of {job.nodes} node(s)")
    log = run_ranks(job, ranks, [_WORKER, *sys.argv[1:]], scratch, env=env)
    report_transport(log, point.device, job.nodes, ranks, require_gpudirect=point.require_gpudirect)


if __name__ == "__main__":
    drive("NCCL", NEEDS, main)
