"""The kernels and the NVIDIA modules that a node must build: for the ACS patch, and for a study."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from iommu_testbed.catalog.arms import Arm, Build
from iommu_testbed.catalog.roots import builtin_root
from iommu_testbed.catalog.study_file import read_study, study_file
from iommu_testbed.catalog.variants import variant_or_current
from iommu_testbed.errors import InputError
from iommu_testbed.provision.entries import Plan


@dataclass(frozen=True)
class Wanted:
    release: str
    """The kernel's."""
    identity: str
    files: dict[str, str] = field(default_factory=dict)
    """What its script finds in its folder: patches, in the order of their names, and the rest."""


def _shipped(name: str) -> str:
    return (builtin_root() / "modules/patches" / name).read_text(encoding="utf-8")


def _patches(build: Build) -> dict[str, str]:
    return {f"{number:04}.patch": patch.text for number, patch in enumerate(build.patches, start=1)}


def _kernel(arm: Arm, build: Build, plan: Plan) -> Wanted:
    config = [*build.config, f'CONFIG_BUILD_SALT="testbed-build-{build.identity}"', ""]
    files = _patches(build) | {"changes.config": "\n".join(config)}
    if (wanted := variant_or_current(arm.variant)) and wanted.kernel_patch:
        files["0000.patch"] = _shipped(f"{wanted.kernel_patch}.patch")
    return Wanted(f"{plan.kernel}-{build.identity}", build.identity, files)


def _module(arm: Arm, build: Build, plan: Plan) -> Wanted:
    for patch in build.patches:
        if any(
            line.startswith("+++ ") and "/kernel-open/" not in line
            for line in patch.text.splitlines()
        ):
            raise InputError(
                f"{patch.name} changes a file outside kernel-open/.",
                "Debian and Ubuntu ship the rest of NVIDIA's module compiled. Use NixOS for it.",
            )
    wanted = variant_or_current(arm.variant)
    release = plan.acs_kernel if wanted and wanted.kernel_patch else plan.kernel
    release = _kernel(arm, arm.build, plan).release if arm.build else str(arm.kernel or release)
    mark = _shipped("nvidia-build.c").replace("@build@", build.identity)
    return Wanted(release, build.identity, _patches(build) | {"identity.c": mark})


def _arms(study: str) -> Iterator[Arm]:
    if study:
        yield from read_study(study_file(study)).arms


def kernels(plan: Plan, study: str, *, acs: bool) -> list[Wanted]:
    found = [Wanted(plan.acs_kernel, "acs", {"0000.patch": _shipped("acs-override.patch")})] * acs
    found += [_kernel(arm, arm.build, plan) for arm in _arms(study) if arm.build]
    # Arms that share a kernel get the ACS patch if one of them needs it.
    return list({each.release: each for each in sorted(found, key=lambda e: len(e.files))}.values())


def modules(plan: Plan, study: str, *, is_open: bool) -> list[Wanted]:
    found = [_module(arm, arm.nvidia_build, plan) for arm in _arms(study) if arm.nvidia_build]
    if found and not is_open:
        raise InputError(
            f"An arm of {study} patches NVIDIA's open module, which this host does not have.",
            "Use a host of Turing or later, with the open module.",
        )
    return list({(each.release, each.identity): each for each in found}.values())
