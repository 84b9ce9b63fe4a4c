"""Markdown for the generated pages."""

import json
import re
from collections.abc import Iterable, Sequence


def code(value: object) -> str:
    return f"`{value if isinstance(value, str) and value else json.dumps(value)}`"


def _cell(text: str) -> str:
    """In code, GitHub and MkDocs disagree on how a bar is escaped, but both take HTML."""
    text = re.sub(r"<(\w+)>", lambda m: m[1].upper(), text)
    text = re.sub(r"`([^`]*)`", lambda m: f"<code>{m[1]}</code>" if "|" in m[1] else m[0], text)
    return " ".join(text.replace("|", "&#124;").split())


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(_cell, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
