"""Reads a unit's bare messages with several journalctl at once, each for one window of time.

The journal can find a time at once, but a count of entries only by walking. A window is used only if it ends on the
very entry that the next one follows, so a clock that was set loses nothing.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from typing import NamedTuple

from phaselog.sources.journal.query import Entry, Stretch, time_of
from phaselog.sources.journal.walk import Walk

AT_ONCE = min(os.cpu_count() or 1, 4)
GROWTH = 4  # from one stretch to the next
_MOST_BYTES = 1 << 22


class _Window(NamedTuple):
    after: str  # a cursor
    width: timedelta
    stretch: Future[Stretch | None]


def read_windows(
    walk: Walk, after: str, stretch: Stretch, fitting: Callable[[Stretch], int]
) -> Iterator[tuple[str, Stretch]]:
    """What follows `stretch`, until the journal ends or a window cannot be used.

    Like `stretch`, each comes with the cursor that it follows. `fitting` tells how many entries to aim at.
    """

    def next_width(width: timedelta, held: Stretch) -> timedelta:
        return width * min(fitting(held) / held.entries, GROWTH)

    edge, end = walk.step(stretch.last, 0), walk.last()
    width = next_width(time_of(edge) - time_of(walk.step(after, 0)), stretch)
    coming: deque[_Window] = deque()
    with ThreadPoolExecutor(AT_ONCE) as readers:
        while True:
            while len(coming) <= AT_ONCE and (next_edge := _next_edge(walk, edge, width, end)):
                reading = readers.submit(walk.window, edge["__CURSOR"], next_edge, _MOST_BYTES)
                coming.append(_Window(edge["__CURSOR"], time_of(next_edge) - time_of(edge), reading))
                edge = next_edge
            if not coming or not (found := (window := coming.popleft()).stretch.result()):
                return
            yield window.after, found
            width = next_width(window.width, found)


def _next_edge(walk: Walk, edge: Entry, width: timedelta, end: Entry) -> Entry | None:
    if width <= timedelta() or time_of(edge) >= time_of(end):
        return None
    left = time_of(end) - time_of(edge)
    width = min(width, max(width / GROWTH, left / AT_ONCE))  # so that all readers finish at about one time
    return walk.first_since(time_of(edge) + min(width, left))
