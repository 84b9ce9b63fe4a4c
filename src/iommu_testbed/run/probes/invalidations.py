"""Invalidations of the IOTLB and of devices' own TLBs, and the unmaps that cause them"""

from collections.abc import Iterator

from iommu_testbed.run.probing import SHARED, Scene, UnavailableError, counted
from iommu_testbed.verify.collect.counters import DEVICE_TLB, IOTLB, QUEUE
from iommu_testbed.verify.collect.watch import WHOLE

DISTURBS = True
METRICS = {
    "iotlb_invalidations": counted("Invalidations of the IOTLB"),
    "device_tlb_invalidations": counted("Invalidations of devices' own TLBs"),
    "iommu_unmaps": counted("Unmaps in the IOMMU", "calls"),
}


def watch(scene: Scene) -> Iterator[None]:
    wanted = {"iommu_unmaps": {"iommu/unmap": ""}}
    if intel := scene.snapshot.platform == "intel":
        wanted["iotlb_invalidations"] = {QUEUE: IOTLB}
        wanted["device_tlb_invalidations"] = {QUEUE: DEVICE_TLB}
    elif not scene.machine.info.emulated:
        raise UnavailableError("only Intel's driver traces its invalidations")
    traces = {metric: scene.trace(events) for metric, events in wanted.items()}
    emulator = scene.emulator()
    yield
    scene.remark(SHARED)
    for metric, trace in traces.items():
        for phase, counts in trace.counts().items():
            scene.add(metric, counts["events"], phase)
    if not intel:
        if (total := emulator.get("invalidations")) is None:
            raise UnavailableError("QEMU does not trace this IOMMU's invalidations")
        scene.remark("the invalidations are QEMU's count for the whole command, and of one kind")
        scene.add("iotlb_invalidations", total, WHOLE)
