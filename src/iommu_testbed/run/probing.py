"""Finds probes, and gives each its view of a run. docs/guides/probes.md says how to write one."""

import importlib.util
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from iommu_testbed.bundle.model import Sample
from iommu_testbed.catalog.benchmarks import Metric, Params, Value
from iommu_testbed.catalog.roots import files, pick
from iommu_testbed.errors import InputError, TestbedError
from iommu_testbed.logs.reading import labels
from iommu_testbed.run.protocol import Output
from iommu_testbed.system.hashes import sha256
from iommu_testbed.system.machine import Counts, Machine
from iommu_testbed.verify.collect.watch import Sampler, Trace, UnavailableError, Watch, offered
from iommu_testbed.verify.snapshot import Snapshot

__all__ = [
    "SHARED",
    "Probe",
    "Probing",
    "Scene",
    "UnavailableError",
    "counted",
    "probe_files",
    "probes",
]

SHARED = "it counts for every device of the machine"
_ABOUT = "docs/guides/probes.md says what a probe's file must hold."


def counted(description: str, unit: str = "events") -> Metric:
    return Metric(description=description, unit=unit, timing=False)


@dataclass
class Scene:
    """What a probe may ask for before one call of the driver, and what it reports after it."""

    watch: Watch
    snapshot: Snapshot
    devices: list[str]
    """The PCI addresses that were proven, the measured one first."""
    argument: str = ""
    """What followed `=` in `--probe NAME=...`."""
    found: list[tuple[str, float, Params]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    marks: list[str] = field(default_factory=list)
    metrics: dict[str, Metric] = field(default_factory=dict)
    """It may add some that depend on its argument."""
    log: list[str] = field(default_factory=list)
    """Lines for the bundle's logs/probes.txt."""

    @property
    def machine(self) -> Machine:
        return self.watch.machine

    def trace(self, events: Mapping[str, str], tally: str = "") -> Trace:
        """Trace those of `events` that the kernel has. UnavailableError if it has none."""
        if not (there := offered(self.machine, events)):
            raise UnavailableError(f"Linux {self.snapshot.kernel} offers no {next(iter(events))}")
        self.watch.traces.append(trace := Trace(there, tally))
        return trace

    def beside(self, script: str) -> Sampler:
        """Run a shell script beside the driver, which starts once that has printed a line."""
        self.watch.samplers.append(sampler := Sampler(script))
        return sampler

    def emulator(self) -> Counts:
        """QEMU's own counts, which cover the whole call. The mapping is filled after it."""
        self.watch.asks_emulator = True
        return self.watch.emulator

    def add(self, metric: str, value: float, phase: str, **params: Value) -> None:
        name, *pairs = phase.split()
        own = labels(dict(pair.partition("=")[::2] for pair in pairs))
        self.found.append((metric, value, {**own, "phase": name, **params}))

    def remark(self, text: str) -> None:
        """What a reader of its counts must know."""
        self.remarks.append(text)

    def mark(self, text: str) -> None:
        """What is wrong with the machine, and may have changed the timings."""
        self.marks.append(text)


@dataclass(frozen=True)
class Probe:
    name: str
    argument: str
    path: Path
    description: str
    disturbs: bool
    metrics: Mapping[str, Metric]
    watch: Callable[[Scene], Iterator[None]]
    check: Callable[[Machine, str], None] | None

    @property
    def pins(self) -> dict[str, str]:
        """A probe that runs during the timing is a condition of it."""
        own = {f"probe_{self.name}": " ".join([sha256(self.path)[:16], self.argument]).strip()}
        return {} if self.disturbs else own


def probe_files() -> dict[str, Path]:
    built_in = sorted(Path(__file__).with_name("probes").glob("[a-z]*.py"))
    return {path.stem: path for path in built_in} | files("probes")


@cache
def _load(name: str, argument: str, path: Path) -> Probe:
    spec = importlib.util.spec_from_file_location(f"testbed_probe_{name}", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        metrics = {key: Metric.model_validate(each) for key, each in module.METRICS.items()}
        about, check = str(module.__doc__ or "").partition("\n")[0], getattr(module, "check", None)
        found = Probe(name, argument, path, about, module.DISTURBS, metrics, module.watch, check)
    except Exception as error:
        raise InputError(f"{path} is not a probe: {error}.", _ABOUT) from None
    if argument and not check:
        raise InputError(f"The probe {name} takes no argument.", f"Write --probe {name}.")
    return found


def probes(given: Iterable[str]) -> tuple[Probe, ...]:
    """The probes for words such as `maps,gpu` or `iotlb=EVENT,EVENT`."""
    found = {}
    for word in given:
        names, _, argument = word.partition("=")
        *others, last = re.split(r"[, ]+", names.strip().lower())
        for name, its in [*((other, "") for other in others), (last, argument.strip())]:
            found[name] = _load(name, its, pick("probe", name, probe_files()))
    return tuple(found.values())


class Probing:
    """One probe around one call of the driver."""

    def __init__(self, probe: Probe, scene: Scene, output: Output) -> None:
        self._probe, self._scene, self._output = probe, scene, output
        self.ready = False
        with self._guarded():
            self._steps = probe.watch(scene)
            next(self._steps)
            self.ready = True

    def _say(self, kind: str, text: str) -> None:
        said = self._output.probes.setdefault(self._probe.name, {}).setdefault(kind, [])
        if text not in said:
            said.append(text)
            verb = " is unavailable:" if kind == "unavailable" else ":"
            self._output.remarks.append(f"The probe {self._probe.name}{verb} {text}.")

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """A probe that breaks must not cost the measurement."""
        self._output.probes.setdefault(self._probe.name, {})
        try:
            yield
        except UnavailableError as reason:
            self._say("unavailable", str(reason))
        except TestbedError:
            raise
        except Exception as error:
            self._say("unavailable", f"{self._probe.path.name} failed with {error!r}")

    def finish(self, point: Params) -> None:
        scene, output = self._scene, self._output
        with self._guarded():
            try:
                next(self._steps, None)
            finally:
                metrics = {**self._probe.metrics, **scene.metrics}
                for name, value, params in scene.found:
                    unit = output.metrics.setdefault(name, metrics[name]).unit
                    output.probed.append(
                        Sample(metric=name, value=value, unit=unit, params=point | params)
                    )
        for kind, texts in (("remarks", scene.remarks), ("marks", scene.marks)):
            for text in texts:
                self._say(kind, text)
        output.probe_log += [f"{self._probe.name} {line}" for line in scene.log]
