"""Any table of samples, separated by commas, semicolons or tabs.

With the columns `metric` and `value`, a row is a sample. Otherwise every column of numbers is a
metric, with its unit in brackets after its name. All other columns say where a sample was taken.
"""

import csv
import io
import math
import re
from collections.abc import Sequence

from .reading import SAMPLE_LIMIT, LimitError, LogError, Reading, Sample, labels
from .text import check_values, pasted, plain

_HEADING = re.compile(r"(.*?) *(?:[(\[]([^()\[\]]*)[)\]])?", re.S)
_NO_VALUE = ("", "na", "n/a", "nan", "null", "none", "-")


def _name(text: str) -> str:
    return re.sub(r"\W+", "_", text.lower()).strip("_")[:64]


def _number(cell: str, delimiter: str) -> float | None:
    """Spreadsheets that separate with something else may have the comma for a decimal point."""
    try:
        value = float(cell if delimiter == "," else cell.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _rows(text: str) -> tuple[list[list[str]], str]:
    text = re.sub(r"\A(?:[ \t]*(?:#.*|sep=.)?\n)+", "", pasted(plain(text)))
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    check_values(text.count(delimiter) + text.count("\n"))
    try:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
        return [[cell.strip() for cell in row] for row in reader if "".join(row).strip()], delimiter
    except csv.Error:
        raise LogError("It has a cell that is too long, or whose quotes do not match.") from None


def parse(text: str, by: Sequence[str] = ()) -> Reading:
    """`by` names columns of numbers that are no metrics, such as a size."""
    rows, delimiter = _rows(text)
    if len(rows) < 2 or all(_number(cell, delimiter) is not None for cell in rows[0]):
        raise LogError("Found no row of column names with samples below it.")
    headings = [_HEADING.fullmatch(cell[:200]) for cell in rows.pop(0)]
    names = [_name(found[1]) if found else "" for found in headings]
    units = {name: found[2] or "" for name, found in zip(names, headings, strict=True) if found}
    if len(set(filter(None, names))) < len(list(filter(None, names))):
        raise LogError("Two of its columns have the same name.")
    if lacking := [name for name in by if _name(name) not in names]:
        raise LogError(f"It has no column {lacking[0]}.")
    reading, long = Reading(), {"metric", "value"} <= set(names)
    records = [dict(zip(names, row, strict=True)) for row in rows if len(row) == len(names)]
    if len(records) < len(rows):
        reading.spoil("A row is cut short, or has more cells than there are columns.")

    def holds_numbers(name: str) -> bool:
        cells = [record[name] for record in records if record[name].lower() not in _NO_VALUE]
        return 2 * sum(_number(cell, delimiter) is not None for cell in cells) > len(cells)

    free = [name for name in names if name and name not in map(_name, by)]
    measured = ["value"] if long else list(filter(holds_numbers, free))
    if len(records) * len(measured) > SAMPLE_LIMIT:
        raise LimitError(f"It has more than the limit of {SAMPLE_LIMIT:,} samples.")
    apart = {"", *measured, *(("metric", "unit") if long else ())}
    for record in records:
        params = labels({name: cell for name, cell in record.items() if name not in apart})
        for column in measured:
            metric = _name(record["metric"]) if long else column
            unit = record.get("unit", units[column]) if long else units[column]
            if (value := _number(record[column], delimiter)) is not None and metric:
                unit = "".join(filter(str.isprintable, unit[:40]))
                reading.samples.append(Sample(metric, value, unit, params))
            elif record[column].lower() in _NO_VALUE:
                reading.note("Empty cells are left out.")
            else:
                reading.spoil(f"A value of {metric or 'a nameless metric'} is not a number.")
    return reading.or_error("column of numbers")
