"""PCIe traffic and replays, link speed, clocks and throttling over time, through NVML"""

import re
from collections.abc import Iterator

from iommu_testbed.catalog.benchmarks import Metric
from iommu_testbed.errors import TestbedError
from iommu_testbed.run.probing import Scene, UnavailableError, counted
from iommu_testbed.runtimes.gpu import list_gpus
from iommu_testbed.verify.collect.watch import Sampler

DISTURBS = False
METRICS = {
    "pcie_to_gpu": Metric(description="PCIe traffic to the GPU", unit="MB/s"),
    "pcie_from_gpu": Metric(description="PCIe traffic from the GPU", unit="MB/s"),
    "pcie_replays": counted("PCIe replays during the command"),
    "pcie_generation": counted("Generation of the GPU's link", "generation"),
    "pcie_width": counted("Width of the GPU's link", "lanes"),
    "gpu_clock": Metric(description="Clock of the GPU's multiprocessors", unit="MHz"),
    "gpu_throttled": counted("Share of samples in which the GPU was throttled", "%"),
}
_STATE = "pcie.link.gen.current,pcie.link.gen.max,pcie.link.width.current,pcie.link.width.max"
_STATE += ",clocks.sm,clocks_throttle_reasons.active"
_THROTTLES = {0x4: "its power limit", 0x8: "its hardware", 0x60: "heat", 0x80: "the power brake"}


def _traffic(scene: Scene, sampler: Sampler) -> None:
    columns: list[str] = []
    replays = []
    for uptime, line in sampler.lines:
        if line.startswith("#"):
            columns = line[1:].split() if "rxpci" in line else columns
            continue
        row = {k: int(v) for k, v in zip(columns, line.split(), strict=False) if v.isdecimal()}
        replays += [row["pci"]] if "pci" in row else []
        for metric, column in (("pcie_to_gpu", "rxpci"), ("pcie_from_gpu", "txpci")):
            if column in row and (phase := scene.watch.phase_at(uptime)):
                scene.add(metric, row[column], phase)
    if len(replays) > 1:
        scene.add("pcie_replays", replays[-1] - replays[0], "run")


def _state(scene: Scene, sampler: Sampler) -> None:
    by_phase: dict[str, list[list[int]]] = {}
    for uptime, line in sampler.lines:
        if re.fullmatch(r"(\d+, ){5}0x\w+", line) and (phase := scene.watch.phase_at(uptime)):
            by_phase.setdefault(phase, []).append([int(cell, 0) for cell in line.split(", ")])
    for phase, rows in by_phase.items():
        for generation, _, width, _, clock, _ in rows:
            scene.add("pcie_generation", generation, phase)
            scene.add("pcie_width", width, phase)
            scene.add("gpu_clock", clock, phase)
        throttled = sum(bool(row[5] & sum(_THROTTLES)) for row in rows)
        scene.add("gpu_throttled", 100 * throttled / len(rows), phase)
    if not (rows := [row for its in by_phase.values() for row in its]):
        return
    if causes := [why for bits, why in _THROTTLES.items() if any(row[5] & bits for row in rows)]:
        scene.mark(f"the GPU was throttled by {' and '.join(causes)}")
    # An idle link slows down by itself, so only its best counts.
    generation, best_generation, width, best_width = (max(row[i] for row in rows) for i in range(4))
    if generation < best_generation or width < best_width:
        scene.mark(
            f"the link never rose above PCIe {generation} x{width}, "
            f"and could be PCIe {best_generation} x{best_width}"
        )


def watch(scene: Scene) -> Iterator[None]:
    try:
        gpus = list_gpus(scene.machine)
    except TestbedError:
        raise UnavailableError("nvidia-smi finds no GPU") from None
    proven = [gpu for address in scene.devices for gpu in gpus if gpu.address == address]
    if not (chosen := proven if scene.devices else gpus):
        raise UnavailableError("the measured device is not one of NVIDIA's GPUs")
    if len(chosen) > 1:
        scene.remark(f"it watches only the GPU at {chosen[0].address}")
    which = f"-i {chosen[0].address}"
    traffic = scene.beside(f"nvidia-smi dmon {which} -s et")
    state = scene.beside(
        f"nvidia-smi {which} --query-gpu={_STATE} --format=csv,noheader,nounits -l 1"
    )
    yield
    scene.log += [f"{uptime} {line}" for uptime, line in sorted(traffic.lines + state.lines)]
    _traffic(scene, traffic)
    _state(scene, state)
    if lacking := [name for name in METRICS if all(found[0] != name for found in scene.found)]:
        raise UnavailableError(f"NVML, read once a second, gave no {', '.join(lacking)}")
