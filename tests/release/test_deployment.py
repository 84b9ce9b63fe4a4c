"""The flake's outputs, the NixOS options, and the playbooks with their variables."""

import re

import pytest
import yaml
from nix.conftest import flake, locked, nix, nixpkgs  # noqa: F401
from release.surface import shape
from support.command import ROOT

SYSTEM = "x86_64-linux"


def names(evaluator, *outputs):
    """Each output's attribute names. Nothing below them is evaluated."""
    lists = " ".join(f"(builtins.attrNames flake.{output})" for output in outputs)
    return dict(zip(outputs, evaluator.eval(f"[ {lists} ]"), strict=True))


def test_flake_outputs_that_need_no_nixpkgs(release, hold, request):
    alone = request.getfixturevalue("nix")
    whole = ("outputs", "lib", "nixosModules", "nixosConfigurations", "templates")
    catalogue = ("lib.hosts", "lib.variants", "lib.benchmarks", "lib.vms")
    per_system = (f"{output}.{SYSTEM}" for output in ("packages", "devShells"))
    mine = f"flake.lib.withCatalogs [ {release}/inputs/catalog ]"
    values = alone.eval(
        f'{{ cmdline = flake.lib.cmdline.h100.strict; own = ({mine}).kernelParams "mine" "pt"; '
        f'host = removeAttrs ({mine}).hosts.mine [ "folder" ]; }}'
    )
    found = names(alone, *whole, *catalogue, *per_system, "formatter")
    hold(release, "flake", found | values | {"host": shape(values["host"])})


def test_flake_outputs_that_need_nixpkgs(release, hold, request):
    outputs = (f"{output}.{SYSTEM}" for output in ("apps", "checks"))
    hold(release, "flake-with-nixpkgs", names(request.getfixturevalue("flake"), *outputs))


def options(reference):
    """The rows of the option reference. An enumeration may gain values, and a need may go."""
    found = {}
    for module, table in re.findall(
        r"^## `(testbed\.\w+)`$(.*?)(?=^## |\Z)", reference, re.M | re.S
    ):
        for name, kind, default in re.findall(r"^\| `(.+?)` \| (.+?) \| (.+?) \|", table, re.M):
            kind, _, choices = kind.partition("one of ")
            found[f"{module}.{name}"] = {
                "type": kind + "one of" * bool(choices),
                **({"choices": sorted(re.findall(r"[^\", ]+", choices))} if choices else {}),
                **({} if default == "required" else {"default": default}),
            }
    return found


@pytest.mark.parametrize("source", ["docs", "modules"])
def test_nixos_options(release, hold, request, source):
    """The page is generated from the modules, and stands in for them where there is no nixpkgs."""
    if source == "docs":
        reference = (ROOT / "docs/reference/nixos-options.md").read_text()
    else:
        reference = request.getfixturevalue("flake").eval("flake.lib.optionReference")
    hold(release, "nixos-options", options(reference))


def default_of(value):
    """A template is how a default is worked out, and a table holds pins. Both may change."""
    if isinstance(value, dict) or "{{" in str(value):
        return {}
    return {"default": sorted(value) if isinstance(value, list) else value}


def test_playbooks_roles_and_variables(release, hold):
    folder = ROOT / "playbooks"
    variables, playbooks = {}, {}
    for path in sorted(folder.glob("*.yml")):
        roles = [
            role for play in yaml.safe_load(path.read_text()) for role in play.get("roles", [])
        ]
        tagged = (role for role in roles if isinstance(role, dict) and "tags" in role)
        playbooks[path.name] = {role["role"]: str(role["tags"]) for role in tagged}
        variables |= {
            name: {} for name in re.findall(r"(testbed_\w+) \| default", path.read_text())
        }
    for path in sorted(folder.glob("roles/*/defaults/*.yml")):
        defaults = yaml.safe_load(path.read_text()) or {}
        variables |= {name: default_of(value) for name, value in defaults.items()}
    roles = sorted(path.parent.name for path in folder.glob("roles/*/tasks"))
    hold(release, "ansible", {"playbooks": playbooks, "roles": roles, "variables": variables})
