# docs/reference/nixos-options.md, from the modules:  nix eval --raw .#lib.optionReference
{ lib }:
let
  inherit
    (lib.evalModules {
      modules = [
        (import ../modules).default
        # Only the declarations are read, so neither NixOS nor a package set is needed.
        { _module.check = false; }
      ];
    })
    options
    ;

  cell = text: lib.replaceStrings [ "\n" "|" ] [ " " "\\|" ] (lib.trim text);
  value =
    { _type, text }:
    if _type == "literalMD" then text else "`${toString (map lib.trim (lib.splitString "\n" text))}`";

  default =
    option:
    if option.readOnly then
      "read-only"
    else if option ? default then
      value option.default
    else
      "required";

  row =
    option:
    let
      example = lib.optionalString (
        option ? example && option.type != "boolean"
      ) " Example: ${value option.example}.";
    in
    "| ${
      lib.concatMapStringsSep " | " cell [
        "`${lib.concatStringsSep "." (lib.drop 2 option.loc)}`"
        option.type
        (default option)
        (lib.trim option.description + example)
      ]
    } |";

  section = name: declared: ''

    ## `testbed.${name}`

    From `nixosModules.${name}`.

    | Option | Type | Default | Description |
    |---|---|---|---|
    ${lib.concatMapStringsSep "\n" row (
      lib.filter (option: option.visible && !option.internal) (lib.optionAttrSetToDocList declared)
    )}
  '';
in
''
  # NixOS options

  Generated from the modules by `nix eval --raw .#lib.optionReference > docs/reference/nixos-options.md`.
  [The guide to Nix](../guides/nix.md) shows how to use them.
''
+ lib.concatStrings (lib.mapAttrsToList section options.testbed)
