"""Measures upstream llama-bench. See docs/reference/benchmarks/llamacpp.md."""

import sys
from pathlib import Path

from iommu_testbed.kit.driver import drive, parse_points


def main(scratch: Path) -> None:
    from measure import Point, measure

    measure(parse_points(Point, sys.argv[1:]), scratch)


if __name__ == "__main__":
    drive("llamacpp", "gguf and huggingface_hub", main)
