"""The fast path: in a block of whole lines, reads only those that can change the timeline.

`needs.py` says which those are, and `lookout.py` finds them. Of each stretch between two of them a few more are read:
the last with a stamp, and the last of each kind of which only the last counts. A traceback is read whole. While a
server starts, a stretch whose stamps span a gap's length is halved until the gap is found. So the result is that of
reading every line, provided that stamps within a long unmatched stretch do not run forward and then back.
"""

import re
from collections.abc import Callable

from phaselog.encoding import LENIENT
from phaselog.library.schema import Pattern
from phaselog.lines.block import Block
from phaselog.lines.line import Line
from phaselog.lines.peel import printable
from phaselog.lines.splitter import RECENT_LINES, Splitter
from phaselog.tracking.context import Context
from phaselog.tracking.faults import LAST_LINES
from phaselog.tracking.lookout import Lookout
from phaselog.tracking.repeats import Repeats
from phaselog.tracking.routine import ROUTINE_REACH
from phaselog.tracking.run import TrackedRun
from phaselog.tracking.server import Server
from phaselog.tracking.servers import Servers

_WORTH_SKIPPING = 1 << 10
_WORTH_SKIPPING_IN_A_START = 1 << 12
_FEW_SERVERS = 8
_LINES_OF_A_CAUSE = ROUTINE_REACH + 50  # before a death; an error's frames stand above it
_AFTERMATH_STEP = 1 << 16
_RECENT_BYTES = 1 << 18
_CONTINUED = 1 << 14  # Docker stores a longer line in parts of this size
# Asking a server what it needs costs about as much as reading this much. So where nothing could be passed over, that
# much is read for each server before they are asked again.
_BYTES_PER_ASKING = 32
# The longer nothing could be passed over, the more is read before the next try: one part in so many of that length.
_PATIENCE = 64
_MOST_UNASKED = 1 << 13
_FRACTION = re.compile(rb"\d\d:\d\d:\d\d[.,](\d{1,9})")


