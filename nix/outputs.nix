# The flake's outputs for the built-in catalogue and the user's own `catalogs`.
{
  self,
  nixpkgs,
  catalogs,
}:
let
  inherit (nixpkgs) lib;
  # The wheels and the driver pins are for this system alone.
  system = "x86_64-linux";

  catalog = import ./catalog catalogs;
  pkgs = import ./pkgs.nix nixpkgs;
  scope = import ./scope.nix pkgs;

  benchmarks = import ./benchmarks { inherit pkgs catalog; };
  testbed = scope.callPackage ./testbed.nix {
    inherit nixpkgs catalogs;
    flake = self;
    packageNames = lib.attrNames benchmarks;
  };

  evaluateHosts =
    _:
    import ./hosts.nix {
      inherit
        lib
        catalog
        catalogs
        testbed
        ;
    };
  hosts = evaluateHosts { };

  # `nix flake check` would hold every host's specialisations in memory while it evaluates the images.
  forgetting =
    name:
    lib.updateManyAttrsByPath [
      {
        path = lib.splitString "." "config.system.build.toplevel";
        update = _: import ./forgetful.nix (_: (evaluateHosts { }).${name}.config.system.build.toplevel);
      }
    ];
in
{
  nixosConfigurations = builtins.mapAttrs forgetting hosts;

  # Their names come from builtins alone: `nix eval .#lib.X` looks here first, and must not fetch nixpkgs.
  packages.${system} =
    benchmarks
    // import ../images/nixos evaluateHosts
    // import ./vms.nix {
      inherit lib catalog testbed;
      inherit (pkgs) writeShellScriptBin;
    }
    // {
      inherit testbed;
      default = testbed;
      nccl-tests = scope.callPackage ./nccl-tests.nix { };
    };

  apps.${system} = import ./apps.nix {
    inherit lib catalog testbed;
    inherit (scope) script;
    compiler = pkgs.stdenv.cc;
  };

  checks.${system} = import ./checks {
    inherit
      self
      pkgs
      catalog
      benchmarks
      testbed
      ;
  };

  devShells.${system}.default = pkgs.callPackage ./shell.nix { inherit testbed; };
  formatter.${system} = pkgs.nixfmt-tree;
}
