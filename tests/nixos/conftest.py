import os
import shutil
from pathlib import Path

import pytest
from nixos.harness.store import Store
from support.nix import find_nix


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    chosen = os.environ.get("TESTBED_NIXPKGS")
    if not chosen:
        pytest.skip("needs nixpkgs: set TESTBED_NIXPKGS to a checkout, or to `locked` to fetch it")
    nixpkgs = None if chosen == "locked" else Path(chosen).resolve()
    assert not nixpkgs or (nixpkgs / "nixos").is_dir(), f"{chosen} is not a checkout of nixpkgs"
    programs = find_nix()
    assert programs, "needs Nix 2.24 or later; `make tools` unpacks a private one"
    for program in ("bash-static", *(("cargo", "micromamba") if nixpkgs else ())):
        assert shutil.which(program), f"needs {program} on PATH; see CONTRIBUTING.md"
    return Store.open(programs, tmp_path_factory.mktemp("nixos"), nixpkgs)
