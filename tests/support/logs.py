"""Reads logs as `testbed import` does, and spoils them as terminals and launchers do."""

import re

from support.command import ROOT

from iommu_testbed.logs.tools import parse as parse
from iommu_testbed.system.text import clean

OWN = ROOT / "tests/logs/data"
SHARED = ROOT.parent / "shared/samples"

PREFIXES = (
    "[1,0]<stdout>:",
    "[prterun-node-4242@1,0]<stdout>: ",
    "Thu Jan  1 12:00:00 2026[1,3]<stderr>:",
    "[3] ",
    " 7: ",
    "[rank0]:",
    "12: [default3]:",
    "gpu-04.cluster.example: ",
    "head: ",
    "bench-1  | ",
    "[pod/bench-0/main] 2026-01-01T12:00:00.123456789Z ",
    "(APIServer pid=77) ",
)


def text_of(path):
    return clean(path.read_bytes())


def values(reading, metric, **where):
    return [
        sample.value
        for sample in reading.samples
        if sample.metric == metric and where.items() <= sample.params.items()
    ]


def prefixed(text, prefix):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


def coloured(text):
    numbers = re.sub(r"\d+", "\x1b[1;32m\\g<0>\x1b[0m", re.sub(r"\x1b\[\d+m", "", text))
    return prefixed(numbers, "\x1b[K\x1b[38;5;208m")


def disguises(text):
    """The same log in each guise, and in all at once."""
    yield "\ufeff" + text.replace("\n", "\r\n")
    yield coloured(text)
    yield from (prefixed(text, prefix) for prefix in PREFIXES if text.count("\n") > 1)
    yield coloured(prefixed(text, PREFIXES[0])).replace("\n", "\r\r\n")
