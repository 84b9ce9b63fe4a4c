"""What `run` and `study` make of `-- COMMAND`, and of the options that go with one."""

from pathlib import Path

import typer

from iommu_testbed.catalog.reader import validate
from iommu_testbed.catalog.studies import Command
from iommu_testbed.cli.repeats import ARGUMENTS
from iommu_testbed.errors import InputError


def split(
    context: typer.Context, words: list[str], **options: list[str] | str | None
) -> tuple[list[str], Command | None]:
    """The positional `words` before `--`, and the command after it."""
    typed = context.meta.get(ARGUMENTS, [])
    argv = typed[typed.index("--") + 1 :] if "--" in typed else []
    given = {key: value for key, value in options.items() if value}
    if argv and words[-len(argv) :] == argv:
        command = validate(Command, {"argv": argv, **given}, Path("The command"))
        return words[: -len(argv)], command
    if given:
        raise InputError(
            f"--{next(iter(given)).removesuffix('s')} belongs to a command of your own.",
            "End the line with `-- COMMAND`, or leave the option out.",
        )
    return words, None
