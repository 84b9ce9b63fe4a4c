"""Keeps a copy of every catalogue entry that a study uses, so that it can be run again."""

import os
import re
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import tomlkit

from iommu_testbed.bundle.model import stored_variant
from iommu_testbed.bundle.study import KEPT, Kept, Plan, Slot
from iommu_testbed.catalog.benchmarks import benchmark
from iommu_testbed.catalog.roots import builtin_root, files
from iommu_testbed.catalog.variants import variants
from iommu_testbed.catalog.vms import vm
from iommu_testbed.run.probing import probes
from iommu_testbed.runtimes.prepare import source_hash
from iommu_testbed.system.hashes import digest, sha256
from iommu_testbed.system.publish import publishing, write_file
from iommu_testbed.system.tar import is_plain_name
from iommu_testbed.system.text import MIB, printable
from iommu_testbed.targets import Target

VARIANTS = "modules/variants.toml"
_UNUSED = {"__pycache__", ".git", ".hg", ".venv", ".direnv", ".mypy_cache", ".ruff_cache"}
_PRIVATE = re.compile(r"\.env(\..*|rc)?|\.netrc|\.ssh|id_(rsa|ecdsa|ed25519)")
_RELATIVE = re.compile(rb"(?:\.\./)+[\w@+-][\w./@+-]*")


def _copy(root: Path, paths: Iterable[Path], store: Path) -> Kept:
    """Keep these files and folders of the catalogue `root`, and what they name by a `../` path."""
    kept: dict[str, str] = {}
    executable, left_out, seen = [], [], set()
    queue: list[tuple[Path, tuple[Path, ...]]] = [(path, ()) for path in paths]
    for path, above in queue:
        name = os.path.relpath(path, root)
        if name in seen or path.name in _UNUSED or not path.exists() or path.resolve() in above:
            continue
        seen.add(name)
        if not is_plain_name(name) or _PRIVATE.fullmatch(path.name):
            left_out.append(printable(path.name if name.startswith("..") else name, keep=""))
        elif path.is_dir():
            queue += [(inside, (*above, path.resolve())) for inside in sorted(path.iterdir())]
        elif path.is_file():
            kept[name] = sha256(path)
            if not (store / kept[name]).exists():
                with publishing(store / kept[name]) as staging:
                    shutil.copyfile(path, staging)
            executable += [name] if path.stat().st_mode & stat.S_IXUSR else []
            queue += [(other, ()) for other in _named_in(path, root)]
    return Kept(files=dict(sorted(kept.items())), executable=sorted(executable), left_out=left_out)


def _named_in(path: Path, root: Path) -> Iterator[Path]:
    if path.stat().st_size > MIB or path.suffix == ".md":
        return
    for found in _RELATIVE.findall(path.read_bytes()):
        other = path.parent / found.decode()
        name = os.path.relpath(other, root)
        # Outside benchmarks/, a folder that a script names is more likely to be for its output.
        if len(found) < 255 and (other.is_file() or name.startswith("benchmarks/")):
            yield other


def _benchmark(name: str, store: Path) -> Kept:
    entry = benchmark(name)
    named = [entry.driver, entry.helper, entry.upstream and entry.upstream.toolchain]
    named += [stack.lock for stack in entry.stacks.values()]
    paths = [entry.folder, *(entry.folder / each for each in named if each)]
    paths += sorted((entry.folder / entry.helper).parent.glob("*.h")) if entry.helper else []
    kept = _copy(entry.folder.parents[1], paths, store)
    return kept.model_copy(update={"pin": source_hash(entry)})


def _variants(plan: Plan, others: Iterable[str], store: Path) -> Kept:
    """Each written out in full, so that it needs no base."""
    known = variants()
    chosen = {name: known[name] for name in others}
    for name, table in plan.variants.items():
        words = {"description", "warning", "unavailable"}
        chosen[name] = stored_variant(
            name, (known[name].model_dump(include=words) if name in known else {}) | table
        )
    tables = {
        name: each.model_dump(mode="json", exclude={"name", "base"}, exclude_defaults=True)
        for name, each in sorted(chosen.items())
    }
    data = tomlkit.dumps(tables).encode()
    if not (store / digest(data)).exists():
        write_file(store / digest(data), data)
    return Kept(files={VARIANTS: digest(data)})


def keep(plan: Plan, targets: Iterable[Target], folder: Path, done: Collection[Slot] = ()) -> Plan:
    """`plan`, with what it uses on these targets copied into the study's `folder`.

    What the runs `done` have used stays as it was. A driver that has yet to work may be mended.
    """
    if done and not plan.catalog:
        return plan
    store, experiments = folder / KEPT, plan.study.experiments
    untried = {f"benchmarks/{each.benchmark}" for each in experiments.values()}
    untried -= {f"benchmarks/{experiments[slot.experiment].benchmark}" for slot in done}
    kept = {name: entry for name, entry in plan.catalog.items() if done and name not in untried}
    used = [pair for target in targets for pair in target.uses()]
    used += [("probes", probe.name) for probe in probes(plan.study.probes)]
    used += [("benchmarks", each.benchmark) for each in experiments.values()]
    if VARIANTS not in kept:
        kept[VARIANTS] = _variants(plan, (name for kind, name in used if kind == "variants"), store)
    for kind, name in used:
        entry = f"{kind}/{name}"
        if kind == "variants" or entry in kept or not (path := files(kind).get(name)):
            continue
        if kind == "benchmarks":
            kept[entry] = _benchmark(name, store)
        elif kind == "vms":
            kept[entry] = _copy(path.parents[1], [path], store)
            used += [(kind, base.strip().lower()) for base in [vm(name).base] if base]
        elif kind == "probes":
            kept[entry] = _copy(path.parents[1], [path], store)
        elif kind == "hosts":
            kept[entry] = _copy(path.parents[2], [path], store)
        elif path.parents[2] != builtin_root():  # The testbed's own images are in its source.
            kept[entry] = _copy(path.parents[2], [path.parent], store)
    return plan.model_copy(update={"catalog": dict(sorted(kept.items()))})
