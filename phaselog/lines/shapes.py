"""Tells what a raw line matches without decoding it, from an earlier line of the same shape.

A long log repeats a few dozen messages with other numbers and ids. A line's shape is the line with each digit and
hexadecimal letter made a 0. Lines of one shape match the same patterns, except those that ask for certain digits,
which are run on the part of each line where the first had its message.
"""

import json
import re
from collections.abc import Callable
from typing import NamedTuple

from phaselog.encoding import LENIENT
from phaselog.library.library import Library, find_unquoted
from phaselog.library.schema import Pattern
from phaselog.lines.line import TO_ZERO, Line, gist

_ANY_DIGIT = re.compile(r"0-9|\{\d*,?\d*\}")
_JSON = json.JSONDecoder(strict=False)
_MAX_SHAPES = 20_000
_MAX_HEAD_LENGTHS = 16


class _Check(NamedTuple):
    pattern: Pattern
    start: int
    end: int
    is_escaped: bool  # as in JSON


class Kind(NamedTuple):
    """What the lines of one shape match, among some patterns."""

    patterns: tuple[Pattern, ...]  # they match these, or may
    checks: tuple[_Check, ...] = ()
    gist: bytes = b""
    is_sure: bool = False  # that they do match

    def patterns_in(self, raw: bytes) -> tuple[Pattern, ...]:
        found = self.patterns
        for pattern, start, end, is_escaped in self.checks:
            text = raw[start:end].decode(errors=LENIENT)
            if find_unquoted(pattern, _JSON.raw_decode(f'"{text}"')[0] if is_escaped else text):
                found += (pattern,)
        return found


_NOTHING = Kind(())


class Shapes:
    def __init__(self, library: Library, peek: Callable[[bytes], list[Line]]) -> None:
        self._library, self._peek = library, peek
        self._kinds: dict[tuple[int, tuple[Pattern, ...]], Kind] = {}
        self._quoting_by_digits = [each for each in library.patterns if each.quotes and _asks_for_digits(each)]
        # What follows the beginning of a line that quotes a user has no shape, and matches nothing.
        self._quoting_heads: dict[int, set[bytes]] = {}

    def kind(self, raw: bytes, spelled_out: bytes, patterns: tuple[Pattern, ...]) -> Kind:
        shape = spelled_out.translate(TO_ZERO)
        key = hash(shape), patterns
        if (kind := self._kinds.get(key)) is not None:
            return kind
        is_quote = any(shape[:length] in heads for length, heads in self._quoting_heads.items())
        if is_quote and not any(pattern.quotes for pattern in patterns):
            return _NOTHING
        if len(self._kinds) >= _MAX_SHAPES:
            self._kinds.clear()
            self._quoting_heads.clear()
        kind = self._kinds[key] = self._learn(self._peek(raw), spelled_out, patterns)
        return kind

    def _learn(self, lines: list[Line], raw: bytes, patterns: tuple[Pattern, ...]) -> Kind:
        if len(lines) != 1 or lines[0].unfinished or b"\r" in raw.rstrip():
            return Kind(patterns)
        line = lines[0]
        matched = [hit.pattern for hit in self._library.match(line.text, line.whole, line.program)]
        if quoting := next((each for each in matched if each.quotes and not _asks_for_digits(each)), None):
            self._learn_head(quoting, line, raw)
            patterns = tuple(each for each in patterns if each.quotes)
        found, checks = [], []
        for pattern in (each for each in patterns if each.program in ("", line.program)):
            if _asks_for_digits(pattern) and (check := _check(pattern, line, raw)):
                checks.append(check)
            elif _asks_for_digits(pattern) or pattern in matched:
                found.append(pattern)
        # A pattern that quotes overrules the others, and may match only some lines of a shape.
        is_sure = not any(map(_asks_for_digits, found)) and not self._may_be_quoted(line)
        return Kind(tuple(found), tuple(checks), gist(line.text), is_sure)

    def _may_be_quoted(self, line: Line) -> bool:
        return any(each.may_match(line.whole) for each in self._quoting_by_digits)

    def _learn_head(self, quoting: Pattern, line: Line, raw: bytes) -> None:
        text = line.whole if quoting.whole_line else line.text
        found = quoting.search(text)
        head = text[: found.end()].encode(errors="replace") if found else b""
        if not head or "$" in quoting.match or (start := raw.find(head)) < 0:
            return
        length = start + len(head)
        if length in self._quoting_heads or len(self._quoting_heads) < _MAX_HEAD_LENGTHS:
            self._quoting_heads.setdefault(length, set()).add(raw[:length].translate(TO_ZERO))


def _asks_for_digits(pattern: Pattern) -> bool:
    return any(char.isdigit() for char in _ANY_DIGIT.sub("", pattern.match))


def _check(pattern: Pattern, line: Line, raw: bytes) -> _Check | None:
    """None where the message does not stand whole in the raw line, as when it has colours."""
    text = line.whole if pattern.whole_line else line.text
    if not pattern.built_in:  # a user's expression is only ever run under a time limit
        return None
    for form in (text, json.dumps(text, ensure_ascii=False)[1:-1]):
        encoded = form.encode(errors="replace")
        if (start := raw.find(encoded)) >= 0:
            return _Check(pattern, start, start + len(encoded), form is not text) if "\\" not in text else None
    return None
