"""A release's folder: the files that it read and wrote, and the commands that are run on them."""

import os
import shlex
import shutil
import tarfile
from pathlib import Path

import tomli
from release.surface import select, shape
from support.command import run_testbed
from support.paper_node import DebianNode

WRITTEN = "written.tar.xz"
RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/cases.toml"))


def cases(release):
    return tomli.loads((release / "cases.toml").read_text())


def unpack(release, folder):
    """A user's folder, as the release left it."""
    shutil.copytree(release / "inputs", folder, dirs_exist_ok=True)
    with tarfile.open(release / WRITTEN) as tar:
        for member in tar:
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(tar.extractfile(member).read())


def run(case, folder):
    """Run a case in an unpacked folder. README.md describes its keys."""
    env = {"TESTBED_VM_STATE": folder / "vm-state", "TESTBED_CATALOG": ""}
    if not case.get("boots"):
        env["TESTBED_CACHE"] = folder / "cache"
    if case.get("paper_node"):
        env |= DebianNode(folder / "node").env
    for name, value in case.get("env", {}).items():
        env[name] = value.format(here=folder, PATH=os.environ["PATH"])
    return run_testbed(*shlex.split(case["run"]), env=env, cwd=folder)


def observe(case, done, folder):
    """The surface that a case shows."""
    seen = {"exit status": done.returncode}
    if "says" in case:
        seen["says"] = case["says"] if case["says"] in done.stderr else done.stderr
    if "leaves" in case:
        seen["leaves"] = [pattern for pattern in case["leaves"] if any(folder.glob(pattern))]
    if "--json" in case["run"] and done.stdout:
        document = done.json
        if "only" in case:
            document = [entry for entry in document if entry["name"] in case["only"]]
        seen["keys"] = shape(document, case.get("opaque", ()))
        seen["values"] = select(document, case.get("values", ()))
    elif case.get("prints"):
        seen["prints"] = done.stdout
    return seen
