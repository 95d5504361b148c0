"""Takes wrappers, envelopes and loggers' prefixes off a text, as the pattern library describes them."""

import json
import re
from collections.abc import Container
from typing import Any

from phaselog.library.expressions import groups_of
from phaselog.library.library import QUOTE, Library
from phaselog.library.schema import STAMP_GROUPS, Envelope, Prefix
from phaselog.lines import stamps
from phaselog.lines.bars import find_bar
from phaselog.lines.line import Line

MAX_LAYERS = 12
MAX_GLUED = 64
_PREFIX_REACH = 400
_JSON = json.JSONDecoder(strict=False)
# A control character, and after an escape the rest of its sequence. `re` is quick only if it begins with one set.
_ESCAPES = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ufeff]"
    r"(?:(?<=\x1b)(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]|\][^\x07\x1b]{0,512}(?:\x07|\x1b\\)|[()][0-9A-B]|[=>78cM]))?"
)


def printable(text: str) -> str:
    """Text without terminal escapes, and without what UTF-8 cannot encode."""
    return text if text.isprintable() else _ESCAPES.sub("", text).encode(errors="replace").decode()


def _by_needle(prefixes: list[Prefix]) -> list[tuple[str, Prefix]]:
    """Each with a text that shows it to be worth trying. One that has several is there once for each."""
    return [(needle, prefix) for prefix in prefixes for needle in prefix.needles or [""]]


class _ByFirst(dict[str, list[tuple[str, Prefix]]]):
    """The prefixes that may begin with a character. In a prefix's `first`, 0 stands for a digit and a for a letter."""

    def __init__(self, prefixes: list[Prefix]) -> None:
        self._prefixes = prefixes

    def __missing__(self, char: str) -> list[tuple[str, Prefix]]:
        kind = "0" if char.isdigit() else "a" if char.isalpha() else char
        fitting = _by_needle(
            [each for each in self._prefixes if not each.first or char in each.first or kind in each.first]
        )
        if char.isascii():
            self[char] = fitting
        return fitting


class Peeler:
    def __init__(self, library: Library) -> None:
        self._envelopes = library.envelopes
        self._wrappers = _ByFirst([prefix for prefix in library.prefixes if prefix.wrapper])
        self._loggers = _ByFirst([prefix for prefix in library.prefixes if not prefix.wrapper])
        self._glued = _by_needle([prefix for prefix in library.prefixes if prefix.glued and not prefix.wrapper])
        self.taken: list[Prefix | Envelope] | None = None  # set to a list, it records what is taken off

    def unwrap(self, line: Line, text: str, continued: Container[tuple[str, str]] = ()) -> str:
        """Take off the wrappers, however they nest, noting on `line` what they tell.

        It stops at a part of a line: one that is unfinished, or that continues the last line of one of these channels.
        """
        for _ in range(MAX_LAYERS):
            inner = self._open_envelope(line, text) if text.startswith("{") else None
            if inner is None:
                inner = self._strip(self._wrappers, line, text)
            if inner is None:
                break
            text = inner
            if line.unfinished or (line.unfinished is not None and line.channel in continued):
                break
        return text

    def messages(self, first: Line, text: str) -> list[Line]:
        """The messages in an unwrapped text: one, or more where they are glued together."""
        lines: list[Line] = []
        line = first
        while True:
            whole = text
            for _ in range(MAX_LAYERS):
                if (inner := self._strip(self._loggers, line, text)) is None:
                    break
                text, line.logged = inner, True
            end = self._end_of_message(line, text) if len(lines) < MAX_GLUED else len(text)
            text, rest = text[:end], text[end:]
            line.text, line.whole = text.strip(), whole[: len(whole) - len(rest)]
            lines.append(line)
            if not rest.strip():
                return lines
            text, line = rest.lstrip(), first.sibling()

    def _end_of_message(self, line: Line, text: str) -> int:
        quote = QUOTE.search(text, 0, _PREFIX_REACH)
        head = text[: quote.start() if quote else _PREFIX_REACH]
        end = len(text)
        for needle, prefix in self._glued:
            if needle in head and (found := prefix.search(head, 1)):
                end = min(end, found.start())
        if (bar := find_bar(text)) and bar[1] <= end and not QUOTE.search(text, 0, bar[1]):
            line.bar, end = bar
        else:
            line.aside = end < len(text)
        return end

    def _strip(self, prefixes: _ByFirst, line: Line, text: str) -> str | None:
        head = text[:_PREFIX_REACH]
        for needle, prefix in prefixes[text[:1]]:
            if needle in head and (found := prefix.search(text, anchored=True)) and found.end():
                groups = groups_of(found)
                if self.taken is not None:
                    self.taken.append(prefix)
                if groups or prefix.program or prefix.platform:
                    _note(line, prefix, groups)
                return (groups.get("text") or "") + text[found.end() :]
        return None

    def _open_envelope(self, line: Line, text: str) -> str | None:
        try:
            record = _JSON.decode(text)
        except (ValueError, RecursionError):
            return None
        for envelope in self._envelopes:
            if any(key in record for key in envelope.requires or envelope.message):
                message = _message(_field(record, envelope.message))
                _note_record(line, envelope, record)
                if self.taken is not None:
                    self.taken.append(envelope)
                line.unfinished = _is_unfinished(envelope, record, message)
                return printable(message if line.unfinished else message.rstrip("\r\n"))
        return None


