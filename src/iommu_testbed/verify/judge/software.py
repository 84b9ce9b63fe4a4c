"""Whether the kernel and the driver are those that an arm declares."""

from collections.abc import Iterator

from iommu_testbed.catalog.variants import Software
from iommu_testbed.verify.snapshot import Snapshot, is_release
from iommu_testbed.verify.verdict import Finding, Part, error


def prove(snapshot: Snapshot, wanted: Software) -> Iterator[Part | Finding]:
    build, driver = snapshot.kernel_build, snapshot.nvidia and snapshot.nvidia.version
    running = f"Linux {snapshot.kernel or '(unknown)'}"
    running += f", build {build}," if build else ""
    checks = []
    if release := wanted.kernel_release:
        holds = is_release(snapshot.kernel, release) and not build
        checks.append(("kernel", f"Linux {release}", running, holds))
    if identity := wanted.kernel_build:
        checks.append(("kernel", f"the kernel build {identity}", running, build == identity))
    if release := wanted.driver_release:
        loaded = f"driver {driver}" if driver else "no NVIDIA driver"
        checks.append(("driver", f"driver {release}", loaded, driver == release))
    for kind, asked, found, holds in checks:
        yield Part(name=asked, proof="effect" if holds else "none", because=f"{found} is running")
        if not holds:
            yield error(f"{kind}-mismatch", f"Asked for {asked}, but {found} is running.")
