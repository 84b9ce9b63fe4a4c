"""Measures what the gpu probe costs memcpy, and how well gated copies agree between runs.

It takes about three minutes on this machine's GPU, and exits with 1 if a target is missed.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from dma import Row, cells, conclude, measured, repeatability
from scipy import stats

from iommu_testbed.catalog.benchmarks import Params
from iommu_testbed.system.machine import Machine

BRIEF: Params = {"pattern": "sequential", "min_bytes": 4096, "tolerance_percent": 0, "budget_s": 2}
GATED: Params = {"call": "gated", "min_bytes": 4096, "budget_s": 8}


def cost(machine: Machine, out: Path, pairs: int) -> Row:
    def mean_log_time(*probes: str) -> float:
        bundle = measured(machine, out, "memcpy", BRIEF, probed=probes)
        return float(np.mean(np.log(list(cells(bundle, "copy_time").values()))))

    # Each side goes first in turn, so that a drift cancels.
    logs = [
        mean_log_time("gpu") - mean_log_time() if odd else -mean_log_time() + mean_log_time("gpu")
        for odd in np.arange(pairs) % 2
    ]
    low, high = np.expm1(stats.ttest_1samp(logs, 0).confidence_interval())
    mean = float(np.expm1(np.mean(logs)))
    found = f"{mean:+.2%} (95%: {low:+.2%} to {high:+.2%}; {pairs} pairs)"
    return Row("copy time under the gpu probe", found, mean < 0.01)


def sitting(machine: Machine, out: Path, pairs: int) -> Iterator[Row]:
    runs = [measured(machine, out, "memcpy", GATED) for _ in range(5)]
    yield Row("GPU", f"{runs[0].manifest.pins['gpu']}, mode {runs[0].manifest.observed}")
    yield from repeatability(runs, "copy_time")
    yield cost(machine, out, pairs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=12, help="runs with and without the probe")
    parser.add_argument("--out", type=Path, default=Path("results/probes"), help="for the bundles")
    options = parser.parse_args()
    return conclude(lambda machine: sitting(machine, options.out, options.pairs))


if __name__ == "__main__":
    sys.exit(main())