def _is_unfinished(envelope: Envelope, record: dict[str, Any], message: str) -> bool | None:
    """None where the envelope never splits a line."""
    if envelope.newline_ends:
        return not message.endswith("\n")
    return any(record.get(key) == value for key, value in envelope.partial.items()) if envelope.partial else None


def _note(line: Line, prefix: Prefix, groups: dict[str, Any]) -> None:
    if stamp := stamps.from_groups(groups):
        _note_stamp(line, stamp, prefix.id, prefix.wrapper)
    line.program, line.platform = line.program or prefix.program, prefix.platform or line.platform
    for name, value in groups.items():
        if name == "partial":
            line.unfinished = bool(value)
        elif not value or name in STAMP_GROUPS:
            continue
        elif name == "source":
            line.tag = f"{line.tag}/{value}" if line.tag else value
        elif name == "rank":
            line.rank = prefix.rank.replace("{}", value)
        elif name == "pid":
            line.pid = line.pid or _number(value)
        elif name in ("host", "node", "task", "process", "level", "stream"):
            setattr(line, name, value)


def _note_record(line: Line, envelope: Envelope, record: dict[str, Any]) -> None:
    _note_stamp(line, stamps.from_value(_field(record, envelope.time)), envelope.id, envelope.wrapper)
    if (monotonic := _number(_field(record, envelope.monotonic))) is not None:
        line.monotonic = monotonic / 1e6
    line.pid = line.pid or _number(_field(record, envelope.pid))
    line.logged |= not envelope.wrapper
    line.program, line.platform = line.program or envelope.program, envelope.platform or line.platform
    texts = {
        "tag": envelope.source,
        "invocation": envelope.invocation,
        "level": envelope.level,
        "stream": envelope.stream,
    }
    for name, keys in texts.items():
        value = _field(record, keys)
        if isinstance(value, str) and not getattr(line, name):
            setattr(line, name, printable(value[:200]))


def _note_stamp(line: Line, stamp: stamps.Stamp | None, stamped_by: str, wrapper: bool) -> None:
    if stamp and line.stamp:
        line.inner_stamp = stamp
    elif stamp:
        line.stamp, line.stamped_by, line.wrapped = stamp, stamped_by, wrapper


def _field(record: dict[str, Any], keys: list[str]) -> Any:
    """The first of these keys that has a value. A dot leads into a nested object."""
    for key in keys:
        if (value := _nested(record, key) if "." in key else record.get(key)) is not None:
            return value
    return None


def _nested(value: Any, key: str) -> Any:
    for part in key.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


def _message(value: Any) -> str:
    """A message is a string, an array of byte values, or a list of those where a journal field repeats."""
    if isinstance(value, list) and value and not isinstance(value[0], int):
        value = value[0]
    if isinstance(value, list):
        try:
            return bytes(value).decode(errors="replace")
        except (TypeError, ValueError):
            return ""
    return value if isinstance(value, str) else ""


def _number(value: object) -> int | None:
    if isinstance(value, str) and value.isdecimal() and len(value) < 19:
        return int(value)
    return value if isinstance(value, int) and 0 <= value < 10**18 else None
