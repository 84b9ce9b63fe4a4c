"""`testbed import`."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from iommu_testbed.catalog.roots import NAME
from iommu_testbed.cli.evidence import SavedLog, SavedSnapshot, saved
from iommu_testbed.cli.options import Json
from iommu_testbed.cli.output import print_json, say
from iommu_testbed.errors import InputError, TestbedError
from iommu_testbed.logs import LogError, Reading, Sample
from iommu_testbed.logs.reading import LimitError
from iommu_testbed.logs.tools import TOOLS, parse
from iommu_testbed.run.secrets import scrub
from iommu_testbed.system.progress import log
from iommu_testbed.system.publish import check_writable
from iommu_testbed.system.text import MIB, read_log

if TYPE_CHECKING:
    from iommu_testbed.verify.snapshot import Snapshot


def _remedy(tool: str, text: str) -> str:
    for other in TOOLS if len(text) <= MIB else ():
        try:
            if other not in (tool, "csv") and parse(other, text):
                return f"It reads as a log of {other}: run `testbed import {other}`."
        except LogError:
            continue
    if tool == "csv":
        return "Give one row of column names, and the samples right below it."
    return f"Give the whole output of a {tool} run that finished. See docs/guides/import.md."


def _marks(reading: Reading, sample: Sample) -> list[str]:
    marks = {"invalid": reading.invalid, "projected": sample.params.get("projected")}
    return ["unproven", *(mark for mark, applies in marks.items() if applies)]


def _print_table(reading: Reading) -> None:
    """The parameters that all samples share stand once, above the rest."""
    first, *others = reading.samples
    shared = {k: v for k, v in first.params.items() if all(s.params.get(k) == v for s in others)}
    for name, value in (reading.facts | shared).items():
        print(f"{name}: {value}")

    def rows() -> Iterator[tuple[str, ...]]:
        yield "metric", "at", "value", "unit", "marks"
        for sample in reading.samples:
            at = " ".join(f"{k}={v}" for k, v in sample.params.items() if k not in shared)
            marks = ", ".join(_marks(reading, sample))
            yield sample.metric, at, f"{sample.value:.10g}", sample.unit, marks

    widths = [0] * 5
    for row in rows():
        widths = list(map(max, widths, map(len, row)))
    for row in rows():
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _print_json(tool: str, reading: Reading) -> None:
    """A line for each sample, written as it is made: the whole text would outgrow the log."""
    head = {
        "ok": not reading.invalid,
        "tool": tool,
        "status": "invalid" if reading.invalid else "unproven",
        "observed": "unknown",
        "reasons": reading.invalid,
        "notes": reading.notes,
        "facts": reading.facts,
    }
    print(json.dumps(head, indent=2).removesuffix("\n}") + ',\n  "samples": [', end="")
    for index, sample in enumerate(reading.samples):
        entry = json.dumps(sample._asdict() | {"marks": _marks(reading, sample)})
        print(f"{',' if index else ''}\n    {entry}", end="")
    print("\n  ]\n}")


def _read(tool: str, file: Path, options: dict[str, Any]) -> tuple[str, Reading]:
    text = scrub(read_log(file).encode()).decode(errors="replace")
    try:
        return text, parse(tool, text, **options)
    except LimitError as error:
        remedy = "Split it between two runs, and import each part."
        raise InputError(f"{file} is too large. {error}", remedy) from None
    except LogError as error:
        raise InputError(f"{file} holds no result. {error}", _remedy(tool, text)) from None


def _show(tool: str, file: Path, options: dict[str, Any], as_json: bool) -> None:
    reading = _read(tool, file, options)[1]
    if as_json:
        _print_json(tool, reading)
    else:
        _print_table(reading)
    for note in reading.notes:
        log.info("note: %s", note)
    if reading.invalid:
        raise TestbedError(
            f"{file} is of a run that must not be used. {' '.join(reading.invalid)}",
            "Repeat the run, or give its whole log.",
        )


def _seal(
    tool: str,
    given: list[Path],
    options: dict[str, Any],
    arm: str,
    out: Path,
    evidence: "Snapshot | None",
) -> list[dict[str, Any]]:
    """Every log is read before any is sealed, so that a bad one leaves no half of an arm."""
    from iommu_testbed.bundle.store import open_bundle, seal
    from iommu_testbed.run.imported import Sealable, as_run, evidence_beside, is_evidence

    paths = [p for path in given for p in (sorted(path.glob("[!.]*")) if path.is_dir() else [path])]
    runs: dict[str, tuple[Path, Sealable]] = {}
    for path in (path for path in paths if not is_evidence(path)):
        text, reading = _read(tool, path, options)
        its = evidence or (None if str(path) == "-" else evidence_beside(path))
        manifest = (run := as_run(tool, path, text, reading, arm, its))[0]
        if manifest.id in runs:
            log.warning("%s is the same log as %s, and counts once.", path, runs[manifest.id][0])
        elif (out / manifest.id).exists() and open_bundle(out / manifest.id).manifest.labels[
            "arm"
        ] != arm:
            raise InputError(
                f"{path} is in {out} already, under another arm.",
                f"If that was a mistake, remove {out / manifest.id}.",
            )
        runs.setdefault(manifest.id, (path, run))
    if not runs:
        raise InputError(f"There is no log in {', '.join(map(str, given))}.", "Name the files.")
    check_writable(out)
    rows = []
    for path, (manifest, samples, files) in runs.values():
        if not (out / manifest.id).exists():
            seal(out, manifest, samples, files)
        status = "invalid" if manifest.reasons else "unproven"
        shown = manifest.proof.get("before", {}).get("mode")
        row = {"file": str(path), "bundle": str(out / manifest.id), "status": status}
        rows.append(row | {"reasons": manifest.reasons, "evidence_shows": shown})
    return rows


def import_log(
    tool: Annotated[str, typer.Argument(metavar="TOOL", help=f"One of {', '.join(TOOLS)}.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Its log; - is standard input.")],
    more: Annotated[list[Path] | None, typer.Argument(metavar="[FILE]...")] = None,
    arm: Annotated[
        str | None, typer.Option("--as", metavar="ARM", help="Seal each log as a run of this arm.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where; by default results.")
    ] = None,
    snapshot: SavedSnapshot = None,
    dmesg: SavedLog = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="For csv: a column of numbers that is no metric."),
    ] = None,
    warmup_steps: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="TorchTitan's steps to leave out; by default 1."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Read another tool's log. Nothing proves its IOMMU mode, so its samples say `unproven`."""
    tool = tool.lower().replace("_", "-")
    if tool not in TOOLS:
        raise InputError(f"There is no parser for {tool}.", f"Choose from {', '.join(TOOLS)}.")
    if warmup_steps is not None and tool != "torchtitan":
        raise InputError("--warmup-steps applies only to torchtitan.", "Leave it out.")
    if by and tool != "csv":
        raise InputError("--by applies only to csv.", "Leave it out.")
    options = {k: v for k, v in (("warmup_steps", warmup_steps), ("by", by)) if v is not None}
    if arm is None:
        if more or out or snapshot or dmesg:
            raise InputError("Logs are sealed as runs of an arm.", "Name it, such as --as strict.")
        _show(tool, file, options, as_json)
        return
    if len(arm := arm.strip().lower()) > 64 or not re.fullmatch(NAME, arm):
        raise InputError(
            f"{arm!r} cannot name an arm.", "Use letters and digits, joined by - _ or ."
        )
    out, evidence = out or Path("results"), saved("local", snapshot, dmesg, None)
    rows = _seal(tool, [file, *(more or [])], options, arm, out, evidence)
    invalid = [f"{row['file']}: {' '.join(row['reasons'])}" for row in rows if row["reasons"]]
    if as_json:
        print_json({"ok": not invalid, "tool": tool, "arm": arm, "runs": rows})
    for row in () if as_json else rows:
        shown = f"; its evidence shows {row['evidence_shows']}" if row["evidence_shows"] else ""
        say(f"{row['file']}: {row['status']}, sealed in {row['bundle']}{shown}")
    if invalid:
        raise TestbedError(
            "\n".join(invalid), "Such a run is kept, and left out of every statistic."
        )
    log.info("To compare the arms, run: testbed report %s", out)
