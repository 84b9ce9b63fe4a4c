"""Warms up and repeats each point, all in one process."""

from importlib import metadata
from pathlib import Path

import torch
import weights
from engine import GIB, Engine, Generation, host_bytes, source_hash
from flexgen.opt_config import get_opt_config
from workload import Point

from iommu_testbed.kit.card import check_card, torch_pins
from iommu_testbed.kit.copies import report_copies, traced
from iommu_testbed.kit.messages import MISSING, RefusalError, say
from iommu_testbed.kit.phases import phase

ONCE_A_POINT = ("kv_offloaded", "weights_offloaded", "gpu_peak_memory")


def _pins() -> dict[str, str]:
    return {
        **torch_pins(),
        "numpy": metadata.version("numpy"),
        "flexgen": metadata.version("flexgen"),
        "flexgen_sha256": source_hash(),
    }


def _check_host_memory(points: list[Point]) -> None:
    """Refuse what the kernel would otherwise kill without a word, or swap out."""
    lines = Path("/proc/meminfo").read_text().splitlines()
    available = next(int(line.split()[1]) * 1024 for line in lines if "MemAvailable" in line)
    largest = max(points, key=host_bytes)
    if host_bytes(largest) > available:
        raise RefusalError(
            MISSING,
            f"{largest} needs {host_bytes(largest) / GIB:.1f} GiB of host memory, and "
            f"{available / GIB:.1f} GiB is available. Free some, or lower batch or the lengths.",
        )


def _link_weights(points: list[Point], scratch: Path) -> Path | None:
    """A folder with `<model>-np` for each model, or None for dummy weights."""
    source = points[0].weights
    if source.lower() == "dummy":
        say(pins={"weights": "dummy"})
        return None
    folders = []
    for model in sorted({point.model for point in points}):
        shapes = weights.tensor_shapes(get_opt_config(model))
        folder = weights.locate(source, model, shapes)
        (scratch / f"{model}-np").symlink_to(folder)
        folders.append((folder, shapes))
    say(pins={"weights": "real", "weights_sha256": weights.content_hash(folders)})
    return scratch


def _repeat(engine: Engine, point: Point, folder: Path | None) -> list[Generation]:
    phase("load")
    engine.load(point, folder)
    phase("warmup")
    engine.generate(point, min(point.warmup_tokens, point.gen_len))
    runs = []
    for repeat in range(1, point.repeats + 1):
        phase("setup")  # FlexGen allocates its cache before it starts its timers.
        runs.append(engine.generate(point, point.gen_len, measured=True))
        rate = runs[-1].metrics["decode_throughput"]
        say(progress=f"Repeat {repeat} of {point.repeats}: decode {rate:.1f} token/s")
    return runs


def _report(index: int, point: Point, runs: list[Generation]) -> None:
    for metric in runs[0].metrics:
        values = [run.metrics[metric] for run in runs]
        for value in [max(values)] if metric in ONCE_A_POINT else values:
            say(metric=metric, value=value, point=index)
    for what, asked in (("kv", point.kv_cpu_percent), ("weights", point.weights_cpu_percent)):
        real = runs[0].metrics[f"{what}_offloaded"]
        if abs(real - asked) >= 0.5:
            say(note=f"{point}: FlexGen rounded {what}_cpu_percent to {real:.3g}%.")


def _trace(engine: Engine, index: int, point: Point, scratch: Path) -> None:
    say(progress=f"Tracing copies: {point}")
    with traced(scratch) as copies:
        engine.generate(point, max(2, min(point.trace_tokens, point.gen_len)))
    report_copies(copies, index, str(point))


def measure(points: list[Point], scratch: Path) -> None:
    say(pins=_pins())
    say(facts=check_card())
    _check_host_memory(points)
    folder = _link_weights(points, scratch)
    phase("load")
    engine = Engine(scratch)
    measured = {}
    for index, point in enumerate(points):
        say(progress=f"Point {index + 1} of {len(points)}: {point}")
        try:
            runs = _repeat(engine, point, folder)
        except torch.cuda.OutOfMemoryError:
            runs = []
        if not runs:  # Outside the handler, whose traceback would keep the tensors alive.
            engine.unload()
            say(note=f"{point}: skipped, as it does not fit in the GPU's memory.")
            continue
        measured[index] = point
        _report(index, point, runs)
        if folder:
            say(facts={f"first_tokens:{point.model}": runs[0].tokens[:8]})
    phase("check")
    # Tracing comes last, because the profiler stays attached and would slow what follows.
    for index, point in measured.items():
        if point.trace_tokens:
            engine.load(point, folder)
            _trace(engine, index, point, scratch)
    engine.close()
    if not measured:
        raise RefusalError(
            MISSING,
            "No point fits in the GPU's memory. "
            "Raise kv_cpu_percent or weights_cpu_percent, or lower batch or the lengths.",
        )
