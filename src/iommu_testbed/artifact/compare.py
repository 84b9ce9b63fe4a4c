"""Whether a file of a report says what today's says, where their bytes cannot be the same."""

import csv
import html
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from iommu_testbed.report.analysis import Analysis
from iommu_testbed.report.latex_text import latex_text

Row = list[str]
Part = str | Row
"""A line of prose, or a table's row. A table is a run of rows, the first of them its header."""

_NUMBER = r"[-+]?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_VERDICTS = "slower|faster|higher|lower|equivalent|inconclusive|mixed|no verdict|landed|blocked"
_VERDICTS += "|(?:not )?reproduced|not measured"
# What reports have gained since the first release. One that lacks it is compared without it.
_ADDED = (
    r"(?s)<!-- summary -->.*?<!-- /summary -->\n",
    r" The differences run from \S+ to \S*\d\.",
)


def without_figures(page: str) -> str:
    return re.sub(r'(?<=;base64,)[A-Za-z0-9+/=]*(?=")', "", page)


def _csv(text: str) -> Iterable[Part]:
    return csv.reader(io.StringIO(text, newline=""))


def _json(text: str) -> Iterator[Part]:
    data = json.loads(text)
    yield from (data["title"], *(notice["message"] for notice in data["notices"]))
    yield from (data.get("answer", ""), *map(json.dumps, data.get("causes", ())))
    for name in ("effects", "levels", "claims", "runs"):
        rows = data[name]
        yield from (name, *map(list, rows[:1]))
        yield from ([json.dumps(row[key]) for key in rows[0]] for row in rows)


def _markdown(text: str) -> Iterator[Part]:
    for line in text.splitlines():
        if not re.fullmatch(r"[|:-]+", line):
            yield line[2:-2].split(" | ") if re.fullmatch(r"\| .* \|", line) else line


def _latex(text: str) -> Iterator[Part]:
    # The first release left characters in that pdflatex cannot set.
    for line in re.sub(r"[^\0-\x7f]+", lambda found: latex_text(found[0]), text).splitlines():
        if line.endswith(r" \\"):
            yield line[4:-3].split(" & ")
        elif line.strip() != r"\midrule":
            yield line.replace("$-$", "-")


def _html(text: str) -> Iterator[Part]:
    def plain(markup: str) -> str:
        return html.unescape(re.sub(r"<[^<>]*>", "", markup)).strip()

    text = without_figures(re.sub(r"(?s)<style>.*?</style>", "", text, count=1))
    text = re.sub(r"\n(?=<th |</tr>|<tbody>)|(?<=<tbody>)\n|\n(?= <span|</td>)", "", text)
    for line in text.replace("</tr>", "</tr>\n").splitlines():
        *cells, rest = map(plain, re.split(r"</t[dh]>", line))
        yield from filter(None, [cells, rest, "." * ("</table>" in line)])


_READERS: dict[str, Callable[[str], Iterable[Part]]] = {
    ".csv": _csv,
    ".json": _json,
    ".md": _markdown,
    ".tex": _latex,
    ".html": _html,
}


def _same_table(theirs: Sequence[Row], ours: Sequence[Row]) -> bool:
    """Cell for cell. Today's may have further columns."""
    left = iter(enumerate(ours[0]))
    columns = [next((at for at, name in left if name == wanted), -1) for wanted in theirs[0]]
    if not columns or -1 in columns or len(theirs) != len(ours):
        return False
    return all(
        their == [our[at] for at in columns]
        # Which kernel parameters count as a run's conditions has changed since the first release.
        or (ours[0] == ["Fact", "Value"] and their[0] == our[0] and our[0].endswith("cmdline"))
        for their, our in zip(theirs, ours, strict=True)
    )


def _facts(analysis: Analysis) -> re.Pattern[str]:
    """What no rewording changes: numbers, verdicts, and the names of what they are about."""
    names = {
        name
        for experiment in analysis.experiments
        for name in (
            experiment.name,
            *experiment.arms,
            *(metric.description for metric in experiment.metrics.values()),
        )
        if name
    }
    words = "|".join([*map(re.escape, sorted(names, key=len, reverse=True)), _VERDICTS])
    return re.compile(rf"(?<!\w)(?:{words})(?!\w)|{_NUMBER}")


def same_content(theirs: Path, ours: Path, analysis: Analysis) -> bool:
    """Each table must be the same, and each line of prose must state what one of ours does."""
    facts = _facts(analysis)

    absent = [p for p in _ADDED if not re.search(p, theirs.read_bytes().decode(errors="replace"))]

    def read(path: Path) -> tuple[list[list[Row]], list[list[str]]]:
        text = path.read_bytes().decode()
        for pattern in absent:
            text = re.sub(pattern, "", text)
        parts = list(_READERS[path.suffix](text))
        runs = groupby(parts, key=lambda part: isinstance(part, list))
        tables = [list(map(list, rows)) for is_table, rows in runs if is_table]
        lines = (facts.findall(part.replace("\\", "")) for part in parts if isinstance(part, str))
        return tables, list(filter(None, lines))

    our_tables, our_lines = read(ours)
    try:
        tables, lines = read(theirs)
        same = all(_same_table(*pair) for pair in zip(tables, our_tables, strict=True))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, csv.Error):
        return False
    left = iter(our_lines)
    return same and all(line in left for line in lines)
