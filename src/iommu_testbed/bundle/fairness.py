"""Whether runs differ in anything but their variant."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from iommu_testbed.bundle.model import Manifest, Peer
from iommu_testbed.bundle.store import SNAPSHOT_BEFORE, Bundle, peer_folder
from iommu_testbed.catalog.arms import Arm
from iommu_testbed.catalog.cmdline import options
from iommu_testbed.catalog.variants import CURRENT, variants
from iommu_testbed.errors import InputError
from iommu_testbed.system.text import printable

Conditions = dict[str, str]
Declared = Mapping[str, Collection[str]]
"""The kernel parameters of each variant, by its name."""

_BOOT_ENTRY = re.compile(
    r"(?i)(boot_image|init|initrd|testbed\.variant|\w*panic\w*|nmi_watchdog)(=|$)"
)
# These ask for nothing but a mode, which is proven on the device. amd_iommu=on is a common no-op.
_MODE = re.compile(
    r"iommu\.(passthrough|strict)=.*|iommu=(on|1|off|pt|nopt)"
    r"|intel[-_]iommu=(on|off|strict)|amd[-_]iommu=(on|off|fullflush)"
)


def declared_words(table: Mapping[str, Any]) -> set[str]:
    """The words of a variant's stored definition. One that ends in = takes the host's ports."""
    words = {word for words in table.get("params", {}).values() for word in options(words)}
    return words | {f"pci={ports['option']}="} if (ports := table.get("ports")) else words


def _own_words(manifest: Manifest, planned: Declared) -> Collection[str]:
    name = manifest.requested
    if name in planned:
        return planned[name]
    if name in manifest.variants:
        return declared_words(manifest.variants[name])
    # The first release stored no definition in a bundle.
    known = variants().get(name)
    return declared_words(known.model_dump()) if known else ()


def _undeclared(cmdline: str, own: Collection[str]) -> set[str]:
    # The first release also took the values of a variant's own words out of its snapshots.
    excused = {*own, *(f"{word.partition('=')[0]}=<removed>" for word in own)}
    return {
        word
        for word in options(cmdline.replace('"', "").split())
        if not (_BOOT_ENTRY.match(word) or _MODE.fullmatch(word))
        and excused.isdisjoint((word, word[: word.rfind("=") + 1]))
    }


def _of_node(record: Manifest | Peer, snapshot: Path, own: Collection[str]) -> Conditions:
    node = record.node
    try:
        cmdline = str(json.loads(snapshot.read_bytes())["cmdline"] or "")
    except (ValueError, KeyError, TypeError):
        cmdline = ""
    return {
        "node": f"{node.name} ({node.target})",
        "node.host_mode": node.host_mode or "not a VM",
        "device": node.device or "none",
        "kernel": node.kernel,
        "cmdline": " ".join(sorted(_undeclared(cmdline, own))),
        **{f"pins.{key.lower()}": value for key, value in record.pins.items()},
    }


def conditions(bundle: Bundle, variant_words: Declared | None = None) -> Conditions:
    """All that a valid run must share with those it is compared to."""
    manifest = bundle.manifest
    if manifest.imported:
        return {f"pins.{key}": value for key, value in manifest.pins.items()}
    own = _own_words(manifest, variant_words or {})
    found = _of_node(manifest, bundle.path / SNAPSHOT_BEFORE, own)
    for rank, peer in enumerate(manifest.peers, start=1):
        its = _of_node(peer, bundle.path / peer_folder(rank) / SNAPSHOT_BEFORE, own)
        found |= {f"peers.{rank}.{key}": value for key, value in its.items()}
    if manifest.requested == CURRENT and "study" in manifest.labels:
        found["mode"] = manifest.observed
    return {
        **found,
        **{f"env.{key.lower()}": value for key, value in manifest.env.items()},
        **{
            f"parameters.{key}": ",".join(sorted(map(str, value)))
            if isinstance(value, list)
            else str(value)
            for key, value in manifest.params.items()
        },
    }


@dataclass(frozen=True)
class Difference:
    key: str
    values: dict[str, list[str]]
    """Each value, and who had it."""

    def __str__(self) -> str:
        sides = (f"{value or '(none)'} in {', '.join(who)}" for value, who in self.values.items())
        return printable(f"{self.key}: {'; '.join(sides)}", keep="")

    def declared_by(self, arms: Sequence[Arm]) -> bool:
        """Whether the arms say that they differ in this, and those that say the same agree."""
        key = re.sub(r"^peers\.\d+\.", "", self.key)
        if arms and arms[0].nodes and key in ("node", "device", "mode", "pins.gpus", "pins.nics"):
            return len({name for who in self.values.values() for name in who}) > 1
        says = {arm.name: repr(arm.declaration(key)) for arm in arms}
        pairs = {(says.get(name), value) for value, who in self.values.items() for name in who}
        return len(dict(pairs)) == len(pairs)

    def accepted_by(self, accept: Iterable[str]) -> bool:
        """A word accepts its own key, those under it (`pins`), and the pins named after it."""
        name = self.key.partition(".")[2]
        return any(
            word in ("all", self.key, name) or self.key.startswith((f"{word}.", f"pins.{word}_"))
            for word in accept
        )


def differences(
    runs: Iterable[tuple[str, Mapping[str, str]]], arms: Sequence[Arm] = ()
) -> list[Difference]:
    """What is not the same in all of these runs, each given with the name of its arm.

    What `arms` declare is left out.
    """
    distinct = {(who, tuple(found.items())): found for who, found in runs}
    result = []
    for key in sorted({key for found in distinct.values() for key in found}):
        values = defaultdict(set)
        for (who, _), found in distinct.items():
            values[found.get(key, "")].add(who)
        if len(values) > 1:
            result.append(Difference(key, {v: sorted(who) for v, who in sorted(values.items())}))
    return [difference for difference in result if not difference.declared_by(arms)]


def refuse_unaccepted(subject: str, found: Iterable[Difference], accept: Collection[str]) -> None:
    if refused := [difference for difference in found if not difference.accepted_by(accept)]:
        lines = [f"The runs of {subject} differ in more than the variant:", *map(str, refused)]
        raise InputError(
            "\n  ".join(lines),
            "Measure them under the same conditions, or accept the difference, which the report "
            f"then states: --accept {','.join(difference.key for difference in refused)}",
        )
