"""Checks an artifact, and makes its report again from its bundles."""

import filecmp
import json
import tempfile
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from iommu_testbed.artifact.archive import FETCH_AGAIN, extract_archive
from iommu_testbed.artifact.compare import same_content, without_figures
from iommu_testbed.artifact.contents import (
    CATALOG,
    FORMAT_VERSION,
    INDEX,
    REPORT,
    STUDY,
    STUDY_FILE,
    Index,
    drawing_libraries,
    report_code,
    study_to_run,
)
from iommu_testbed.artifact.restate import restate
from iommu_testbed.bundle.study import Plan, StudyFolder
from iommu_testbed.catalog.study_file import read_study
from iommu_testbed.errors import InputError, TestbedError
from iommu_testbed.report.analysis import Analysis, analyse
from iommu_testbed.report.gather import Options
from iommu_testbed.report.glance import GLANCE
from iommu_testbed.report.write import SUMMARY, write_report
from iommu_testbed.system.checksums import differences
from iommu_testbed.system.formats import read_stored
from iommu_testbed.system.hashes import names_under, sha256
from iommu_testbed.system.text import printable


@dataclass
class Reproduction:
    index: Index
    analysis: Analysis
    identical: list[str] = field(default_factory=list)
    redrawn: list[str] = field(default_factory=list)
    """Those whose bytes cannot be compared, because the testbed or its libraries differ."""
    same_numbers: list[str] = field(default_factory=list)
    """Those of `redrawn` whose tables and numbers were compared, and agree."""
    corrected: list[str] = field(default_factory=list)
    """Each packed verdict that today's report does not give, and why."""
    different: list[str] = field(default_factory=list)


def _index(root: Path, given: Path) -> Index:
    if problems := differences(root):
        lines = [f"{given} is damaged:", *(printable(problem, keep="") for problem in problems)]
        raise TestbedError("\n  ".join(lines), FETCH_AGAIN)
    try:
        return Index.model_validate(read_stored(root / INDEX, FORMAT_VERSION))
    except (OSError, ValueError):
        raise TestbedError(f"{given} has no {INDEX} that can be read.", FETCH_AGAIN) from None


def _not_of_the_plan(root: Path, index: Index, plan: Plan) -> Iterator[str]:
    """What a reviewer would run again must be what was measured."""
    if (index.name, index.measured_by) != (plan.study.name, plan.software):
        yield INDEX
    try:
        if read_study(root / STUDY_FILE) != study_to_run(plan):
            yield STUDY_FILE
    except InputError:
        yield STUDY_FILE
    if plan.catalog:
        kept = ChainMap(*(entry.files for entry in plan.catalog.values()))
        packed = {name: sha256(root / CATALOG / name) for name in names_under(root / CATALOG)}
        yield from sorted({f"{CATALOG}/{name}" for name, _ in kept.items() ^ packed.items()})


def _compare(root: Path, given: Path, out: Path, scratch: Path) -> Reproduction:
    index, packed = _index(root, given), root / REPORT
    plan = StudyFolder.open(root / STUDY).plan
    result = Reproduction(index, analyse([root / STUDY], Options(index.accept)))
    write_report(result.analysis, out)
    ours = {SUMMARY, *json.loads((out / SUMMARY).read_bytes())["files"]}
    theirs = set(names_under(packed))
    # Both are only the archive's word, so neither excuses a table or a number.
    reworded = index.report_code != report_code()
    redrawn = reworded or index.drawn_with != drawing_libraries()
    expected = out
    if reworded:
        restated, result.corrected = restate(result.analysis, packed)
        expected = write_report(restated, scratch).parent if restated != result.analysis else out

    def agrees(name: str) -> bool:
        if reworded:
            return same_content(packed / name, expected / name, result.analysis)
        pages = ((folder / name).read_text("utf-8", "replace") for folder in (packed, out))
        return redrawn and name.endswith(".html") and len(set(map(without_figures, pages))) == 1

    if reworded:  # The first release drew no such figure.
        ours -= {name for name in ours - theirs if name.startswith(f"figures/{GLANCE}.")}
    for name in sorted(ours | theirs):
        if name not in ours & theirs:
            result.different.append(name)
        elif filecmp.cmp(packed / name, out / name, shallow=False):
            result.identical.append(name)
        elif name.startswith("figures/"):
            (result.redrawn if redrawn else result.different).append(name)
        elif agrees(name):
            result.redrawn.append(name)
            result.same_numbers.append(name)
        else:
            result.different.append(name)
    result.different += _not_of_the_plan(root, index, plan)
    return result


def reproduce(artifact: Path, out: Path) -> Reproduction:
    """Write to `out` the report of an archive, or of the folder that it unpacks to."""
    if not artifact.exists():
        raise InputError(f"There is no {artifact}.", "Give the archive that `testbed pack` made.")
    if artifact.is_dir() and out.resolve().is_relative_to(artifact.resolve()):
        raise InputError(f"{out} is inside the artifact.", "Choose an --out beside it.")
    with tempfile.TemporaryDirectory(prefix="testbed-") as name:
        root = artifact if artifact.is_dir() else Path(name, "artifact")
        if root != artifact:
            extract_archive(artifact, root)
        return _compare(root, artifact, out, Path(name, "restated"))
