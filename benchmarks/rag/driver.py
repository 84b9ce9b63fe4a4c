"""Measures retrieval-augmented queries. See docs/reference/benchmarks/rag.md."""

import sys
from pathlib import Path

from prompts import read_prompts
from workload import parse_points

from iommu_testbed.kit.driver import drive
from iommu_testbed.kit.messages import say


def main(scratch: Path) -> None:
    points = parse_points(sys.argv[1:])
    texts = read_prompts(points[0])
    say(progress="Loading PyTorch and Transformers")
    from measure import measure

    measure(points, texts, scratch)


if __name__ == "__main__":
    drive("RAG", "torch, transformers and, for a data file, mistral-common[sentencepiece]", main)
