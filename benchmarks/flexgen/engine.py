"""Drives upstream FlexGen's model, with the policy and the timers of its own entry point."""

import gc
import hashlib
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from flexgen import flex_opt
from flexgen.compression import CompressionConfig
from flexgen.opt_config import get_opt_config
from flexgen.pytorch_backend import DeviceType
from flexgen.timer import timers
from flexgen.utils import ExecutionEnv
from workload import Point, StandInTokenizer

from iommu_testbed.kit.phases import phase

GIB = 2**30
RELAY_BYTES = 8 * GIB
"""Each of FlexGen's four copy threads pins 2 GiB, whatever the model."""


def host_bytes(point: Point) -> int:
    """The least host memory that a point needs."""
    config = get_opt_config(point.model)
    cache = config.cache_bytes(point.batch, point.prompt_len + point.gen_len)
    offloaded = cache * point.kv_cpu_percent + config.model_bytes() * point.weights_cpu_percent
    return int(RELAY_BYTES + offloaded / 100)


def source_hash() -> str:
    """A SHA-256 of the FlexGen that was imported, since a user's copy may be edited."""
    paths = sorted(Path(flex_opt.__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _policy(point: Point) -> Any:
    return flex_opt.Policy(
        gpu_batch_size=point.batch,
        num_gpu_batches=1,
        w_gpu_percent=100 - point.weights_cpu_percent,
        w_cpu_percent=point.weights_cpu_percent,
        cache_gpu_percent=100 - point.kv_cpu_percent,
        cache_cpu_percent=point.kv_cpu_percent,
        act_gpu_percent=100,
        act_cpu_percent=0,
        overlap=True,
        sep_layer=True,
        pin_weight=True,
        cpu_cache_compute=False,
        attn_sparsity=1.0,
        compress_weight=False,
        comp_weight_config=CompressionConfig(4, 64, group_dim=0, symmetric=False),
        compress_cache=False,
        comp_cache_config=CompressionConfig(4, 64, group_dim=2, symmetric=False),
    )


def _placement(tensors: Any) -> Counter[Any]:
    """The bytes that FlexGen's tensors hold on each kind of device."""
    held: Counter[Any] = Counter()
    for tensor in filter(None, tensors or ()):
        if tensor.device.device_type == DeviceType.MIXED:
            held += _placement(tensor.data[0])
        else:
            held[tensor.device.device_type] += int(tensor.bytes)
    return held


def _cpu_percent(held: Counter[Any]) -> float:
    return 100 * held[DeviceType.CPU] / sum(held.values())


class _Model(flex_opt.OptLM):  # type: ignore[misc]
    """Notes where the KV cache was as it is freed, which happens outside the timers."""

    cache_placement: Counter[Any]
    measured = False

    def update_attention_mask(self, i: int, k: int) -> None:
        if i < 2 and self.measured:  # It is called before each token.
            phase("decode" if i else "prefill")
        super().update_attention_mask(i, k)

    def delete_cache(self, j: int, k: int) -> None:
        self.cache_placement += _placement(self.cache_home[j][k].val)
        super().delete_cache(j, k)

    def __del__(self) -> None:
        """Upstream's fails on a half-built model and hides the cause. Tensors free themselves."""


class _Rendezvous:
    """A job that holds each copy thread until all have one, and then has it copy one byte."""

    def __init__(self, env: Any) -> None:
        self._barrier = threading.Barrier(len(env.disk.copy_threads))
        self._byte = env.cpu.allocate((1,), np.uint8, pin_memory=False)

    def __iter__(self) -> Iterator[Any]:
        self._barrier.wait()
        return iter((self._byte, None, self._byte, None))


@dataclass(frozen=True)
class Generation:
    metrics: dict[str, float]
    """By the names in benchmark.toml."""
    tokens: list[int]
    """What the first sequence was continued with."""


class Engine:
    """One FlexGen environment for a whole run. Weights stay loaded while points share them."""

    def __init__(self, scratch: Path) -> None:
        self._env = ExecutionEnv.create(str(scratch / "offload"))
        self._model: Any = None
        self._loaded: tuple[str, int] | None = None

    def load(self, point: Point, weights: Path | None) -> None:
        """Get ready for `point`. `weights` holds `<model>-np`; None stands for dummy weights."""
        wanted = (point.model, point.weights_cpu_percent)
        if wanted != self._loaded:
            self.unload()
            path = str(weights or flex_opt.DUMMY_WEIGHT)
            self._model = _Model(get_opt_config(point.model), self._env, path, _policy(point))
            self._loaded = wanted
        for part in (self._model, *self._model.layers):
            part.policy = _policy(point)
        torch.cuda.empty_cache()
        # The copy threads pin their buffers in the background. That maps pages in the IOMMU,
        # so it must be over before anything is timed.
        job = _Rendezvous(self._env)
        for _ in self._env.disk.copy_threads:
            self._env.disk.copy_queue.put(job)
        self._env.disk.synchronize()

    def unload(self) -> None:
        self._env.disk.synchronize()
        self._model = self._loaded = None
        gc.collect()
        torch.cuda.empty_cache()

    def generate(self, point: Point, length: int, *, measured: bool = False) -> Generation:
        self._model.measured = measured
        inputs = flex_opt.get_test_inputs(point.prompt_len, point.batch, StandInTokenizer())
        self._model.cache_placement = Counter()
        torch.cuda.reset_peak_memory_stats()
        timers("generate").reset()
        output = self._model.generate(inputs, max_new_tokens=length)
        phase("check" if measured else "warmup")
        prefill, *decode = timers("generate").costs
        weights = [tensor for home in self._model.weight_home for tensor in home.val]
        metrics = {
            "decode_throughput": point.batch * len(decode) / sum(decode),
            "prefill_throughput": point.batch * point.prompt_len / prefill,
            "total_throughput": point.batch * length / (prefill + sum(decode)),
            "kv_offloaded": _cpu_percent(self._model.cache_placement),
            "weights_offloaded": _cpu_percent(_placement(weights)),
            "gpu_peak_memory": torch.cuda.max_memory_allocated() / GIB,
        }
        return Generation(metrics, output[0, point.prompt_len :].tolist())

    def close(self) -> None:
        self._env.close_copy_threads()
