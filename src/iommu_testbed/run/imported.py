"""Seals another tool's log as a run that proves nothing."""

import re
from pathlib import Path

from iommu_testbed import __version__
from iommu_testbed.bundle.model import IMPORTED, Imported, Manifest, Node, Sample
from iommu_testbed.bundle.store import EVIDENCE
from iommu_testbed.catalog.benchmarks import Metric
from iommu_testbed.errors import InputError
from iommu_testbed.logs import Reading
from iommu_testbed.run.protocol import MAX_SAMPLES
from iommu_testbed.system.hashes import digest
from iommu_testbed.system.text import printable
from iommu_testbed.verify.collect.redact import redact
from iommu_testbed.verify.collect.saved import load
from iommu_testbed.verify.judge.variant import judge
from iommu_testbed.verify.snapshot import Snapshot

UNPROVEN = "Imported from a log: nothing proves the IOMMU mode that it ran under."
_EVIDENCE = re.compile(r"(?i)(?:(.+)[._-])?(snapshot\.json|dmesg(?:\.txt|\.log)?)(?:\.gz)?")
# Facts that logs of a fair comparison share.
_PINNED = ("version", "build_commit", "backends", "cpu_info", "gpu_info")

Sealable = tuple[Manifest, list[Sample], dict[str, bytes]]


def is_evidence(path: Path) -> bool:
    return bool(_EVIDENCE.fullmatch(path.name))


def evidence_beside(log: Path) -> Snapshot | None:
    """From NAME.snapshot.json and NAME.dmesg, where the log's name starts with NAME.

    Without a NAME they speak for the whole folder.
    """
    found: dict[bool, Path] = {}
    for path in sorted(log.parent.iterdir(), key=lambda path: (len(path.name), path.name)):
        named = _EVIDENCE.fullmatch(path.name)
        if (
            named
            and path.is_file()
            and (not named[1] or re.match(rf"{re.escape(named[1])}([._-]|$)", log.name))
        ):
            found[named[2].lower().startswith("snapshot")] = path
    return load(found.get(True), found.get(False)) if found else None


def as_run(
    tool: str, path: Path, text: str, reading: Reading, arm: str, evidence: Snapshot | None
) -> Sealable:
    """Its id comes from its text, so that no log can count twice."""
    if len(reading.samples) > MAX_SAMPLES:
        raise InputError(f"{path} has more than the {MAX_SAMPLES:,} samples of a run.", "Split it.")
    units = dict.fromkeys((sample.metric, sample.unit) for sample in reading.samples)
    metrics = {name: Metric.guessed(name, unit) for name, unit in units}
    if mixed := [name for name, unit in units if metrics[name].unit != unit]:
        raise InputError(f"{path} gives {mixed[0]} in more than one unit.", "Convert it to one.")
    sha256, files = digest(text), {"logs/imported.txt": text.encode()}
    manifest = Manifest(
        id=f"{IMPORTED}-{tool}-{sha256[:12]}",
        testbed_version=__version__,
        started="unknown",
        duration_s=0,
        status="invalid" if reading.invalid else "valid",
        reasons=reading.invalid,
        notes=[UNPROVEN, *reading.notes],
        requested=IMPORTED,
        observed="unknown",
        proof={},
        node=Node(
            target=IMPORTED,
            name="an unknown node",
            kernel="unknown",
            boot_id=f"log-{sha256[:12]}",
            emulated=False,
            virtual=None,
            host_mode=None,
            device=None,
        ),
        benchmark=f"{IMPORTED}-{tool}",
        params={},
        metrics=metrics,
        imported=Imported(tool=tool, file=printable(path.name, keep=""), sha256=sha256),
        pins={key: str(reading.facts[key]) for key in _PINNED if key in reading.facts},
        facts=dict(reading.facts),
        labels={"arm": arm},
    )
    if evidence:
        shown = redact(evidence)
        files[EVIDENCE] = shown.model_dump_json(indent=1).encode() + b"\n"
        verdict = judge(shown, None).model_dump(mode="json")
        manifest = manifest.model_copy(update={"proof": {"before": verdict}})
    return manifest, [Sample(**sample._asdict()) for sample in reading.samples], files
