"""All of a unit's bare messages from some entry on, a stretch at a time."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from phaselog.live.skim.windows import AT_ONCE, GROWTH, read_windows
from phaselog.sources.journal.query import Stretch
from phaselog.sources.journal.walk import Walk

MOST_ENTRIES = 1 << 15
_ABOUT_BYTES = 1 << 21
_AHEAD = 2
_TRIES_OF_WINDOWS = 3  # in a row, without one that could be used


class Stretches:
    """Where other processes read them, they keep ahead. Their sizes grow, since the rest may prove unneeded."""

    def __init__(self, walk: Walk, after: str, first_size: int) -> None:
        self._walk = walk
        self._first = after, (first := walk.stretch(after, first_size))
        self.are_few = first.entries < first_size
        has_plain_lines = first.text.count(b"\n") == first.entries
        self._may_use_windows = has_plain_lines and walk.has_windows and AT_ONCE > 1
        self._rest = iter(()) if self.are_few else self._read_after(after, first)
        self._reader = ThreadPoolExecutor(1)
        self._coming: deque[Future[tuple[str, Stretch] | None]] = deque()

    def read_ahead(self) -> None:
        """It does nothing where this process would have to do the reading itself."""
        while self._walk.runs_apart and len(self._coming) < _AHEAD:
            self._coming.append(self._reader.submit(lambda: next(self._rest, None)))

    def __iter__(self) -> Iterator[tuple[str, Stretch]]:
        """Each with the cursor that it follows."""
        self.read_ahead()
        yield self._first
        if not self._coming:
            yield from self._rest
        while self._coming and (found := self._coming.popleft().result()):
            self.read_ahead()
            yield found

    def close(self) -> None:
        self._reader.shutdown(wait=False, cancel_futures=True)

    def _read_after(self, after: str, stretch: Stretch) -> Iterator[tuple[str, Stretch]]:
        """By windows of time where they can be used, and by counts of entries elsewhere."""
        tries = _TRIES_OF_WINDOWS if self._may_use_windows and self._walk.has_one_line_to_an_entry(after) else 0
        while True:
            if tries:
                tries -= 1
                for found in read_windows(self._walk, after, stretch, _fitting):
                    (after, stretch), tries = found, _TRIES_OF_WINDOWS
                    yield found
            size = min(stretch.entries * GROWTH, _fitting(stretch))
            after, stretch = stretch.last, self._walk.stretch(stretch.last, size)
            yield after, stretch
            if stretch.entries < size:
                return


def _fitting(stretch: Stretch) -> int:
    """How many entries like these to fetch at once."""
    return min(1 + stretch.entries * _ABOUT_BYTES // (1 + len(stretch.text)), MOST_ENTRIES)
