"""iperf3's summary of each test, as JSON or as text."""

import re
from typing import Any

from .reading import NUMBER, Reading, labels, number
from .text import clean, mapping, objects, rows

_FAILURES = r"iperf3: (?:error|interrupt|the client has terminated)"
# A launcher's prefix looks like a stream's number, so that may be gone.
_SUMMARY = re.compile(
    rf"(\[SUM\])?(?:\[ *\d+\])?(\[[RT]X-[CS]\])? *[\d.]+-[\d.]+ +sec +[\d.]+ \w?Bytes +"
    rf"({NUMBER}) ([KMGT]?)(bits|Bytes)/sec(.*?)(sender|receiver)"
)


def _from_json(reading: Reading, test: dict[str, Any]) -> None:
    start, end = mapping(test.get("start")), mapping(test.get("end"))
    if test.get("error"):
        reading.spoil("A test ended with an error.")
        return
    reading.facts |= labels({"version": start.get("version")})
    for suffix, params in (("", {}), ("_bidir_reverse", {"direction": "reverse"})):
        received = mapping(end.get(f"sum_received{suffix}") or end.get(f"sum{suffix}"))
        if suffix and not received:
            continue
        rate = number(received.get("bits_per_second"))
        reading.add("throughput", None if rate is None else rate / 1e9, "Gb/s", params)
        if "retransmits" in (sent := mapping(end.get(f"sum_sent{suffix}"))):
            reading.add("retransmits", sent["retransmits"], "count", params)
        if "lost_percent" in received:
            reading.add("lost", received["lost_percent"], "%", params)


def _from_text(reading: Reading, test: list[str]) -> None:
    found = list(filter(None, (_SUMMARY.match(line.strip()) for line in test)))
    streams = sum(" connected to " in line for line in test) // (1 + any("X-" in s for s in test))
    summed = streams > 1 or any(line.startswith("[SUM]") for line in test)
    found = [row for row in found if row[1] or not summed]
    for row in found:
        params = {"direction": "reverse"} if row[2] in ("[RX-C]", "[TX-S]") else {}
        power = "KMGT".find(row[4]) + 1 if row[4] else 0
        bits = float(row[3]) * (1000**power if row[5] == "bits" else 8 * 1024**power)
        if row[7] == "receiver":
            reading.add("throughput", bits / 1e9, "Gb/s", params)
            if lost := re.search(rf"\(({NUMBER})%\)", row[6]):
                reading.add("lost", lost[1], "%", params)
        elif row[6].strip().isdecimal():
            reading.add("retransmits", row[6], "count", params)
    begun = any(re.search(r"ID\].* Interval +Transfer", line) for line in test)
    if begun and not any(row[7] == "receiver" for row in found):
        reading.spoil("A test has no summary from its receiver.")


def parse(text: str) -> Reading:
    reading, lines = Reading(), clean(text)
    reading.spoil_on(_FAILURES, lines)
    tests = [document for document in objects(lines) if {"start", "intervals"} <= document.keys()]
    for test in tests:
        _from_json(reading, test)
    if sum('"test_start"' in line for line in lines) > len(tests):
        reading.spoil("The results are cut short.")
    if not tests:
        whole = "\n".join(rows(lines))
        for part in re.split(r"Connecting to host |Accepted connection from ", whole):
            _from_text(reading, part.split("\n"))
    return reading.or_error("iperf3 summary, as JSON or as text")
