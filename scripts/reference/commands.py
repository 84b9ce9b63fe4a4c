"""The command reference, from the command line itself."""

from collections.abc import Iterator
from typing import Any

import typer
from markup import code, table

from iommu_testbed.cli import build_app

INTRODUCTION = """Results go to standard output, and progress to standard error.
`testbed --install-completion` teaches your shell the commands and their options."""
STATUSES = [
    ("0", "The work is done."),
    ("1", "The work failed, or a bundle is damaged."),
    ("2", "The usage or the input is bad."),
    ("3", "The mode is not the one asked for, or cannot be proven."),
    ("4", "Something needed is missing: a GPU, a program or a privilege."),
]


def _row(param: Any) -> list[str]:
    if param.param_type_name == "argument":
        name = param.metavar or param.name.upper()
    else:
        name = " / ".join([*param.opts, *param.secondary_opts])
        name += "" if param.is_flag else f" {param.metavar or param.name.upper()}"
    default = "" if param.default in (None, False, "") else code(str(param.default))
    return [code(name), default, param.help or ""]


def _command(name: str, command: Any) -> Iterator[str]:
    yield f"## {name}"
    yield " ".join((command.help or "").split())
    if shown := [param for param in command.params if not getattr(param, "hidden", False)]:
        yield table(["Argument or option", "Default", "Meaning"], map(_row, shown))
    for word, inner in getattr(command, "commands", {}).items():
        if not inner.hidden:
            yield from _command(f"{name} {word}", inner)


def blocks() -> Iterator[str]:
    yield from ("# Commands", INTRODUCTION, table(["Exit status", "Meaning"], STATUSES))
    yield from _command("testbed", typer.main.get_command(build_app()))
