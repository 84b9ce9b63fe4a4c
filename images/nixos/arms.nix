# What an image needs to boot each arm: the system itself first, then its specialisations.
{ config, lib }:
let
  arm = specialisation: system: {
    inherit specialisation;
    name = system.testbed.iommu.arm.name or system.testbed.iommu.variant;
    kernel = "${system.system.build.kernel}/${system.system.boot.loader.kernelFile}";
    initrd = "${system.system.build.initialRamdisk}/${system.system.boot.loader.initrdFile}";
    cmdline = toString ([ "init=${system.system.build.toplevel}/init" ] ++ system.boot.kernelParams);
  };
in
[ (arm null config) ]
++ lib.mapAttrsToList (name: each: arm name each.configuration) config.specialisation
