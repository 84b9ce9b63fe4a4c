"""The bundles that came from a real GPU."""

from collections import Counter

import pytest
from support.command import ROOT

from iommu_testbed.api import load
from iommu_testbed.bundle.store import find_bundles, open_bundle

EXAMPLES = ROOT / "examples"


def test_they_are_whole(testbed):
    done = testbed("check", EXAMPLES)
    assert done.returncode == 0, done.stderr


def test_the_papers_preset_of_rag_fits_an_rtx_5080():
    [bundle] = map(open_bundle, find_bundles(EXAMPLES / "rag-h200"))
    [peak] = (sample.value for sample in bundle.samples if sample.metric == "gpu_peak_memory")
    assert (bundle.manifest.status, bundle.manifest.params["queries"]) == ("valid", 150)
    assert peak == pytest.approx(14.28, abs=0.005)


def probed(benchmark, metric):
    [bundle] = map(open_bundle, (EXAMPLES / "probes-h200").glob(f"*-{benchmark}-*"))
    return [(sample.params, sample.value) for sample in bundle.samples if sample.metric == metric]


def test_memory_is_mapped_when_it_is_pinned_and_not_when_it_is_copied():
    maps = {(at["memory"], at["phase"]): n for at, n in probed("dmamap", "dma_maps")}
    assert maps["pinned", "allocate"] == maps["huge", "register"] == 1
    assert [n for (_, phase), n in maps.items() if phase == "copy"] == [0] * 4
    by_phase = {at["phase"]: n for at, n in probed("flexgen", "dma_maps")}
    assert (by_phase["load"], by_phase["prefill"], by_phase["decode"]) == (4, 0, 0)


def test_an_unmap_that_the_kernel_could_not_trace_is_not_counted_as_none():
    assert [n for at, n in probed("dmamap", "dma_unmaps") if at["phase"] == "free"] == []


def test_the_gpu_probe_sees_the_copies():
    rates = probed("memcpy", "pcie_to_gpu")
    assert min(rate for at, rate in rates if at["direction"] == "h2d") > 50_000
    assert max(rate for at, rate in rates if at["phase"] == "setup") == 0


def test_identical_arms_agree_and_pageable_memory_is_found():
    effects = [e for e in load(EXAMPLES / "rehearsal-h200").effects() if e["metric"] == "copy_time"]
    differing = Counter(e["arm"] for e in effects if e["verdict"] in ("slower", "faster"))
    assert (len(effects), differing) == (44, {"again": 1, "pageable": 21})
