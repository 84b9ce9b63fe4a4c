"""fio's results, as JSON or in its normal layout."""

import re
from typing import Any

from .reading import NUMBER, Reading, Value, labels, number
from .text import clean, items, mapping, objects, rows

_FAILURES = r"fio: (?:io_u error|pid=\d+, err=|terminating on signal|failed|engine \w+ not load)"
_JOB = re.compile(r"(\S.{0,200}?): \(groupid=\d+, jobs=\d+\): err= *(\d+)")
_RATE = re.compile(rf" +(read|write|trim) ?: IOPS=({NUMBER})([kM]?), BW=({NUMBER})([kKMGT]?i?)B/s")
_LATENCY = re.compile(rf" +lat \(([num])sec\): min=.*? avg= *({NUMBER}),")
_PREFIXES = "KMGT"


def _scale(prefix: str) -> int:
    base = 1024 if prefix.endswith("i") else 1000
    return int(base ** (_PREFIXES.find(prefix[0].upper()) + 1)) if prefix else 1


def _over(value: object, divisor: float) -> float | None:
    return None if (found := number(value)) is None else found / divisor


def _from_json(reading: Reading, job: dict[str, Any]) -> None:
    if job.get("error"):
        reading.spoil("A job ended with an error.")
    for direction in ("read", "write", "trim"):
        its = mapping(job.get(direction))
        if not number(its.get("io_bytes")):
            continue
        params = labels({"job": job.get("jobname"), "direction": direction})
        reading.add("iops", its.get("iops"), "op/s", params)
        rate = _over(its["bw_bytes"], 1e6) if "bw_bytes" in its else _over(its.get("bw"), 976.5625)
        reading.add("bandwidth", rate, "MB/s", params)
        tail = mapping(mapping(its.get("clat_ns")).get("percentile")).get("99.000000")
        for metric, value in (
            ("latency", mapping(its.get("lat_ns")).get("mean")),
            ("p99_latency", tail),
        ):
            if number(value):
                reading.add(metric, _over(value, 1000), "us", params)


def _from_text(reading: Reading, lines: list[str]) -> None:
    job, params = "", dict[str, Value]()
    for line in rows(lines):
        if found := _JOB.match(line):
            job, params = found[1], {}
            if found[2].strip("0"):
                reading.spoil("A job ended with an error.")
        elif job and (found := _RATE.match(line)):
            params = labels({"job": job, "direction": found[1]})
            reading.add("iops", float(found[2]) * _scale(found[3]), "op/s", params)
            reading.add("bandwidth", float(found[4]) * _scale(found[5]) / 1e6, "MB/s", params)
        elif params and (found := _LATENCY.match(line)):
            microseconds = float(found[2]) * {"n": 1e-3, "u": 1, "m": 1e3}[found[1]]
            reading.add("latency", microseconds, "us", params)
        elif found := re.fullmatch(r"fio-\d[\w.-]*", line.strip()):
            reading.facts |= labels({"version": found[0]})
    if reading.samples:
        reading.note("fio rounds this layout to three digits. --output-format=json has them all.")
        if not any(line.startswith("Run status group") for line in lines):
            reading.spoil("The results are cut short.")


def parse(text: str) -> Reading:
    reading, lines = Reading(), clean(text)
    reading.spoil_on(_FAILURES, lines)
    documents = [document for document in objects(lines) if "fio version" in document]
    for document in documents:
        reading.facts |= labels({"version": document["fio version"]})
        for job in items(document.get("jobs") or document.get("client_stats")):
            _from_json(reading, mapping(job))
    if sum('"fio version"' in line for line in lines) > len(documents):
        reading.spoil("The results are cut short.")
    if not documents:
        _from_text(reading, lines)
    return reading.or_error("fio result, as JSON or in its normal layout")
