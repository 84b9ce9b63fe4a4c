"""What the testbed adds to TorchTitan, through its extension points: data, and a copy trace."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torchtitan import train as upstream
from torchtitan.components.dataloader import ParallelAwareDataloader
from torchtitan.protocols.train_spec import get_train_spec, register_train_spec
from workload import SPEC, Point

from iommu_testbed.kit import copies
from iommu_testbed.kit.messages import BAD_INPUT, RefusalError, first_line
from iommu_testbed.kit.phases import phase


class _RandomTokens(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """Seeded sequences in host memory, as upstream's text loader yields them."""

    def __init__(self, vocabulary: int, length: int, seed: int) -> None:
        self._vocabulary, self._length, self._seed = vocabulary, length, seed

    def __iter__(self) -> Iterator[tuple[dict[str, Any], Any]]:
        generator = torch.Generator().manual_seed(self._seed)
        while True:
            # Some tokens are commoner than others, which gives the loss something to fall by.
            draws = torch.rand(self._length + 1, generator=generator, dtype=torch.float64)
            tokens = (draws**4 * self._vocabulary).long()
            yield {"input": tokens[:-1]}, tokens[1:]


def _spec(point: Point) -> Any:
    llama = get_train_spec("llama3")
    vocabulary = llama.model_args[point.model].vocab_size

    def random_tokens(dp_world_size: int, dp_rank: int, **_: object) -> Any:
        tokens = _RandomTokens(vocabulary, point.seq_len, seed=dp_rank)
        return ParallelAwareDataloader(tokens, dp_rank, dp_world_size, batch_size=point.batch)

    def checked_tokenizer(config: Any) -> Any:
        try:
            tokenizer = llama.build_tokenizer_fn(config)
        except Exception as error:  # The tokenizers library raises a bare Exception.
            raise RefusalError(
                BAD_INPUT, f"Cannot read {point.tokenizer}: {first_line(error)}. Fetch it again."
            ) from None
        if tokenizer.get_vocab_size() > vocabulary:
            raise RefusalError(
                BAD_INPUT,
                f"The tokenizer has {tokenizer.get_vocab_size()} tokens, and {point.model} has "
                f"room for {vocabulary}. Choose a smaller tokenizer or a larger model.",
            )
        return tokenizer

    def checked_texts(dp_world_size: int, **more: Any) -> Any:
        # Upstream would go round and round the empty share of a rank.
        with Path(more["job_config"].training.dataset_path, "train.jsonl").open() as file:
            if (count := sum(1 for _ in file)) < dp_world_size:
                raise RefusalError(
                    BAD_INPUT, f"{dp_world_size} ranks cannot share {count} texts. Give more."
                )
        return llama.build_dataloader_fn(dp_world_size=dp_world_size, **more)

    if point.data.lower() == "generated":
        return replace(llama, build_tokenizer_fn=None, build_dataloader_fn=random_tokens)
    return replace(llama, build_tokenizer_fn=checked_tokenizer, build_dataloader_fn=checked_texts)


def train(point: Point, index: int, *, traced: bool) -> None:
    seen: list[copies.Copy] = []

    class TracedTrainer(upstream.Trainer):  # type: ignore[misc]
        def train_step(self, batches: Any) -> None:
            if self.step <= point.warmup_steps or torch.distributed.get_rank():
                super().train_step(batches)
                return
            with copies.traced(Path.cwd()) as found:
                super().train_step(batches)
            seen.extend(found)
            if not self.should_continue_training():
                copies.report_copies(seen, index, str(point))

    class Trainer(upstream.Trainer):  # type: ignore[misc]
        def train_step(self, batches: Any) -> None:
            if self.step in (1, point.warmup_steps + 1):
                phase("warmup" if self.step <= point.warmup_steps else "train")
            super().train_step(batches)
            if not self.should_continue_training():
                phase("check")

    register_train_spec(SPEC, _spec(point))
    upstream.main(TracedTrainer if traced else Trainer)
