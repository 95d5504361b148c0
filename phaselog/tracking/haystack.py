"""Finds a server's lines in a block, from the end back, and decodes only those that are likely to be the one."""

from collections.abc import Iterator

from phaselog.library.library import Library
from phaselog.library.literals import required_words
from phaselog.library.schema import Pattern
from phaselog.lines.block import Block
from phaselog.lines.line import Line
from phaselog.lines.shapes import Kind, Shapes
from phaselog.lines.splitter import Splitter
from phaselog.lines.stamps import Stamp, last_possible_stamp
from phaselog.tracking.server import Server

_TRIES = 200  # lines that are decoded in vain before a search gives up
_PATIENCE = 32  # lines that hold a pattern's text in vain before a rarer one is chosen
_NEAR_BYTES = 1 << 14
_UPTIME = Stamp(0, uptime=True)
_SAMPLE_BYTES = 1 << 18


class Haystack:
    def __init__(self, library: Library, splitter: Splitter) -> None:
        self._library, self._splitter = library, splitter
        self.shapes = Shapes(library, splitter.peek)
        self._texts: dict[Pattern, list[str]] = {}  # where a pattern's own have proved frequent
        self.begin(Block(b"", {}))

    def begin(self, block: Block) -> None:
        self.block = block
        self._peeked: dict[int, list[Line]] = {}

    def last_matching(self, server: Server, patterns: list[Pattern], low: int, high: int) -> int:
        """Where a server's last line begins that one of the patterns applies to, or -1."""
        last, high = -1, self._after_its_last_line(server, low, high)
        near = self.block.line_start(low, max(low, high - _NEAR_BYTES))
        # One pattern's last line is mostly near the end, and then the others need not be looked for before it.
        for begin, end in ((near, high), (low, near)):
            for pattern in patterns if last < 0 else ():
                last = max(
                    last,
                    self._last_of(server, pattern, self._texts.get(pattern, pattern.needles), max(begin, last), end),
                )
        return last

    def rarest_texts(self, pattern: Pattern, around: int) -> list[str]:
        """Of the texts that a pattern's lines must hold, those that other lines hold least often in this log."""
        choices = [pattern.needles, *([word] for word in required_words(pattern.match))]
        return min(filter(None, choices), key=lambda texts: self.count_around(texts, around), default=[])

    def count_around(self, texts: list[str], position: int) -> int:
        low, high = max(0, position - _SAMPLE_BYTES), min(self.block.end, position + _SAMPLE_BYTES)
        return sum(self.block.count(text, low, high) for text in texts)

    def _last_of(self, server: Server, pattern: Pattern, texts: list[str], low: int, high: int) -> int:
        last = -1
        for text in texts or [""]:
            tries = _TRIES
            for seen, start in enumerate(self.starts_back(text, max(low, last), high)):
                if seen == _PATIENCE and pattern not in self._texts:
                    self._texts[pattern] = self.rarest_texts(pattern, start)
                    return self._last_of(server, pattern, self._texts[pattern], low, high)
                if kind := self._kind_that_may_match(server, pattern, start):
                    if any(self._applies(server, pattern, line, kind) for line in self.peek(server, start)):
                        last = start
                    if last == start or not (tries := tries - 1):
                        break
        return last

    def _kind_that_may_match(self, server: Server, pattern: Pattern, start: int) -> Kind | None:
        raw = self.block.line(start)
        plain = self.block.spelled_out(raw)
        if server.name.encode() not in plain:
            return None
        kind = self.shapes.kind(raw, plain, (pattern,))
        return kind if kind.patterns_in(plain) else None

    def _applies(self, server: Server, pattern: Pattern, line: Line, kind: Kind) -> bool:
        if not kind.is_sure:
            hits = self._library.match(line.text, line.whole, line.program, frozenset([pattern]))
            if not any(hit.pattern is pattern for hit in hits):
                return False
        return bool(server.run and server.run.applies(pattern, line))

    def last_stamped(self, server: Server, low: int, high: int) -> tuple[int, Line] | None:
        assert server.run
        clock = server.run.clock
        if server.run.life.was_ready and not clock.is_stamped:  # a start without any stamp is a log without
            low = self.block.line_start(low, max(low, high - _NEAR_BYTES))
        for _ in range(_TRIES):
            high = self._after_its_last_line(server, low, high)
            if (position := last_possible_stamp(self.block.data, low, high, clock.axis.fits(_UPTIME))) < 0:
                break
            high = self.block.line_start(low, position)
            for line in self.peek(server, high):
                if line.stamp and clock.axis.fits(line.stamp):
                    return high, line
        return None

    def last_spoken(self, server: Server, low: int, high: int) -> tuple[int, Line] | None:
        """Its last line that is not empty."""
        starts = zip(self.starts_back(server.name, low, high), range(_TRIES), strict=False)
        return next(((start, line) for start, _ in starts for line in self.peek(server, start) if line.text), None)

    def peek(self, server: Server, start: int) -> list[Line]:
        """The messages of a line, the last first; none if it is another server's."""
        if start not in self._peeked:
            self._peeked[start] = self._splitter.peek(self.block.line(start))[::-1]
        return [
            line for line in self._peeked[start] if (line.host, line.tag) == (server.identity.host, server.identity.tag)
        ]

    def _after_its_last_line(self, server: Server, low: int, high: int) -> int:
        start = next(self.starts_back(server.name, low, high), None)
        return low if start is None else self.block.line_end(start)

    def starts_back(self, text: str, low: int, high: int) -> Iterator[int]:
        """Where the lines that hold a text begin, from the last back."""
        while high > low and (position := self.block.rfind(text, low, high) if text else high - 1) >= 0:
            high = self.block.line_start(low, position)
            yield high
