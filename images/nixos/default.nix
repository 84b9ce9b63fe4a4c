# HOST-disk, HOST-netboot and HOST-qcow2 for each NixOS host. Each image evaluates its host afresh,
# because `nix flake check` runs out of memory where they share one.
evaluateHosts:
let
  imageOf =
    host: kind:
    let
      # The host's package set, evaluated once for the whole image. A specialisation forces the same.
      samePackages._module.args.pkgs = host.pkgs.lib.mkOverride 60 host.pkgs;
      modules = [
        ./${kind}.nix
        samePackages
      ];
      inherit ((host.extendModules { inherit modules; }).config.system) build;
    in
    # The step that packs the store, for `nix build --rebuild`.
    build.testbedImage // { fileSystem = build.squashfsStore or build.testbedDisk; };

  image = host: kind: {
    name = "${host}-${kind}";
    value = import ../../nix/forgetful.nix (_: imageOf (evaluateHosts { }).${host} kind);
  };
in
builtins.listToAttrs (
  builtins.concatMap (
    host:
    map (image host) [
      "disk"
      "netboot"
      "qcow2"
    ]
  ) (builtins.attrNames (evaluateHosts { }))
)
