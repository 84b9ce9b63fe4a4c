"""Warms up and measures each point, all in one process."""

import hashlib
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
import transformers
from mistral import Mistral
from prompts import generated
from query import ask
from workload import Point

from iommu_testbed.kit.card import check_device, torch_pins
from iommu_testbed.kit.copies import report_copies, traced
from iommu_testbed.kit.messages import BAD_INPUT, MISSING, RefusalError, say
from iommu_testbed.kit.phases import phase


def _inputs(points: list[Point], texts: list[str] | None, mistral: Mistral) -> list[Any]:
    prompts = mistral.tokenize(texts) if texts else generated(points[0])
    room = mistral.config.max_position_embeddings - max(point.gen_len for point in points)
    for number, prompt in enumerate(prompts, 1):
        if len(prompt) > room:
            raise RefusalError(
                BAD_INPUT,
                f"Prompt {number} has {len(prompt)} tokens, and beside the answer the model's "
                f"context holds {room}. Shorten it, or lower gen_len.",
            )
    say(pins={"inputs_sha256": hashlib.sha256(repr(prompts).encode()).hexdigest()})
    return [torch.tensor([prompt]) for prompt in prompts]


def _placed(inputs: list[Any], point: Point) -> list[Any]:
    """Pinning maps pages in the IOMMU, so it is over before anything is timed."""
    return [prompt.pin_memory() for prompt in inputs] if point.host_memory == "pinned" else inputs


def _time(model: Any, inputs: list[Any], index: int, point: Point) -> None:
    phase("warmup")
    prompts, on_gpu = _placed(inputs, point), point.device != "cpu"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    longest_first = sorted(prompts, key=torch.numel, reverse=True)
    for prompt in islice(cycle(longest_first), point.warmup_queries):
        ask(model, prompt, point)
    phase("query")
    for number, prompt in enumerate(prompts, 1):
        answer = ask(model, prompt, point)
        for metric, value in answer.metrics.items():
            say(metric=metric, value=value, point=index)
        if answer.fault:
            say(invalid=answer.fault)
        if number == 1:
            say(facts={"first_tokens": answer.tokens[:8]})
        if number % 10 == 0:
            say(progress=f"Query {number} of {len(prompts)}")
    phase("check")
    if on_gpu:
        say(metric="gpu_peak_memory", value=torch.cuda.max_memory_allocated() / 2**30, point=index)


def _trace(model: Any, inputs: list[Any], index: int, point: Point, scratch: Path) -> None:
    say(progress=f"Tracing copies: {point}")
    copies = []
    for prompt in islice(cycle(_placed(inputs, point)), point.trace_queries):
        # One trace of them all would hold millions of kernels.
        with traced(scratch) as seen:
            ask(model, prompt, point)
        copies += seen
    report_copies(copies, index, str(point))


def measure(points: list[Point], texts: list[str] | None, scratch: Path) -> None:
    say(pins={**torch_pins(), "transformers": transformers.__version__})
    say(facts=check_device(points[0].device))
    mistral = Mistral(points[0])
    inputs = _inputs(points, texts, mistral)
    try:
        phase("load")
        model = mistral.load()
        say(facts={"parameters": model.num_parameters(), "dtype": str(model.dtype)})
        for index, point in enumerate(points):
            say(progress=f"Point {index + 1} of {len(points)}: {point}")
            _time(model, inputs, index, point)
        for index, point in enumerate(points):
            if point.trace_queries:
                _trace(model, inputs, index, point, scratch)
    except torch.cuda.OutOfMemoryError:
        raise RefusalError(
            MISSING,
            "The model and its prompts do not fit in the GPU's memory. "
            "Lower prefill_chunk or layers, and check that no other process fills the GPU.",
        ) from None
