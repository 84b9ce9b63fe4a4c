"""The parsers, by the names that users give them."""

import importlib
from typing import Any

from .reading import Reading

TOOLS = (
    "flexgen",
    "llama-bench",
    "vllm",
    "nccl-tests",
    "perftest",
    "torchtitan",
    "nvbandwidth",
    "fio",
    "iperf3",
    "csv",
)


def parse(tool: str, text: str, **options: Any) -> Reading:
    module = "table" if tool == "csv" else tool.replace("-", "_")
    reading: Reading = importlib.import_module(f".{module}", __package__).parse(text, **options)
    return reading
