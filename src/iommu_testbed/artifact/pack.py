"""Packs a study, all that it used, its report and the source into one archive."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import tomlkit

from iommu_testbed.artifact.archive import write_archive
from iommu_testbed.artifact.contents import (
    CATALOG,
    INDEX,
    REPORT,
    SOURCE,
    SOURCE_MEASURED,
    STUDY,
    STUDY_FILE,
    Index,
    drawing_libraries,
    report_code,
    study_to_run,
)
from iommu_testbed.audit.study import audited_bundles
from iommu_testbed.bundle.study import KEPT, PLAN, RUNS, Plan, StudyFolder, is_study, target_of
from iommu_testbed.errors import InputError, TestbedError
from iommu_testbed.report.analysis import Analysis, analyse
from iommu_testbed.report.gather import Options
from iommu_testbed.report.write import write_report
from iommu_testbed.study.keep import keep
from iommu_testbed.study.software import git, software
from iommu_testbed.system.checksums import write_sums
from iommu_testbed.system.hashes import sha256
from iommu_testbed.system.progress import log
from iommu_testbed.system.publish import publishing
from iommu_testbed.system.text import printable
from iommu_testbed.targets import open_targets


def _copy(source: Path, to: Path) -> None:
    to.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, to)


def _copy_study(folder: StudyFolder, to: Path) -> None:
    """Its plan, ledgers, locks and bundles, and nothing else that lies in its folder."""
    plan = folder.plan
    for bundle in audited_bundles(folder):
        shutil.copytree(bundle.path, to / RUNS / bundle.path.name, copy_function=shutil.copyfile)
    for name in [PLAN, *map(folder.ledger_name, plan.order), *plan.locked_files()]:
        _copy(folder.path / name, to / name)


def _study_file(plan: Plan) -> str:
    options = (f"--{key} {value}" for key, value in plan.options.model_dump().items())
    how = " ".join([*(f"--on {node}" for node in map(target_of, plan.nodes())), *options])
    study = tomlkit.dumps(study_to_run(plan).model_dump(mode="json", exclude_none=True))
    return f"# Measured with {printable(how, keep='').replace('--kexec on', '--kexec')}\n{study}"


def _kept_now(plan: Plan, scratch: Path, lacks: list[str]) -> StudyFolder:
    """For a study that kept no catalogue entries, those of today's catalogues."""
    targets = []
    for spec in [*map(target_of, plan.order), *filter(None, (arm.on for arm in plan.study.arms))]:
        try:
            targets += open_targets(spec)
        except TestbedError:
            lacks.append(f"The host or VM of {spec}: no catalogue or inventory in use has it.")
    return StudyFolder(scratch, keep(plan, targets, scratch))


def _add_catalog(folder: StudyFolder, analysis: Analysis, to: Path) -> Iterator[str]:
    """Lay the kept entries out as a catalogue, and yield whatever that then lacks."""
    catalog, files = folder.plan.catalog, dict[str, str]()
    for entry, kept in catalog.items():
        yield from (f"{name}, of {entry}: it is private or outside." for name in kept.left_out)
        for name, digest in kept.files.items():
            if files.setdefault(name, digest) != digest:
                yield f"{name} as {entry} had it: another entry had another file of that name."
    for name, digest in files.items():
        _copy(folder.path / KEPT / digest, to / name)
    runs = (run.manifest for _, run in analysis.runs if run.valid)
    for name, pin in dict.fromkeys((m.benchmark, m.pins.get("benchmark_sha256")) for m in runs):
        if f"benchmarks/{name}" not in catalog:
            yield f"The benchmark {name}: no catalogue in use has it."
        elif catalog[f"benchmarks/{name}"].pin != pin:
            yield f"The benchmark {name} as some runs had it: its files or the kit have changed."


def _add_sources(index: Index, root: Path) -> None:
    revisions = {SOURCE: index.reported_by.revision}
    if index.measured_by.revision not in (None, index.reported_by.revision):
        revisions[SOURCE_MEASURED] = index.measured_by.revision
    command = ("-c", "tar.umask=022", "archive", "--format=tar", "--prefix=source/")
    for name, revision in revisions.items():
        if revision and (source := git(*command, "--end-of-options", revision)):
            (root / name).write_bytes(source)
        else:
            log.warning("%s is left out: the testbed is not in a checkout that has it.", name)
    if index.reported_by.modified or index.measured_by.modified:
        log.warning("The testbed had changes that were not committed. The archive says so.")


def pack(study: Path, archive: Path, accept: Sequence[str] = ()) -> Index:
    if not is_study(study):
        raise InputError(f"{study} is not a study.", "Give the --out folder of `testbed study`.")
    if not archive.parent.is_dir() or archive.is_dir():
        raise InputError(f"The archive cannot be written as {archive}.", "Give --out a file name.")
    folder = StudyFolder.open(study)
    index = Index(
        name=folder.plan.study.name,
        measured_by=folder.plan.software,
        reported_by=software(),
        accept=sorted(set(accept)),
        report_code=report_code(),
        drawn_with=drawing_libraries(),
    )
    with (
        publishing(archive) as packed,
        tempfile.TemporaryDirectory(prefix=".pack-", dir=archive.parent) as name,
    ):
        root = Path(name, "artifact")
        _copy_study(folder, root / STUDY)
        analysis = analyse([root / STUDY], Options(index.accept))
        for notice in analysis.notices:
            if notice.code == "incomplete":
                log.warning("%s", notice.message)
        write_report(analysis, root / REPORT)
        lacks: list[str] = []
        used = folder if folder.plan.catalog else _kept_now(folder.plan, Path(name), lacks)
        lacks += dict.fromkeys(_add_catalog(used, analysis, root / CATALOG))
        index = index.model_copy(update={"lacks": lacks})
        (root / STUDY_FILE).write_bytes(_study_file(folder.plan).encode())
        (root / INDEX).write_bytes(index.model_dump_json(indent=1).encode() + b"\n")
        _add_sources(index, root)
        write_sums(root)
        programs = (name for kept in used.plan.catalog.values() for name in kept.executable)
        write_archive(root, packed, {f"{CATALOG}/{name}" for name in programs})
        if archive.exists() and sha256(archive) != sha256(packed):
            raise InputError(
                f"{archive} exists, with other contents.", "Move it away, or choose another --out."
            )
    return index
