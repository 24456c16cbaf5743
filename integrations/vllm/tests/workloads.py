"""Prompts, as token ids."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

TOKENS_PER_ID = 512
CONVERSATION = Path(__file__).resolve().parents[4] / "shared/traces/mooncake-conversation.jsonl"


def documents(count: int = 48, chunks: int = 8, first: int = 0) -> list[list[int]]:
    """Return prompts that share nothing. One token past the last chunk lets every chunk hit."""
    return [_tokens(range(n * chunks, (n + 1) * chunks)) + [0] for n in range(first, first + count)]


def conversation(count: int = 1000) -> Iterator[list[int]]:
    with CONVERSATION.open() as lines:
        yield from map(prompt, map(json.loads, itertools.islice(lines, count)))


def prompt(record: dict[str, Any]) -> list[int]:
    """Return the prompt that a line of a Mooncake trace stands for."""
    return _tokens(record["hash_ids"])[: record["input_length"]]


def _tokens(ids: range | list[int]) -> list[int]:
    return list(itertools.chain.from_iterable([n + 1] * TOKENS_PER_ID for n in ids))
