"""Holds a bundle's manifest, proofs and snapshots to each other; see docs/reference/bundles.md."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from iommu_testbed.bundle.model import IMPORTED, Manifest, Peer, stored_variant
from iommu_testbed.bundle.store import (
    EVIDENCE,
    MANIFEST,
    SNAPSHOT_AFTER,
    SNAPSHOT_BEFORE,
    VM_HOST,
    Bundle,
    DamagedBundleError,
    open_bundle,
    peer_folder,
)
from iommu_testbed.catalog.reader import MODES, read_toml
from iommu_testbed.catalog.roots import builtin_root
from iommu_testbed.catalog.variants import CURRENT, Variant, variants
from iommu_testbed.errors import InputError
from iommu_testbed.system.formats import read_stored
from iommu_testbed.verify.judge.changes import changes
from iommu_testbed.verify.judge.layers import held_to, judge_host
from iommu_testbed.verify.judge.variant import judge
from iommu_testbed.verify.snapshot import FORMAT_VERSION, Snapshot
from iommu_testbed.verify.verdict import Finding, Verdict

_LASTING = {"ok", "requested", "mode", "device"}
# The first release refused these too, so no honest bundle of any age is valid with one.
_ALWAYS_REFUSED = {
    *("acs-no-redirect", "acs-redirect", "config-unreadable", "path-incomplete"),
    *("acs-override-active", "acs-override-ignored", "acs-override-inactive"),
    *("acs-override-unproven", "ats-absent", "ats-blocked", "ats-disabled", "ats-enabled"),
    *("device-gone", "iommu-fault", "mode-changed", "mode-mismatch", "rebooted"),
}


def _judge_devices(snapshot: Snapshot, variant: Variant | None, devices: list[str]) -> Verdict:
    # One verdict on all the GPUs is much quicker than one on each.
    if len(devices) > 1 and (verdict := judge(snapshot, variant)).devices == devices:
        return verdict
    return held_to(snapshot, variant, devices).judge(snapshot)


def _unchanged(before: Snapshot, after: Snapshot) -> bool:
    """Whether all that the judge looks at is the same, as it is after most runs."""
    return before == after.model_copy(update={"uptime_s": before.uptime_s, "system": before.system})


@dataclass
class _Audit:
    path: Path
    manifest: Manifest
    planned: Mapping[str, Variant]
    remarks: list[str] = field(default_factory=list)

    def require(self, holds: object, problem: str) -> None:
        if not holds:
            raise DamagedBundleError(self.path, [problem])

    def agree(self, what: str, where: str, said: object, shown: object) -> None:
        self.require(said == shown, f"{MANIFEST} gives {said} as {what}, but {where} has {shown}")

    def snapshot(self, name: str) -> Snapshot:
        self.require((self.path / name).is_file(), f"{name} is missing")
        try:
            return Snapshot.model_validate(read_stored(self.path / name, FORMAT_VERSION))
        except ValueError:
            raise DamagedBundleError(self.path, [f"{name} is not a snapshot"]) from None

    def variant(self, name: str) -> tuple[Variant | None, bool]:
        """Its definition, and whether that is known to be the one that the run was held to."""
        if name == CURRENT:
            return None, True
        if defined := self.manifest.variants:
            self.require(name in defined, f"{MANIFEST} does not define the variant {name}")
            return stored_variant(name, defined[name]), True
        if name in self.planned:
            return self.planned[name], True
        with suppress(InputError, KeyError):
            return variants()[name], name in read_toml(builtin_root() / "modules/variants.toml")
        self.remarks.append(
            f"The bundle does not define the variant {name}, nor does the catalogue, so only its "
            "mode was judged again."
        )
        return None, False

    def refusals(self, where: str, findings: list[Finding], *, certain: bool = True) -> None:
        """Errors are damage, unless the judge that sealed the bundle may not have known them."""
        errors = [finding for finding in findings if finding.severity == "error"]
        for finding in errors:
            known = self.manifest.variants or (certain and finding.code in _ALWAYS_REFUSED)
            self.require(not known, f"{where}: {finding.message.rstrip('.')}")
        self.remarks += [
            f"Today's judge is stricter than the one that sealed it: {finding.message}"
            for finding in errors
        ]

    def judge(self, name: str, snapshot: Snapshot, said: Verdict, *, host: bool = False) -> None:
        """Judge the snapshot again, on the devices that its recorded verdict is about."""
        variant, certain = self.variant(said.requested)
        self.require(said.ok, f"the run went ahead, though its proof refused {name}")
        self.require(said.device in (None, *said.devices[:1]), f"its proof of {name} mixes devices")
        if variant and certain:
            needed = variant.name if variant.name in MODES else variant.mode
            self.agree(f"the mode of {variant.name}", "that variant", said.mode, needed)
        if said.mode == "unknown" and said.requested == CURRENT:
            return
        present = {device.address for device in snapshot.devices}
        self.require(
            said.devices and present.issuperset(said.devices),
            f"{name} lacks the devices that its proof is about",
        )
        found = (judge_host if host else _judge_devices)(snapshot, variant, said.devices)
        inferred = any(finding.code == "mode-from-log" for finding in said.findings)
        if found.mode == "unknown" and inferred and not self.manifest.variants:
            self.remarks.append(
                f"Today's judge is stricter than the one that sealed it, and does not infer "
                f"{said.mode} from the kernel's log."
            )
            return
        self.agree("the mode", name, said.mode, found.mode)
        self.refusals(name, found.findings, certain=certain)

    def machine(self, folder: str, said: Mapping[str, Verdict], *, host: bool = False) -> Snapshot:
        """One machine's snapshots against the verdicts on them. Returns the first."""
        name, first = folder + SNAPSHOT_BEFORE, said["before"]
        before = self.snapshot(name)
        self.judge(name, before, first, host=host)
        name = folder + SNAPSHOT_AFTER
        if not (last := said.get("after")):
            if (self.path / name).exists():
                self.snapshot(name)
            return before
        after = self.snapshot(name)
        self.require(
            first.model_dump(include=_LASTING) == last.model_dump(include=_LASTING),
            f"its proof of {name} differs from that before the run",
        )
        if not _unchanged(before, after):
            self.judge(name, after, last, host=host)
            same_boot = (before.kernel, before.cmdline) == (after.kernel, after.cmdline)
            self.require(same_boot, f"{name} is of another boot")
            shown = next((d.address for d in before.devices if d.address == first.device), None)
            self.refusals(name, changes(before, after, None, shown))
        return before

    def node(self, folder: str, record: Manifest | Peer) -> str:
        """One node's record against its proofs and snapshots. Returns its mode."""
        valid = self.manifest.status == "valid"
        try:
            proofs = {str(when): Verdict.model_validate(v) for when, v in record.proof.items()}
            # What went wrong after a run that is not valid is in its reasons.
            said = {when: proofs[when] for when in (["before", "after"] if valid else ["before"])}
        except (KeyError, ValueError):
            raise DamagedBundleError(
                self.path, [f"{MANIFEST} has no proof that can be read"]
            ) from None
        first, node, name = said["before"], record.node, folder + SNAPSHOT_BEFORE
        for when, verdict in proofs.items():
            self.agree("the variant", "its proof", self.manifest.requested, verdict.requested)
            possible = ["blocked" if verdict.mode in ("lazy", "strict") else "lands"]
            write = (verdict.deep or {}).get("unmapped_write")
            self.require(
                write in (None, *(possible if when in said else ["lands", "blocked"])),
                f"its proof gives an unmapped write that does not fit {verdict.mode}",
            )
        self.agree("the device", "its proof", node.device, first.device)
        snapshot = self.machine(folder, said)
        self.agree("the boot", name, node.boot_id, snapshot.boot_id or "unknown")
        self.agree("the kernel", name, node.kernel, snapshot.kernel or "unknown")
        self.agree("`emulated`", name, node.emulated, snapshot.emulated)
        self.agree("`virtual`", name, node.virtual, snapshot.virtual)
        host_mode = "unknown" if snapshot.virtual else None
        hosts = {when: verdict.host for when, verdict in said.items() if verdict.host}
        if hosts or (self.path / folder / VM_HOST).exists():
            self.require(len(hosts) == len(said), "its proof lacks the verdict on the VM's host")
            self.machine(folder + VM_HOST, hosts, host=True)
            unassigned = any(finding.code == "host-device-emulated" for finding in first.findings)
            host_mode = "unknown" if unassigned else hosts["before"].mode
        for mode in (node.host_mode, *(verdict.host_mode for verdict in said.values())):
            self.agree("the host's mode", "the evidence", mode, host_mode)
        return first.mode

    def imported(self) -> None:
        """A log claims no mode and no place in a study. Its evidence is only shown."""
        manifest = self.manifest
        claims = (manifest.requested, manifest.observed, list(manifest.labels))
        self.require(claims == (IMPORTED, "unknown", ["arm"]), "an imported log claims a proof")
        self.require(not (self.path / SNAPSHOT_BEFORE).exists(), "a measured run poses as a log")
        if said := manifest.proof.get("before"):
            self.agree(
                "the mode", EVIDENCE, said.get("mode"), judge(self.snapshot(EVIDENCE), None).mode
            )

    def run(self) -> None:
        manifest = self.manifest
        self.require(
            (manifest.status == "valid") != bool(manifest.reasons),
            f"its status, {manifest.status}, does not fit its reasons",
        )
        if manifest.imported:
            self.imported()
            return
        records: list[Manifest | Peer] = [manifest, *manifest.peers]
        unlisted = peer_folder(len(records))
        self.require(not (self.path / unlisted).exists(), f"{MANIFEST} leaves out {unlisted}")
        modes = [self.node(peer_folder(rank), record) for rank, record in enumerate(records)]
        modes[0] = modes[0] if len(set(modes)) == 1 else "unknown"
        for record, mode in zip(records, modes, strict=True):
            self.agree("the observed mode", "its proof", record.observed, mode)


def open_audited(path: Path, planned: Mapping[str, Variant] | None = None) -> Bundle:
    """Read a bundle that is whole, and whose evidence bears out what it says.

    `planned` has the variants of its study, for a bundle that is too old to define its own.
    """
    bundle = open_bundle(path)
    audit = _Audit(path, bundle.manifest, planned or {})
    audit.run()
    return replace(bundle, remarks=tuple(dict.fromkeys(audit.remarks)))
