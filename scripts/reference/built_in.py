"""What the built-in catalogue holds."""

from collections.abc import Iterator

from markup import code, table

from iommu_testbed.catalog.hosts import hosts
from iommu_testbed.catalog.roots import files
from iommu_testbed.catalog.study_file import read_study
from iommu_testbed.catalog.variants import variants
from iommu_testbed.catalog.vms import vm


def _variants() -> Iterator[list[str]]:
    for name, variant in variants().items():
        words = [*variant.params.get("intel", []), *variant.params.get("all", [])]
        if ports := variant.ports:
            words.append(f"pci={ports.option}={ports.prefix}PORT")
        yield [code(name), variant.description, code(" ".join(words))]


def blocks() -> Iterator[str]:
    yield from ("# The built-in catalogue", "`testbed list` prints these, and your own too.")
    yield "## Variants"
    yield table(["Variant", "Meaning", "Request on Intel"], _variants())
    yield "## Hosts"
    yield table(
        ["Host", "Hardware", "NVIDIA's module"],
        ([code(n), h.description, h.nvidia.module if h.nvidia else ""] for n, h in hosts().items()),
    )
    yield "## VMs"
    yield table(["VM", "Meaning"], ([code(name), vm(name).description] for name in files("vms")))
    yield "## Studies"
    yield table(
        ["Study", "Measures"],
        ([code(name), read_study(path).description] for name, path in files("studies").items()),
    )
