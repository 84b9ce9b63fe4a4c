"""Every output evaluates to a derivation, with no warning. Batches bound the memory used."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from iommu_testbed.catalog.hosts import hosts
from iommu_testbed.catalog.variants import variants

pytestmark = pytest.mark.full
HOSTS = [*hosts(), "qemu"]
IMAGES = ["disk", "netboot", "qcow2"]


def recipes(derivations, ending):
    return [Path(path).read_text() for path in derivations if path.endswith(ending)]


@pytest.mark.parametrize("name", HOSTS)
def test_a_system_and_its_specialisations(flake, name):
    found = flake.eval(
        f"""let inherit (flake.nixosConfigurations."{name}") config; in
        map (system: system.system.build.toplevel.drvPath)
          ([ config ] ++ builtins.catAttrs "configuration"
            (builtins.attrValues config.specialisation))"""
    )
    assert len(set(found)) == 6
    assert all(f"-nixos-system-{name}-" in path for path in found)


@pytest.mark.parametrize("kind", IMAGES)
@pytest.mark.parametrize("name", HOSTS)
def test_an_image(flake, name, kind):
    image = flake.eval(f'flake.packages.x86_64-linux."{name}-{kind}".drvPath')
    inputs = flake.start("nix-store", "--query", "--requisites", image).stdout.splitlines()
    assert len([path for path in inputs if f"-nixos-system-{name}-" in path]) == 6
    assert any(path.endswith("-testbed-boot.drv") for path in inputs)

    if kind == "netboot":
        drivers = "".join(recipes(inputs, "-graphics-drivers.drv"))
        assert bool(re.search("-nvidia-(x11|dc)-", drivers)) == (name != "qemu")
        assert not re.search(r"-mesa-\d", drivers)
    else:
        # Ubuntu 24.04 gives a builder no user namespace.
        (disk,) = [text for text in recipes(inputs, f"-{name}.drv") if "systemd-repart" in text]
        assert "fakeroot systemd-repart" in disk
        assert "unshare" not in disk


def test_packages_apps_and_tools(flake):
    images = " ".join(f'"{name}-{kind}"' for name in HOSTS for kind in IMAGES)
    found = flake.eval(
        f"""let of = kind: flake.${{kind}}.x86_64-linux; in
        builtins.mapAttrs (_: package: package.drvPath)
          (removeAttrs (of "packages") [ {images} ]
            // {{ formatter = of "formatter"; shell = (of "devShells").default; }})
        // builtins.mapAttrs (_: app:
          toString (builtins.attrNames (builtins.getContext app.program))) (of "apps")"""
    )
    assert {"testbed", "flexgen-cu126", "strict-flexgen", "shell"} <= found.keys()
    assert all(path.endswith(".drv") for path in found.values())

    # An app holds no stack: it has one built when it knows the GPU.
    inputs = flake.start("nix-store", "--query", "--requisites", found["strict-flexgen"]).stdout
    assert found["testbed"] in inputs
    assert "torch" not in inputs


def test_checks(flake):
    found = flake.eval("builtins.mapAttrs (_: check: check.drvPath) flake.checks.x86_64-linux")
    assert len({found[f"vm-{name}"] for name in variants()}) == len(variants())


def test_flake_check(flake):
    """With one host. All of them take Nix more memory than a machine of 16 GB has."""
    small = replace(flake, flake=shutil.copytree(flake.flake, flake.flake.with_name("one-host")))
    for name in hosts().keys() - {"h100"}:
        shutil.rmtree(small.flake / "hosts" / name)
    checked = small.with_env(GC_MAXIMUM_HEAP_SIZE="11G").ok("flake check", "--no-build").stderr
    assert all(f"packages.x86_64-linux.h100-{kind}" in checked for kind in IMAGES)


def test_the_fabrics_packages(flake):
    def inputs(name):
        derivation = flake.eval(f"flake.packages.x86_64-linux.{name}.drvPath")
        return flake.start("nix-store", "--query", "--requisites", derivation).stdout

    assert "-rdma-core-" in inputs("nccl-cu130")
    assert "-cuda12.9-nccl-tests-" in inputs("nccl-tests")
    found = inputs("perftest")
    assert "-perftest-25.01.0+0.80.tar.gz.drv" in found and "-cuda_cudart-" in found
