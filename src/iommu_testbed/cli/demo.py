"""`testbed demo`."""

from pathlib import Path

from iommu_testbed.bundle.study import Options
from iommu_testbed.catalog.roots import builtin_root
from iommu_testbed.catalog.study_file import read_study
from iommu_testbed.cli.options import Json, Out
from iommu_testbed.cli.report import publish
from iommu_testbed.study.engine import run_study
from iommu_testbed.study.plan import make_plan
from iommu_testbed.targets.group.job import open_jobs


def demo(out: Out = Path("demo"), as_json: Json = False) -> None:
    """Boot, prove, measure and report off, pt, lazy and strict in the lab."""
    path = builtin_root() / "studies" / "lab.toml"
    study = read_study(path).model_copy(update={"boots": 1})
    jobs = open_jobs([study.target], [], reboot=False)
    run_study(make_plan(study, path, [jobs[0].name], Options()), jobs, out, reboot=False)
    publish([out], out / "report", None, as_json)
