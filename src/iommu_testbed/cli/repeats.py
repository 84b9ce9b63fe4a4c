"""An option that takes one file keeps only the last. This says so, for every command."""

from typing import Any

import typer
from typer.core import TyperGroup

from iommu_testbed.errors import InputError
from iommu_testbed.system.progress import log

ARGUMENTS = "testbed.arguments"
"""Where the context keeps them as they were typed: the parser drops a `--`."""


def _check(command: Any, args: list[str]) -> None:
    context = typer.Context(command, resilient_parsing=True)
    values, rest, given = command.make_parser(context).parse_args(list(args))
    for option in dict.fromkeys(given):
        if given.count(option) < 2 or option.multiple or option.metavar not in ("FILE", "DIR"):
            continue
        said = f"{option.opts[0]} was given {given.count(option)} times"
        if option.name != "out":
            remedy = "Give it once, and run the command again for each of the others."
            raise InputError(f"{said}, and takes one.", remedy)
        log.warning("%s. The last, %s, is used.", said, values[option.name])
    if rest and isinstance(command, TyperGroup) and (inner := command.commands.get(rest[0])):
        _check(inner, rest[1:])


class Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _check(self, args)
        ctx.meta[ARGUMENTS] = list(args)
        return super().parse_args(ctx, args)
