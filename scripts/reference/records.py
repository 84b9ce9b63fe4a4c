"""The keys of a manifest and of a driver's messages, from their models."""

from collections.abc import Iterator

from keys import docstrings
from markup import code, table

from iommu_testbed.bundle.model import Manifest, Node
from iommu_testbed.run.protocol import Message


def blocks() -> Iterator[str]:
    yield "# JSON keys"
    for title, model in ("A manifest", Manifest), ("A node", Node), ("A driver's message", Message):
        meanings = docstrings(model)
        if bare := model.model_fields.keys() - meanings.keys():
            raise SystemExit(f"{title}: give the fields {', '.join(sorted(bare))} a docstring.")
        yield f"## {title}"
        yield table(["Key", "Meaning"], ([code(key), meanings[key]] for key in model.model_fields))
