"""Any table of samples, separated by commas, semicolons or tabs.

With the columns `metric` and `value`, a row is a sample. Otherwise every column of numbers is a
metric, with its unit in brackets after its name. All other columns say where a sample was taken.
"""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Sequence

from .reading import SAMPLE_LIMIT, LimitError, LogError, Reading, Sample, labels
from .text import check_values, pasted, plain

_HEADING = re.compile(r"(.*?) *(?:[(\[]([^()\[\]]*)[)\]])?", re.S)
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other}'\s])\d{{3}}(?:\1\d{{3}})*(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
_WITH_A_UNIT = re.compile(r"[-+]?\d[\d.,]* ?[^\W\d][\w/]{0,9}")
_NO_VALUE = ("", "na", "n/a", "nan", "null", "none", "-")


def _name(text: str) -> str:
    return re.sub(r"\W+", "_", text.lower()).strip("_")[:64]


def _decimal_mark(rows: list[list[str]], delimiter: str) -> str:
    """Spreadsheets that separate with something else may have the comma for a decimal point."""
    cells = [cell for row in rows for cell in row if "," in cell] if delimiter != "," else []
    grouping = any(re.fullmatch(r"[-+]?[\d,]+(,\d{3}\.\d*|,\d{3},\d{3})", cell) for cell in cells)
    decimal = any(re.fullmatch(r"[-+]?[\d.\s]+,\d+([eE].\d+)?", cell) for cell in cells)
    return "," if decimal and not grouping else "."


def _number(cell: str, mark: str) -> float | None:
    if grouped := _GROUPED[mark].fullmatch(cell):
        cell = cell.replace(grouped[1], "")
    try:
        value = float(cell.replace(mark, "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _label(cell: str, mark: str) -> str | int:
    """A whole number is the same label however it is written."""
    value = _number(cell, mark) if re.search(r"[.,\s]", cell) else None
    return int(value) if value is not None and value.is_integer() else cell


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
    mark = _decimal_mark(rows, delimiter)
    if len(rows) < 2 or all(_number(cell, mark) is not None for cell in rows[0]):
        raise LogError("Found no row of column names with samples below it.")
    headings = [
        _HEADING.fullmatch(unicodedata.normalize("NFKC", cell[:200])) for cell in rows.pop(0)
    ]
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
        return 2 * sum(_number(cell, mark) is not None for cell in cells) > len(cells)

    free = [name for name in names if name and name not in map(_name, by)]
    measured = ["value"] if long else list(filter(holds_numbers, free))
    if len(records) * len(measured) > SAMPLE_LIMIT:
        raise LimitError(f"It has more than the limit of {SAMPLE_LIMIT:,} samples.")
    apart = {"", *measured, *(("metric", "unit") if long else ())}
    for name in (name for name in free if name not in apart):
        if records and all(_WITH_A_UNIT.fullmatch(record[name]) for record in records):
            reading.note(f"{name} is read as a label. For a metric, move its unit to the heading.")
    for record in records:
        params = labels({k: _label(cell, mark) for k, cell in record.items() if k not in apart})
        for column in measured:
            metric = _name(record["metric"]) if long else column
            unit = record.get("unit", units[column]) if long else units[column]
            if (value := _number(record[column], mark)) is not None and metric:
                unit = "".join(filter(str.isprintable, unit[:40]))
                reading.samples.append(Sample(metric, value, unit, params))
            elif record[column].lower() in _NO_VALUE:
                reading.note("Empty cells are left out.")
            else:
                reading.spoil(f"A value of {metric or 'a nameless metric'} is not a number.")
    return reading.or_error("column of numbers")
