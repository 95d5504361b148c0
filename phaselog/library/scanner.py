"""Searches a block of bytes for many fixed texts at once."""

import json
from collections.abc import Iterable

from phaselog.library.search import block_finder

# Up to this many texts an automaton uses vector instructions and is ten times as fast, so several passes beat one.
_GROUP = 64


def byte_forms(text: str) -> set[bytes]:
    """A text as it may stand in a log: as it is, and as JSON escapes what is not ASCII."""
    return {text.encode()} if text.isascii() else {text.encode(), json.dumps(text)[1:-1].encode()}


class Scanner:
    def __init__(self, texts: Iterable[str]) -> None:
        needles: list[bytes] = []
        for form in sorted({form for text in texts for form in byte_forms(text)}):
            if not needles or not form.startswith(needles[-1]):
                needles.append(form)
        self.needles = needles
        groups = -(-len(needles) // _GROUP)
        size = -(-len(needles) // groups) if groups else 1
        self._finders = [block_finder(needles[at : at + size]) for at in range(0, len(needles), size)]

    def positions(self, block: bytes) -> list[int]:
        """Where texts begin, in order. A line that holds any of them has at least one position."""
        return sorted(start for find in self._finders for _, start, _ in find(block))
