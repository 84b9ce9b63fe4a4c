"""What an artifact holds. docs/guides/artifact-evaluation.md describes it."""

import importlib.metadata
import zlib
from pathlib import Path

from iommu_testbed.bundle.study import Plan, Software
from iommu_testbed.catalog.studies import Study
from iommu_testbed.system.formats import Record
from iommu_testbed.system.hashes import tree, tree_hash

FORMAT_VERSION = 1
INDEX = "artifact.json"
STUDY = "study"
REPORT = "report"
CATALOG = "catalog"
STUDY_FILE = "study.toml"
SOURCE = "source.tar"
SOURCE_MEASURED = "source-measured.tar"


class Index(Record):
    format_version: int = FORMAT_VERSION
    name: str
    measured_by: Software
    reported_by: Software
    """The testbed that packed it, whose source is in source.tar if it came from a checkout."""
    accept: list[str]
    report_code: str
    drawn_with: dict[str, str]
    lacks: list[str] = []
    """What the study used that the archive does not hold as it was."""


def study_to_run(plan: Plan) -> Study:
    """The study with every parameter spelled out."""
    experiments = {
        name: experiment.model_copy(update={"preset": None, "set": plan.settings[name]})
        for name, experiment in plan.study.experiments.items()
    }
    return plan.study.model_copy(update={"experiments": experiments})


def catalog_beside(study_file: Path) -> Path | None:
    """The catalogue of the artifact that this file is the study of, if it is."""
    root = study_file.absolute().parent
    return root / CATALOG if (root / INDEX).is_file() and (root / CATALOG).is_dir() else None


def report_code() -> str:
    """A SHA-256 over the code that words and lays out a report, however it was installed."""
    return tree_hash(tree(Path(__file__).parents[1], "report/*.py", "report/templates/*"))


def drawing_libraries() -> dict[str, str]:
    """What the bytes of a figure depend on, besides its data."""
    from matplotlib import ft2font

    versions = {
        name: importlib.metadata.version(name) for name in ("matplotlib", "fonttools", "numpy")
    }
    return versions | {"freetype": ft2font.__freetype_version__, "zlib": zlib.ZLIB_RUNTIME_VERSION}
