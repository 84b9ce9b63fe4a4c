"""The runtime `command`, and how a user's command becomes a benchmark like any other."""

import os
import re
import shlex
import shutil
from pathlib import Path
from typing import Any

import tomlkit

from iommu_testbed.catalog.benchmarks import WALL_TIME, Benchmark, Metric, benchmark
from iommu_testbed.catalog.reader import validate
from iommu_testbed.catalog.roots import add_root, pick
from iommu_testbed.catalog.studies import Command
from iommu_testbed.errors import InputError, MissingError
from iommu_testbed.logs.tools import TOOLS
from iommu_testbed.runtimes.program import Program
from iommu_testbed.system.cache import cached, fingerprint
from iommu_testbed.system.hashes import digest, tree, tree_hash
from iommu_testbed.system.machine import Machine
from iommu_testbed.system.progress import log
from iommu_testbed.system.text import MIB

FILES = "files"
MAX_FILES_MIB = 256
_ORIGIN = "origin"
"""In the cache only: a link to the folder in which the user gave the command."""
_SCRIPT = re.sub(r"(?m)^ *(#.*\n)?", "", Path(__file__).with_suffix(".sh").read_text())
_METRIC = re.compile(r"([A-Za-z]\w{0,63})(?::([^:=]*)(?::(higher|lower))?)?=(.+)", re.S | re.I)
_FIND = """cd "${1:-/}" && found=$(command -v -- "$2") || exit
case $found in */*) [ -x "$found" ] && sha256sum <"$found" ;; esac"""


def _metrics(given: list[str]) -> dict[str, Metric]:
    found: dict[str, Metric] = {}
    for text in given:
        if not (parts := _METRIC.fullmatch(text)):
            raise InputError(
                f"--metric {text!r} cannot be read.",
                "Write NAME[:UNIT[:higher|lower]]=REGEX, such as 'rate:MB/s=([0-9.]+) MB/s'.",
            )
        if (name := parts[1].lower()) in (*found, WALL_TIME):
            raise InputError(f"There is a metric {name} already.", "Give this one another name.")
        guessed = Metric.guessed(name, parts[2] or "").model_dump()
        own = {"better": parts[3] or guessed["better"], "pattern": parts[4]}
        found[name] = validate(Metric, guessed | own, Path(f"--metric {name}"))
    return found | {WALL_TIME: Metric(description="Wall time", unit="s", better="lower")}


def _sent(paths: list[str], folder: Path) -> dict[str, Path]:
    """Each file by its name beside the command: its path within `folder`, or else its last part."""
    found: dict[str, Path] = {}
    for given in paths:
        path = Path(os.path.normpath(folder / Path(given).expanduser()))
        if not (path.is_file() or path.is_dir()):
            raise InputError(f"There is no file or folder {given}.", "Check the path.")
        name = path.relative_to(folder) if path.is_relative_to(folder) else Path(path.name)
        for inner, file in tree(path) if path.is_dir() else [("", path)]:
            if (
                ".git" not in Path(inner).parts
                and found.setdefault(str(name / inner), file) != file
            ):
                raise InputError(f"Two files would both be sent as {name / inner}.", "Rename one.")
    if sum(file.stat().st_size for file in found.values()) > MAX_FILES_MIB * MIB:
        raise InputError(
            f"The command's files are over the limit of {MAX_FILES_MIB} MiB.",
            "Keep data such as weights on the node, and name it by its absolute path.",
        )
    return dict(sorted(found.items()))


def as_benchmark(command: Command, folder: Path) -> Benchmark:
    """Put the command, with a copy of its files, into a catalogue in the cache, and use that."""
    folder, argv, put = folder.absolute(), list(command.argv), list(command.put)
    if not argv[0] or any(re.search("[\0\ud800-\udfff]", word) for word in argv):
        raise InputError("The command is empty, or is not UTF-8.", "Give a program after --.")
    if "/" in argv[0] and not argv[0].startswith("/"):
        if not (folder / argv[0]).is_file():
            raise MissingError(
                f"{argv[0]}: No such file.", "Name a node's own by its absolute path."
            )
        put.append(argv[0])
        argv[0] = f"./{next(iter(_sent(argv[:1], folder)))}"
    files = _sent(put, folder)
    for word in argv[1:]:
        named = re.fullmatch(r"[\w.][\w./-]{0,200}", word) and (folder / word).is_file()
        if named and os.path.normpath(word) not in files:
            log.warning("%s is neither sent nor pinned. If it is an input, add --put.", word)
    metrics = {name: metric.model_dump() for name, metric in _metrics(command.metric).items()}
    table: dict[str, Any] = {"description": shlex.join(argv), "device": "any", "runtime": "command"}
    table |= {"command": argv, "packages": sorted(set(command.packages)), "timeout_s": 86400}
    if command.parse:
        table["parse"] = pick("parser", command.parse.replace("_", "-"), {t: t for t in TOOLS})
    text = tomlkit.dumps(table | {"metrics": metrics})
    stem = re.sub(r"[^a-z0-9]+", "-", Path(argv[0]).name.lower())[:40].strip("-") or "command"
    name = f"{stem}-{digest(text)[:6]}"

    def fill(root: Path) -> None:
        (own := root / "benchmarks" / name).mkdir(parents=True)
        (own / "benchmark.toml").write_text(text, encoding="utf-8")
        for inner, file in files.items():
            (own / FILES / inner).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, own / FILES / inner)
        if all(file.is_relative_to(folder) for file in files.values()):
            (root / _ORIGIN).symlink_to(folder)

    modes = [os.access(file, os.X_OK) for file in files.values()]
    add_root(cached(f"commands/{fingerprint(text, folder, tree_hash(files.items()), modes)}", fill))
    return benchmark(name)


def missing(program: str, packages: list[str], machine: Machine) -> MissingError:
    remedy = (
        f"Install {' '.join(packages) or 'it'} there, or send your own as ./{Path(program).name}."
    )
    if machine.info.emulated:
        remedy = "A lab guest has only BusyBox. Give it a Debian package with --package NAME."
    return MissingError(
        f"{program}: not found on {machine.info.target}, or not executable.", remedy
    )


def prepare_command(entry: Benchmark, machine: Machine) -> Program:
    """On this machine it runs where it was typed, and elsewhere in a fresh copy of its files."""
    own, origin = entry.folder / FILES, entry.folder.parents[1] / _ORIGIN
    files, how, folder = tree(own), "copy", ""
    if machine.info.local and origin.is_dir():
        files, how = [(name, origin / name) for name, _ in files], "here"
        folder = str(origin.resolve())
    elif files:
        folder = machine.put(own)
    found = machine.shell(_FIND, folder, entry.command[0])
    if found.status != 0:
        raise missing(entry.command[0], entry.packages, machine)
    pins = {"program_sha256": found.text[:64]} if found.text.strip() else {}
    pins |= {"files_sha256": tree_hash(f for f in files if f[1].is_file())} if files else {}
    return Program(("sh", "-c", _SCRIPT, "sh", how, folder, *entry.command), pins=pins)
