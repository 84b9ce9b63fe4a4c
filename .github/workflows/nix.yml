# Builds for real, on the locked nixpkgs, what the tests can only evaluate without a binary cache.
name: nix

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: nix-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  # One job for each output: together they need more time and disk than a runner has.
  outputs:
    runs-on: ubuntu-24.04
    outputs:
      checks: ${{ steps.list.outputs.checks }}
      hosts: ${{ steps.list.outputs.hosts }}
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/nix
      - id: list
        run: |
          echo "checks=$(nix eval --json .#checks.x86_64-linux --apply builtins.attrNames)" >>"$GITHUB_OUTPUT"
          echo "hosts=$(nix eval --json .#nixosConfigurations --apply builtins.attrNames)" >>"$GITHUB_OUTPUT"

  evaluate:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/nix
      # `nix flake check` would hold all images in one process, which a runner's memory is too small for.
      - run: |
          names=$(nix eval --raw .#packages.x86_64-linux --apply 'all: toString (builtins.attrNames all)')
          for name in $names; do nix eval ".#packages.x86_64-linux.$name.drvPath"; done
          nix eval --json .#apps.x86_64-linux >/dev/null

  check:
    needs: outputs
    runs-on: ubuntu-24.04
    # vm-acs-override compiles a kernel.
    timeout-minutes: 300
    strategy:
      fail-fast: false
      matrix:
        check: ${{ fromJSON(needs.outputs.outputs.checks) }}
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/nix
      - run: nix build --print-build-logs ".#checks.x86_64-linux.${{ matrix.check }}"

  app:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/nix
      - run: nix run . -- demo
      - run: nix build --rebuild .#testbed .#testbed.environment .#testbed.wheel .#testbed.dependencies

  tests:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/nix
      - run: make .venv/.installed-dev && scripts/install-system.sh demo test
      - run: |
          .venv/bin/pytest tests/nix -m "not full"
          .venv/bin/pytest tests/nix/test_derivations.py::test_flake_check -m full
        env:
          TESTBED_NIXPKGS: locked

  nixos:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/nix
      # The tests' own stores, and the build of their Debian guest, need user namespaces.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # With CI set, `make tools` would insist on the linters, which the check `lint` runs.
      - run: env -u CI make test-nixos
        env:
          TESTBED_NIXPKGS: locked

  system:
    needs: outputs
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        host: ${{ fromJSON(needs.outputs.outputs.hosts) }}
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/nix
      - run: nix build ".#nixosConfigurations.${{ matrix.host }}.config.system.build.toplevel"

  image:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    needs: outputs
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        host: ${{ fromJSON(needs.outputs.outputs.hosts) }}
        kind: [disk, netboot, qcow2]
    env:
      IMAGE: .#${{ matrix.host }}-${{ matrix.kind }}
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/nix
      - run: nix build --print-build-logs "$IMAGE" "$IMAGE.fileSystem"
      # --rebuild repeats only the derivations that it is given, so the file system is named too.
      - run: nix build --rebuild "$IMAGE" "$IMAGE.fileSystem"
