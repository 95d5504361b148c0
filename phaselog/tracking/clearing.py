"""Finds a line that clears a sign of trouble before it can become a wedge, so that the signs up to it can go unread.

It takes the latest such line that it can, so there is one hop for every two minutes of a log.
"""

import re
from itertools import islice

from phaselog.encoding import LENIENT
from phaselog.library.library import Library
from phaselog.library.schema import Pattern
from phaselog.lines.line import Line
from phaselog.tracking.haystack import Haystack
from phaselog.tracking.health import WEDGED_AFTER
from phaselog.tracking.server import Server

_TRIES = 8
_QUICK_HOPS = 32
_IN_TIME = WEDGED_AFTER - 1
_TIME_OF_DAY = re.compile(rb"(?<![\d:])(\d\d:\d\d:\d\d)(?![\d:])(?:[.,]\d+)?")


class Clearing:
    def __init__(self, library: Library, haystack: Haystack) -> None:
        self._library, self._haystack = library, haystack
        self._clearers = [pattern for pattern in library.patterns if pattern.clears]
        self._hop = 1 << 12  # about how many bytes the log writes while a trouble may last

    def find(self, server: Server, trouble: Pattern, start: int, cleared: int) -> int:
        """Where a line after `start` begins that clears it in time, or -1. `cleared` is where the last one began."""
        block = self._haystack.block
        # The line that last cleared it has been decoded already, and it cannot have begun before that.
        timed = cleared if cleared >= 0 and start - cleared < self._hop // 4 else start
        if (began := self._time_at(server, timed, timed)) is None:
            return -1
        low = block.line_end(start)
        for _ in range(_TRIES):
            high = self._a_hop_from(low)
            found = self._any_clearing(server, trouble, low, high)
            time = self._time_at(server, start, found if found >= 0 else high - 1)
            if time is None or time < began:
                break
            if self._is_in_time(time - began) and found >= 0:
                return self._hop_on(server, self._clearers[0], found)
        return -1

    def _hop_on(self, server: Server, pattern: Pattern, found: int) -> int:
        """Go on to later lines of this pattern without taking their prefixes apart.

        One that has the same prefix but for its times of day is the same server's, and of the same day.
        """
        block, line = self._haystack.block, self._haystack.peek(server, found)[0]
        raw, message = block.line(found).rstrip(), line.text.encode()
        if not (line.stamp and raw.endswith(message) and _TIME_OF_DAY.search(head := raw.removesuffix(message))):
            return found
        prefix, times = _with_any_times(head), _TIME_OF_DAY.findall(head)
        needle = next((each for each in pattern.needles if each in line.whole), "")
        for _ in range(_QUICK_HOPS):
            if not (later := self._last_like(line, prefix, pattern, needle, block.line_end(found))):
                break
            steps = [_seconds(after) - _seconds(before) for before, after in zip(times, later.groups(), strict=True)]
            if min(steps) < 0:
                break
            if self._is_in_time(max(steps)):
                found, times = later.start(), list(later.groups())
        return found

    def _last_like(
        self, line: Line, prefix: re.Pattern[bytes], pattern: Pattern, needle: str, low: int
    ) -> re.Match[bytes] | None:
        """The prefix of such a line, within a hop."""
        block = self._haystack.block
        for start in islice(self._haystack.starts_back(needle, low, self._a_hop_from(low)), _TRIES):
            if found := prefix.match(block.data, start):
                text = block.data[found.end() : block.line_end(start)].decode(errors=LENIENT).strip()
                whole = line.whole.rstrip().removesuffix(line.text) + text
                hits = self._library.match(text, whole, line.program, frozenset([pattern]))
                if text.isprintable() and any(hit.pattern is pattern for hit in hits):
                    return found
        return None

    def _a_hop_from(self, position: int) -> int:
        block = self._haystack.block
        return block.line_end(min(position + self._hop, block.end - 1))

    def _is_in_time(self, seconds: float) -> bool:
        """It also fits the next hop's length to that of this one."""
        if seconds >= _IN_TIME:
            self._hop = self._hop * 2 // 3 + 1
        elif seconds < WEDGED_AFTER * 0.75:
            self._hop = min(self._hop * 5 // 4, self._haystack.block.end)
        return seconds < _IN_TIME

    def _any_clearing(self, server: Server, trouble: Pattern, low: int, high: int) -> int:
        for pattern in [each for each in self._clearers if trouble.trouble in each.clears]:
            if (found := self._haystack.last_matching(server, [pattern], low, high)) >= 0:
                self._clearers.sort(key=lambda each: each is not pattern)  # it is the likeliest next time too
                return found
        return -1

    def _time_at(self, server: Server, low: int, position: int) -> float | None:
        """That of the line at `position`, or else of the last stamp before it."""
        assert server.run
        haystack, block = self._haystack, self._haystack.block
        lines = haystack.peek(server, block.line_start(low, position))
        if lines and (time := server.run.clock.time_of(lines[0])) is not None:
            return time
        stamped = haystack.last_stamped(server, low, block.line_end(position))
        return server.run.clock.time_of(stamped[1]) if stamped else None


def _with_any_times(prefix: bytes) -> re.Pattern[bytes]:
    between = _TIME_OF_DAY.split(prefix)[::2]
    return re.compile(_TIME_OF_DAY.pattern.join(map(re.escape, between)))


def _seconds(time_of_day: bytes) -> int:
    return int(time_of_day[:2]) * 3600 + int(time_of_day[3:5]) * 60 + int(time_of_day[6:])
