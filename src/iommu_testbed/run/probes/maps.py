"""The measured device's DMA maps and unmaps, with their sizes and segments; it needs no IOMMU"""

from collections.abc import Iterator

from iommu_testbed.run.probing import SHARED, Scene, UnavailableError, counted

DISTURBS = True
METRICS = {
    "dma_maps": counted("DMA maps", "calls"),
    "dma_unmaps": counted("DMA unmaps", "calls"),
    "dma_segments": counted("Physically contiguous segments in those maps", "segments"),
    "dma_mapped": counted("Memory in those maps", "bytes"),
    "dma_maps_by_size": counted("DMA maps, by the power of two that holds their size", "calls"),
}

# Linux 6.18 renamed dma_map_page to dma_map_phys.
_MAPS = ["map_sg", "map_page", "map_phys", "map_resource", "alloc", "alloc_pages", "alloc_sgt"]
_UNMAPS = [
    "unmap_sg",
    "unmap_page",
    "unmap_phys",
    "unmap_resource",
    "free",
    "free_pages",
    "free_sgt",
]
# The kernel lists the first 128 sizes of a longer list, in hexadecimal.
_TALLY = """size = 0; segments = 1
for (i = 2; i <= NF; i++) {
    if ($i ~ /^size=/) size = substr($i, 6) + 0
    if ($i ~ /^nents=/) segments = substr($i, index($i, "/") + 1) + 0
    if ($i ~ /^ents=/ && split(substr($i, 6), ents, "/") && ents[1] + 0 < ents[2] + 0) add("cut", 1)
    if ($i !~ /^sizes=/) continue
    for (n = split(substr($i, 8, length($i) - 8), sizes, ","); n; n--) {
        for (one = 0; length(sizes[n]) > 2; sizes[n] = "0x" substr(sizes[n], 4))
            one = 16 * one + index("0123456789abcdef", substr(sizes[n], 3, 1)) - 1
        size += one
        if ($0 !~ / nents=/ && n > segments) segments = n
    }
}
for (holder = 1; holder < size; holder *= 2) continue
if (segments > 480) add("long", 1)
add("bytes", size); add("segments", segments); add(sprintf("size %.0f", holder), 1)"""

_DROPS_LONG_MAPS = """file=/sys/kernel/tracing/events/dma/dma_map_sg/format
[ -r $file ] && ! grep -q nents= $file"""


def watch(scene: Scene) -> Iterator[None]:
    if not scene.devices:
        raise UnavailableError("no PCI device is visible")
    own = " || ".join(f'device == "{address}"' for address in scene.devices)
    try:
        maps = scene.trace({f"dma/dma_{event}": own for event in _MAPS}, _TALLY)
        unmaps = scene.trace({f"dma/dma_{event}": own for event in _UNMAPS})
        if scene.machine.shell(_DROPS_LONG_MAPS).status == 0:
            scene.remark("this kernel does not trace a map of hundreds of segments at all")
    except UnavailableError:
        # Before Linux 6.12 only the IOMMU traces its maps, and so only where it translates.
        kinds = {d.group_type or "" for d in scene.snapshot.devices if d.address in scene.devices}
        if not all(kind.startswith("DMA") for kind in kinds):
            raise
        maps, unmaps = scene.trace({"iommu/map": ""}, _TALLY), scene.trace({"iommu/unmap": ""})
        scene.remark(f"this kernel traces only the IOMMU's maps, so {SHARED}")
    yield
    # An unmap's event lists every segment, and the kernel drops an event that outgrows a page.
    if incomplete := any(counts["long"] for counts in maps.counts().values()):
        scene.remark("unmaps of hundreds of segments go untraced, so their counts are lower bounds")
    for phase, counts in unmaps.counts().items():
        if counts["events"] or not incomplete:
            scene.add("dma_unmaps", counts["events"], phase)
    for phase, counts in maps.counts().items():
        scene.add("dma_maps", counts["events"], phase)
        if counts["lost"]:
            scene.remark("some maps came too fast to be read, so their phase has no sizes")
            continue
        scene.add("dma_segments", counts["segments"], phase)
        if counts["cut"]:
            scene.remark("the kernel cuts long lists of sizes short, so their phase has no sizes")
            continue
        scene.add("dma_mapped", counts["bytes"], phase)
        for size in sorted(int(key[5:]) for key in counts if key.startswith("size ")):
            scene.add("dma_maps_by_size", counts[f"size {size}"], phase, up_to_bytes=size)
