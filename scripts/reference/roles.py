"""The variables of the Ansible roles, from their defaults and the comment above each."""

import re
from collections.abc import Iterator
from pathlib import Path

import yaml
from markup import code, table

ROLES = Path(__file__).resolve().parents[2] / "playbooks/roles"


def _rows(defaults: Path) -> Iterator[list[str]]:
    text = defaults.read_text()
    comments = {name: above for above, name in re.findall(r"((?:^#.*\n)+)(\w+):", text, re.M)}
    for name, value in yaml.safe_load(text).items():
        if name not in comments:
            raise SystemExit(f"{defaults}: put a comment above {name}.")
        shown = value not in ("", []) and "{{" not in str(value)
        yield [code(name), code(value) if shown else "", comments[name].replace("#", "")]


def blocks() -> Iterator[str]:
    yield "# Ansible variables"
    yield "Set these in the inventory or with `-e` to [provision](../guides/provisioning.md)."
    for defaults in sorted(ROLES.glob("*/defaults/main.yml")):
        yield f"## {defaults.parents[1].name}"
        yield table(["Variable", "Default", "Meaning"], _rows(defaults))
