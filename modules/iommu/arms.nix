# A specialisation for each arm of a study that declares a kernel, a driver or parameters.
{
  config,
  lib,
  pkgs,
  ...
}:
let
  cfg = config.testbed.iommu;
  common = import ../common.nix { inherit config lib; };

  declared = lib.zipAttrsWith (_: lib.unique) (map (import ../../nix/catalog/arms.nix) cfg.studies);
  arms = lib.mapAttrs (_: lib.head) declared;

  packagesFor =
    release:
    let
      series = lib.versions.majorMinor release;
    in
    pkgs."linuxPackages_${lib.replaceStrings [ "." ] [ "_" ] series}"
      or (throw "An arm names Linux ${release}, and nixpkgs has no ${series}. Name an LTS series.");

  setting =
    line:
    let
      parts = builtins.match ''CONFIG_([A-Za-z0-9_]+)="?([^"]*)"?'' line;
      value = lib.last parts;
      tristate = with lib.kernel; {
        y = yes;
        n = no;
        m = module;
      };
    in
    lib.nameValuePair (lib.head parts) (lib.mkForce (tristate.${value} or (lib.kernel.freeform value)));

  patchesOf =
    build:
    lib.imap1 (number: patch: {
      name = "arm-${toString number}";
      inherit patch;
    }) build.patches
    ++ [
      {
        name = "arm-${build.identity}";
        patch = null;
        structuredExtraConfig = lib.listToAttrs (
          map setting (
            [ "CONFIG_BUILD_SALT=testbed-build-${build.identity}" ] ++ lib.reverseList build.config
          )
        );
      }
    ];

  specialised = name: arm: {
    configuration = {
      testbed.iommu.variant = lib.mkForce arm.variant;
      testbed.iommu.arm = arm // {
        inherit name;
      };
      _module.args.pkgs = lib.mkForce pkgs;
      boot.kernelPackages = lib.mkIf (arm.kernel ? release) (
        lib.mkForce (packagesFor arm.kernel.release)
      );
      boot.kernelPatches = lib.optionals (arm.kernel ? identity) (patchesOf arm.kernel);
    };
  };

  checks = name: arm: [
    {
      assertion = lib.length declared.${name} == 1;
      message = "testbed.iommu.studies: two studies mean different things by the arm ${name}. Rename one.";
    }
    {
      assertion = arm.driver == null && arm.nvidia == null || config.testbed.nvidia.enable or false;
      message = "testbed.iommu.studies: the arm ${name} is about NVIDIA's driver, and needs testbed.nvidia.enable.";
    }
  ];
in
{
  config = lib.mkIf cfg.enable {
    assertions = common.assertions (lib.concatLists (lib.mapAttrsToList checks arms));
    specialisation = lib.mapAttrs specialised arms;
  };
}
