import re

import pytest
from support.command import ROOT

SRC = ROOT / "src/iommu_testbed"


def test_imports_point_down_the_documented_table():
    table = (ROOT / "docs/explanation/architecture.md").read_text().partition("## Packages")[2]
    order = re.findall(r"^\| `(\w+)` \|", table, re.M)
    packages = {path.parent for path in ROOT.glob("src/iommu_testbed/*/__init__.py")}
    assert {package.name for package in packages} == set(order)
    upward = [
        f"{path.relative_to(ROOT)} imports {name}"
        for package in packages
        for path in package.rglob("*.py")
        for name in re.findall(
            r"(?:from|import) iommu_testbed(?:\.| import )(\w+)", path.read_text()
        )
        if name in order[: order.index(package.name)]
    ]
    assert not upward


def uses(pattern):
    """The modules that match, but for the kit, which travels to a driver's interpreter alone."""
    paths = (path for path in SRC.rglob("*.py") if not path.is_relative_to(SRC / "kit"))
    return {str(path.relative_to(SRC)) for path in paths if re.search(pattern, path.read_text())}


@pytest.mark.parametrize(
    ("pattern", "homes"),
    [
        (r"(import|from) (subprocess|pty)\b|os\.(system|popen|fork|exec|\w*spawn)", {"processes"}),
        (r"(import|from) multiprocessing|threading\.Thread", {"workers"}),
        (r"(import|from) (urllib\.request|http\.client|requests|httpx)", {"download"}),
        (r"os\.fsync|\.partial\b", {"publish"}),
        (r"this release reads up to", {"formats"}),
        (r"(import|from) charset_normalizer", {"text"}),
    ],
)
def test_each_basic_job_has_one_home(pattern, homes):
    assert uses(pattern) == {f"system/{name}.py" for name in homes}


def test_nothing_above_the_targets_asks_what_class_one_is():
    asking = uses(r"isinstance\([^)]*(Target|Machine|Guest)\b")
    assert asking and all(name.startswith("targets/") for name in asking)


def test_links_in_the_docs_lead_somewhere():
    broken = [
        f"{page.name}: {target}"
        for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"))
        for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text())
        if not (page.parent / target).exists()
    ]
    assert not broken
