# The derivation `make { }`, holding on to nothing that was evaluated on the way to its name and paths.
#
# `nix flake check` keeps every output alive, and a NixOS system with its specialisations takes
# gigabytes. So what it asks for comes from calls of their own, which are garbage once that is known.
make:
let
  evaluated = value: builtins.deepSeq value value;
  outlineOf = derivation: builtins.mapAttrs (_: _: null) derivation // { inherit (derivation) name; };
  outline = evaluated (outlineOf (make { }));
  paths = evaluated { inherit (make { }) drvPath outPath; };
  whole = make { };
in
builtins.mapAttrs (attribute: _: whole.${attribute}) outline
// {
  type = "derivation";
  inherit (outline) name;
  inherit (paths) drvPath outPath;
}
