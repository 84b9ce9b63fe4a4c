"""A study's arms, as Nix reads them and as NixOS specialises for them."""

import pytest
from support.catalogue import write

from iommu_testbed.catalog.study_file import read_study

STUDY = """
experiments.a.benchmark = "nvme"
[[arms]]
name = "env"
variant = "off"
env.A = 1
[[arms]]
name = "Patched"
variant = "strict"
kernel = { patches = ["my.patch"], config = ["CONFIG_HZ_1000=y"] }
[[arms]]
name = "old"
variant = "strict"
kernel = "6.6"
params.intel = ["intel_iommu=sp_off"]
[[arms]]
name = "module"
variant = "pt"
nvidia_patches = ["my.patch"]
modules.nvme.use_cmb_sqes = false
[[arms]]
name = "driver"
variant = "pt"
driver = "590.1"
"""
# Only evaluated, so the hashes need not be any file's.
SYSTEM = """(flake.nixosConfigurations.h100.extendModules {{ modules = [ {{
  testbed.iommu.studies = [ {} ];
  testbed.nvidia.releases."590.1" = let zeros = "{}"; in
    {{ sha256_64bit = zeros; openSha256 = zeros; persistencedSha256 = zeros; }};
}} ]; }}).config"""


@pytest.fixture
def study(tmp_path):
    write(tmp_path, "my.patch", "\ufeff--- a/x\r\n+++ b/x\r\n@@ -1 +1 @@\r\n-a\r\n+b\r\n".encode())
    return write(tmp_path, "study.toml", STUDY)


def test_nix_and_python_agree_on_names_words_and_identities(nix, study):
    found = nix.eval(f'import (flake + "/nix/catalog/arms.nix") {study}')
    arms = {arm.requested: arm for arm in read_study(study).arms if arm.changes_the_boot}
    assert found.keys() == arms.keys() and len(arms) == 4
    for name, arm in arms.items():
        assert {key: words for key, words in found[name]["params"].items() if words} == arm.words()
    assert found["strict.patched"]["kernel"]["identity"] == arms["strict.patched"].build.identity


@pytest.mark.slow
def test_each_kind_of_arm_is_a_specialisation(flake, study):
    found = flake.eval(
        f"""builtins.mapAttrs (_: each: with each.configuration; {{
          system = system.build.toplevel.drvPath;
          kernel = boot.kernelPackages.kernel.drvPath;
          release = boot.kernelPackages.kernel.version;
          config = with boot.kernelPackages.kernel.configfile;
            moduleStructuredConfig.intermediateNixConfig;
          module = hardware.nvidia.package.open.postPatch or "";
          driver = hardware.nvidia.package.version;
          params = boot.kernelParams;
        }}) (removeAttrs {SYSTEM.format(study, "sha256:" + 64 * "0")}.specialisation
          [ "off" "pt" "strict" "ats" "noats" ])"""
    )
    arms = {arm.requested: arm for arm in read_study(study).arms}
    patched, old, module, driver = map(
        found.get, ("strict.patched", "strict.old", "pt.module", "pt.driver")
    )
    assert f"BUILD_SALT testbed-build-{arms['strict.patched'].build.identity}" in patched["config"]
    assert (
        "HZ_1000 y" in patched["config"]
        and patched["kernel"] != module["kernel"] == driver["kernel"]
    )
    assert old["release"].startswith("6.6.") and "intel_iommu=sp_off" not in old["params"]
    assert arms["pt.module"].nvidia_build.identity in module["module"]
    assert {"nvme.use_cmb_sqes=0", "testbed.variant=pt.module"} <= set(module["params"])
    assert driver["driver"] == "590.1" != module["driver"]