class FastPath:
    def __init__(self, context: Context, splitter: Splitter, servers: Servers) -> None:
        self._splitter, self._servers = splitter, servers
        self._lookout = Lookout(context.library, splitter)
        self._lookahead = Lookout(context.library, splitter)  # for the first lines of the next block
        self._repeats = Repeats(context, splitter, servers)

    def feed(self, data: bytes, coming: bytes) -> None:
        position = 0
        if len(data) >= _WORTH_SKIPPING:
            self._lookout.begin_next(data, coming)
            position = self._search(coming)
            self._lookout.begin(Block(b"", {}))
        self._splitter.feed(data[position:])

    def _search(self, coming: bytes) -> int:
        block, splitter, position = self._lookout.block, self._splitter, 0
        last_line, last_passed = block.line_start(0, block.end - 1), 0
        while block.end - position >= _WORTH_SKIPPING:
            stop = position
            if splitter.between_lines and splitter.number > self._servers.reads_until():
                servers = [server for server in self._servers if server.run]
                stop = min(self._lookout.next_needed(position, servers, self._horizon(position)), last_line)
                # The last block may have ended in such an error.
                may_be_a_cause = self._lookout.passed_routine or (not last_passed and self._has_routine_errors())
                if may_be_a_cause and stop == last_line:
                    may_be_a_cause = not self._stays_calm(block.data[stop:], coming, servers)
                if (passed := self._pass(position, stop, servers, may_be_a_cause)) == position:
                    in_vain = min((position - last_passed) // _PATIENCE, _MOST_UNASKED)
                    stop = max(stop, position + max(in_vain, _BYTES_PER_ASKING * len(servers)))
                else:
                    last_passed = passed
                position = passed
            elif len(self._servers) > _FEW_SERVERS:
                stop = position + _BYTES_PER_ASKING * len(self._servers)
            elif splitter.between_lines:
                stop = position = self._pass_frames(position)
            stop = block.line_end(min(stop, block.end - 1))
            splitter.feed(block.data[position:stop])
            position = self._repeats.pass_over(block, stop)
        return position

    def _has_routine_errors(self) -> bool:
        return any(run.faults.has_routine_errors for run in self._servers.latest_runs())

    def _stays_calm(self, rest: bytes, coming: bytes, servers: list[Server]) -> bool:
        """Whether no line is needed so soon after this block that an error in it could be the cause."""
        seam = self._lookahead.block_of(rest + coming[:_RECENT_BYTES])
        if (high := seam.lines_ahead(0, _LINES_OF_A_CAUSE)) == seam.end:
            return False
        self._lookahead.begin_after(self._lookout, seam.data[:high])
        return self._lookahead.next_needed(0, servers, high) == high

    def _horizon(self, position: int) -> int:
        """How far to search before asking the servers again. One that has just ended will soon need much less."""
        block, number = self._lookout.block, self._splitter.number
        if any(run.life.over and not run.is_settled(number) for run in self._servers.latest_runs()):
            return block.line_end(min(position + _AFTERMATH_STEP, block.end - 1))
        return block.end

    def _pass_frames(self, low: int) -> int:
        """After a frame, hand over at once the indented lines that have its prefix and its second, all but the last."""
        block = self._lookout.block
        prefix, indented, _ = block.data[block.line_start(0, max(0, low - 1)) : low].partition(b'  File "')
        if not indented:
            return low
        servers = [server for server in self._servers if server.run]
        readers = (server.run.faults.tracebacks for server in servers if server.run)
        if not (reader := next((each for each in readers if each.is_at_frame(self._splitter.number - 1)), None)):
            return low
        last = high = low
        is_indented = _like(prefix + b"  ")
        while high < block.end and is_indented(block.data, high):
            last, high = high, block.line_end(high)
        last = min(last, self._lookout.next_needed(low, servers, last)) if last > low else low
        lines = block.data[low:last].splitlines()
        if len(lines) != block.count_lines(low, last):  # it has a bare carriage return
            return low
        reader.see_more([printable(line[len(prefix) :].decode(errors=LENIENT)) for line in lines])
        self._splitter.number += len(lines)
        return last

    def _pass(self, low: int, high: int, servers: list[Server], may_be_a_cause: bool) -> int:
        """Get past a stretch in which no line must be read, and return where reading goes on.

        The next line may be a death. A routine error before it `may_be_a_cause`, as may any last words of a start.
        """
        if high - low < _WORTH_SKIPPING * max(1, len(servers)):
            return low
        block = self._lookout.block
        is_starting = any(server.run and server.run.life.starting for server in servers)
        worth = _WORTH_SKIPPING_IN_A_START if is_starting else _WORTH_SKIPPING
        if may_be_a_cause:
            high = block.lines_back(low, high, _LINES_OF_A_CAUSE)
        elif is_starting:
            high = block.lines_back(low, high, LAST_LINES)
        while high > low and high - (before := block.line_start(low, high - 1)) > _CONTINUED:
            high = before
        if high - low < worth * max(1, len(servers)):
            return low
        self._skip(low, high, servers, worth)
        if self._lookout.passed_routine:
            for run in self._servers.latest_runs():
                run.faults.drop_half_read()
        return high

    def _skip(self, low: int, high: int, servers: list[Server], worth: int) -> None:
        block = self._lookout.block
        middle = block.line_start(low, (low + high) // 2)
        wanted = self._wanted(low, high, servers) if high - low >= worth else None
        if wanted is not None:
            for start in sorted(wanted):
                self._pass_unread(low, start)
                low = block.line_end(start)
                self._splitter.feed(block.data[start:low])
            self._pass_unread(low, high)
        elif high - low < worth or middle == low:
            self._splitter.feed(block.data[low:high])
        else:
            self._skip(low, middle, servers, worth)
            self._skip(middle, high, servers, worth)

    def _pass_unread(self, low: int, high: int) -> None:
        block = self._lookout.block
        if high > low:
            near = block.line_end(high - _RECENT_BYTES) if high - low > _RECENT_BYTES else low
            last_lines = block.data[block.lines_back(near, high, RECENT_LINES) : high]
            self._splitter.pass_over(block.count_lines(low, high), last_lines)

    def _wanted(self, low: int, high: int, servers: list[Server]) -> set[int] | None:
        """Where the lines to read begin, or None if a gap may lie or begin in the stretch."""
        # A wrapper's last stamp is now for all of the servers.
        wanted = {self._lookout.block.line_start(low, high - 1)} if len(self._servers) > 1 else set()
        for server in servers:
            assert server.run
            find = self._wanted_in_a_start if server.run.life.starting else self._wanted_after_it
            if (starts := find(low, high, server, server.run)) is None:
                return None
            wanted.update(starts)
        return wanted

    def _wanted_in_a_start(self, low: int, high: int, server: Server, run: TrackedRun) -> list[int] | None:
        haystack = self._lookout.haystack
        stamped, spoken = haystack.last_stamped(server, low, high), haystack.last_spoken(server, low, high)
        if spoken and any(hit.pattern.heartbeat for hit in server.match(spoken[1])):
            return None  # the last progress lies before it
        starts = [start for start, _ in filter(None, (stamped, spoken))]
        return None if starts and _may_hold_gap(run, stamped[1] if stamped else None) else starts

    def _wanted_after_it(self, low: int, high: int, server: Server, run: TrackedRun) -> list[int]:
        """The last line of each kind, and the last of all, each with the last stamp up to it."""
        lookout, haystack = self._lookout, self._lookout.haystack
        kinds: dict[object, list[Pattern]] = {}
        for pattern in lookout.last_only(run.standing(self._splitter.number)):
            for kind in filter(None, (pattern.traffic, pattern.trouble, pattern.fault)):
                kinds.setdefault(kind, []).append(pattern)
        found = (haystack.last_matching(server, patterns, low, high) for patterns in kinds.values())
        starts = [start for start in found if start >= 0]
        if run.life.over:
            return starts  # its clock moves only with the lines that it needs
        spoken = haystack.last_spoken(server, low, high)
        ends = [*map(lookout.block.line_end, starts), high] if haystack.last_stamped(server, low, high) else []
        stamped = (haystack.last_stamped(server, low, end) for end in ends)
        return [*starts, *(each[0] for each in (spoken, *stamped) if each)]


def _like(prefix: bytes) -> Callable[[bytes, int], bool]:
    """Tells whether a text has this prefix at a position, but for the fraction of its first stamp."""
    if not (found := _FRACTION.search(prefix)):
        return lambda data, at: data.startswith(prefix, at)
    low, high = found.span(1)
    head, tail = prefix[:low], prefix[high:]
    return lambda data, at: (
        data.startswith(head, at) and data[at + low : at + high].isdigit() and data.startswith(tail, at + high)
    )


def _may_hold_gap(run: TrackedRun, last_stamped: Line | None) -> bool:
    silence = run.stalls.silence
    time = run.clock.time_of(last_stamped) if last_stamped else run.clock.last
    if time is None or silence.time is None:
        return last_stamped is not None
    return max(time, run.clock.last or time) - silence.time > silence.quiet_after
