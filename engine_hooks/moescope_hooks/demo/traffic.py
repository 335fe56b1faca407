"""The demo's prompts: excerpts of prose written for it, and of this package's own source."""

import random
from collections.abc import Iterator
from pathlib import Path

KINDS = ("prose", "code")
BATCH_SIZE = 4
PROMPT_CHARACTERS = (150, 400)

HERE = Path(__file__).parent


def batches(kind: str) -> Iterator[list[str]]:
    """Endless batches of prompts that differ in length, so that every batch is padded."""
    files = [HERE / "prose.txt"] if kind == "prose" else sorted(HERE.parent.rglob("*.py"))
    text = "\n".join(file.read_text("utf-8") for file in files)
    shortest, longest = PROMPT_CHARACTERS
    starts = [0] + [index + 1 for index, character in enumerate(text[:-longest]) if character == "\n"]
    choose = random.Random(0)
    while True:
        yield [
            text[start : start + choose.randint(shortest, longest)]
            for start in choose.sample(starts, BATCH_SIZE)
        ]
