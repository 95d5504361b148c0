"""Cuts a stream of UTF-8 into `Line`s. Where the chunks begin and end changes nothing.

A physical line ends at a newline, and carriage returns divide it into segments. A segment is read as soon as it
ends, and a progress bar as soon as it is whole, since a bar may see no newline for minutes. A line with a wrapper's
stamp is the exception: the stamp tells when it ended, so its redraws are dated back once they are all there.
"""

import re
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from phaselog.encoding import LENIENT
from phaselog.library.library import Library
from phaselog.lines.line import Line
from phaselog.lines.peel import Peeler, printable

MAX_SEGMENT_BYTES = 1 << 20
MAX_SEGMENTS = 100_000
MAX_UNFINISHED = 256
RECENT_LINES = 100
_LONGEST_RECENT = 4096
_RETURNS = re.compile(rb"\r+")
_BREAKS = re.compile(r"[\r\n]+")
_LONGEST_BAR = 4000


class Splitter:
    def __init__(self, library: Library, deliver: Callable[[Line], bool], note: Callable[[str], None]) -> None:
        """`deliver` takes each line, and returns False to pass over the rest of its physical line."""
        self._peeler = Peeler(library)
        self.deliver = deliver
        self._note = note
        self.number = 1  # of the physical line being read
        self.arrived: datetime | None = None
        self._unfinished: dict[tuple[str, str], tuple[Line, str]] = {}
        self._buffer = bytearray()
        # The line being read and those before it, singly or in lots, each with the number of its first
        self._recent: deque[tuple[int, bytes]] = deque(maxlen=1 + RECENT_LINES)
        self._start_line()

    def _start_line(self) -> None:
        self._first: Line | None = None  # carries the physical line's wrappers
        self._last: Line | None = None
        self._held: list[Line] = []
        self._segments = 0
        self._delivered = 0  # messages of the open segment that went out early
        self._muted = False

    @property
    def between_lines(self) -> bool:
        return not (self._buffer or self._segments or self._unfinished)

    def feed(self, data: bytes) -> None:
        *whole, rest = data.split(b"\n")
        for raw in whole:
            self._append(raw)
            self._end_line()
        if rest:
            self._append(rest)
            if b"]" in rest and len(self._buffer) < _LONGEST_BAR:
                self._read_bars_early()

    def close(self) -> None:
        """Take what lacks its newline as a line."""
        if self._buffer or self._segments:
            self._end_line()
        for line, text in self._unfinished.values():
            line.unfinished = None
            self._release(self._messages(line, self._peeler.unwrap(line, text)))
            self._start_line()
        self._unfinished.clear()

    def peek(self, raw: bytes) -> list[Line]:
        """The messages of a whole physical line, without reading them into the stream."""
        first = Line(0)
        text = printable(raw[:MAX_SEGMENT_BYTES].decode(errors=LENIENT).strip("\r\n"))
        return self._messages(first, self._peeler.unwrap(first, text))

    def pass_over(self, count: int, last_lines: bytes) -> None:
        """So many lines are not read. The last of them are given, for `recent_lines`."""
        self.number += count
        if count >= RECENT_LINES:
            self._recent.clear()
        self._recent.append((self.number - last_lines.count(b"\n"), last_lines))

    def recent_lines(self) -> list[Line]:
        """The messages of the lines before this one, whether they were read or passed over."""
        lines: list[Line] = []
        for first, data in self._recent:
            for number, raw in enumerate(data.removesuffix(b"\n").split(b"\n"), first):
                if 0 < self.number - number <= RECENT_LINES and 0 < len(raw := _last_segment(raw)) <= _LONGEST_RECENT:
                    lines += (replace(line, number=number) for line in self.peek(raw))
        return lines

    def _append(self, raw: bytes) -> None:
        if self._segments > MAX_SEGMENTS:
            return
        *ended, raw = _RETURNS.split(raw, MAX_SEGMENTS + 1) if b"\r" in raw else [raw]
        for segment in ended:
            self._keep(segment)
            self._end_segment()
        if self._segments <= MAX_SEGMENTS:
            self._keep(raw)

    def _keep(self, raw: bytes) -> None:
        room = MAX_SEGMENT_BYTES - len(self._buffer)
        if len(raw) > room:
            self._note("a line is longer than 1 MiB; only its beginning was read")
        self._buffer += raw[:room]

    def _end_segment(self) -> None:
        if not self._buffer:
            return
        if self._segments and self._recent and self._recent[-1][0] == self.number:
            self._recent.pop()
        self._recent.append((self.number, bytes(self._buffer[: _LONGEST_RECENT + 1])))
        self._segments += 1
        if self._segments > MAX_SEGMENTS:
            self._note(f"a line has over {MAX_SEGMENTS:,} carriage returns; the rest of it was not read")
        else:
            first, text = self._unwrap()
            self._first = self._first or first
            if self._is_part(first):
                first, text = self._join(first, text)
            lines = self._messages(first, text)[self._delivered :] if not first.unfinished else []
            if first.wrapped:
                self._held += lines
            else:
                self._release(lines)
        self._buffer.clear()
        self._delivered = 0

    def _unwrap(self) -> tuple[Line, str]:
        text = printable(self._buffer.decode(errors=LENIENT))
        line = Line(self.number, arrived=self.arrived)
        inner = self._peeler.unwrap(line, text, self._unfinished)
        # A later segment has wrappers of its own only in a file whose lines all end in a bare carriage return.
        if self._first and not (line.wrapped or line.tag):
            line = self._first.sibling()
            line.arrived, line.unfinished = self.arrived, self._first.unfinished
            inner = f"\r{text}" if self._is_part(line) else inner
        return line, inner

    def _is_part(self, line: Line) -> bool:
        return line.unfinished is not None and (line.unfinished or line.channel in self._unfinished)

    def _join(self, line: Line, text: str) -> tuple[Line, str]:
        """Put together a line that a container runtime or the journal stored in parts."""
        head, before = self._unfinished.pop(line.channel, (line, ""))
        text = (before + text)[:MAX_SEGMENT_BYTES]
        if line.unfinished:
            if len(self._unfinished) < MAX_UNFINISHED:
                self._unfinished[line.channel] = head, text
            return line, ""
        line.number, line.unfinished = head.number, None
        return line, self._peeler.unwrap(line, text)

    def _messages(self, first: Line, text: str) -> list[Line]:
        if "\r" not in text and "\n" not in text:
            return self._peeler.messages(first, text)
        lines = []
        for index, part in enumerate(_BREAKS.split(text, MAX_SEGMENTS)[:MAX_SEGMENTS]):
            lines += self._peeler.messages(first.sibling() if index else first, part)
        return lines

    def _read_bars_early(self) -> None:
        first, text = self._unwrap()
        if first.wrapped or text.startswith("{"):
            return
        lines = self._messages(first, text)
        whole = max((index + 1 for index, line in enumerate(lines) if line.bar), default=0)
        self._release(lines[self._delivered : whole])
        self._delivered = max(self._delivered, whole)

    def _end_line(self) -> None:
        self._end_segment()
        self._buffer.clear()
        _date_back(self._held)
        self._release(self._held)
        self.number += 1
        self._start_line()

    def _release(self, lines: list[Line]) -> None:
        for line in lines:
            # A process's tag stands once, before the first carriage return.
            if line.bar and not line.logged and self._last:
                line.rank, line.task = self._last.rank, self._last.task
            if line.bar or not self._last:
                self._last = line
            if not self._muted:
                self._muted = not self.deliver(line)


def _last_segment(raw: bytes) -> bytes:
    return raw.rstrip(b"\r").rpartition(b"\r")[2]


def _date_back(lines: list[Line]) -> None:
    """Work out, from the bars' own elapsed times, how long before the line's end each redraw was drawn."""
    early_by, later = 0.0, None
    for line in reversed(lines):
        if line.bar:
            if later is not None and later.total == line.bar.total:
                early_by += max(0, later.elapsed - line.bar.elapsed)
            later = line.bar
        line.early_by = early_by
