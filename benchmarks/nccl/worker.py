"""`worker.py POINTS...` is one rank. The driver passes its messages on."""

import os
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from collective import Collective
from workload import ELEMENT_BYTES, NEEDS, Point

from iommu_testbed.kit.card import check_card, torch_pins
from iommu_testbed.kit.driver import parse_points
from iommu_testbed.kit.messages import BAD_INPUT, RefusalError, say
from iommu_testbed.kit.phases import phase
from iommu_testbed.kit.ranks import Job
from iommu_testbed.kit.torchrun import as_rank

SMOKE = (
    "A single rank talks to nobody: this is a smoke test, and measures neither a link nor the "
    "IOMMU. It reports no bandwidth."
)


def _join(point: Point, local_rank: int) -> torch.device:
    timeout = timedelta(seconds=point.hang_s)
    if point.device == "cpu":
        dist.init_process_group("gloo", timeout=timeout)
        device, pins = torch.device("cpu"), {"backend": "gloo"}
    else:
        say(facts={f"gpu{local_rank}": check_card(local_rank, Job.from_env().gpus[local_rank])})
        device = torch.device("cuda", local_rank)
        torch.cuda.set_device(device)
        dist.init_process_group("nccl", timeout=timeout, device_id=device)
        pins = {"backend": "nccl", "nccl": ".".join(map(str, torch.cuda.nccl.version()))}
    if local_rank == 0:
        say(pins={**torch_pins(), **pins, "ranks": str(dist.get_world_size())})
    return device


def _now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def _largest(value: float, device: torch.device) -> float:
    """Over all ranks. As none returns before all have called, this is the barrier too."""
    shared = torch.tensor([value], dtype=torch.float64, device=device)
    dist.all_reduce(shared, op=dist.ReduceOp.MAX)
    return float(shared.item())


def _report(index: int, point: Point, seconds: float) -> None:
    say(metric="time", value=seconds * 1e6, point=index)
    if (world := dist.get_world_size()) > 1:
        bandwidth = point.elements(world) * ELEMENT_BYTES / seconds / 1e9
        say(metric="algorithm_bandwidth", value=bandwidth, point=index)
        say(metric="bus_bandwidth", value=bandwidth * point.bus_factor(world), point=index)


def _measure(index: int, point: Point, device: torch.device) -> None:
    phase("warmup")
    collective, wrong = Collective(point, device), 0
    for _ in range(point.warmup):
        collective.start()
    for _ in range(point.repeats):
        phase("collective")
        _largest(0, device)
        began = _now(device)
        for _ in range(point.iterations):
            collective.start()
        seconds = _largest((_now(device) - began) / point.iterations, device)
        phase("check")
        wrong += collective.wrong_elements()
        if dist.get_rank() == 0:
            _report(index, point, seconds)
    # Each rank speaks for itself, since a broken fabric may also garble a shared count.
    if wrong:
        say(invalid=f"{point}: rank {dist.get_rank()} received {wrong} wrong elements.")


def _work(local_rank: int) -> None:
    points, world = parse_points(Point, sys.argv[1:]), int(os.environ["WORLD_SIZE"])
    if small := [point for point in points if not point.elements(world)]:
        raise RefusalError(
            BAD_INPUT,
            f"{small[0]} leaves less than one element for each of {world} ranks. "
            f"Give a size of at least {world * ELEMENT_BYTES}.",
        )
    device = _join(points[0], local_rank)
    if world == 1:
        say(note=SMOKE, facts={"smoke_test": True})
    for index, point in enumerate(points):
        if dist.get_rank() == 0:
            say(progress=f"Measuring {point}")
        try:
            _measure(index, point, device)
        except torch.cuda.OutOfMemoryError:
            raise RefusalError(BAD_INPUT, f"{point} does not fit the GPU. Lower size.") from None
        torch.cuda.empty_cache()
    _largest(0, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    as_rank(NEEDS, _work)
