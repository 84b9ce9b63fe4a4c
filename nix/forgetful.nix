# The derivation `make { }`, holding on to nothing that was evaluated on the way to its name and paths.
#
# `nix flake check` keeps every output alive, and a NixOS system with its specialisations takes
# gigabytes. So what it asks for comes from calls of their own, which are garbage once that is known.
# Only strings are kept: a smaller value can leave a stale pointer, which the collector would follow.
make:
let
  evaluated = value: builtins.deepSeq value value;
  outlineOf =
    derivation:
    builtins.toJSON {
      inherit (derivation) name;
      attributes = builtins.attrNames derivation;
    };
  outline = builtins.fromJSON (outlineOf (make { }));
  paths = evaluated { inherit (make { }) drvPath outPath; };
  whole = make { };
in
builtins.listToAttrs (
  map (name: {
    inherit name;
    value = whole.${name};
  }) outline.attributes
)
// {
  type = "derivation";
  inherit (outline) name;
  inherit (paths) drvPath outPath;
}
