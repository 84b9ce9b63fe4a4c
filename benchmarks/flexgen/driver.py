"""Measures upstream FlexGen. See docs/reference/benchmarks/flexgen.md."""

import sys
from pathlib import Path

from workload import parse_points

from iommu_testbed.kit.driver import drive
from iommu_testbed.kit.messages import say


def main(scratch: Path) -> None:
    points = parse_points(sys.argv[1:])
    say(progress="Loading PyTorch and FlexGen")
    from measure import measure

    measure(points, scratch)


if __name__ == "__main__":
    drive("FlexGen", "flexgen==0.1.8 and a CUDA build of torch", main)
