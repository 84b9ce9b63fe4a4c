# What Nix needs of benchmarks/*/benchmark.toml. See catalog/benchmarks.py.
roots:
let
  t = import ./reader.nix;

  stack = t.partOfTable {
    description = t.text;
    lock = t.text;
    max_capability = t.number;
  } { max_capability = 99; };

  benchmark =
    t.partOfTable
      {
        description = t.text;
        runtime = t.word;
        driver = t.text;
        helper = t.text;
        stacks = t.tableOf stack;
      }
      {
        driver = null;
        helper = null;
        stacks = { };
      };

  read =
    name: folder:
    let
      file = folder + "/benchmark.toml";
    in
    benchmark (toString file) (t.readToml file) // { inherit name folder; };
in
builtins.mapAttrs read (t.folders roots "benchmarks" "benchmark.toml")
