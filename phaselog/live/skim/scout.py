"""Tracks a unit's bare messages, to learn which of its entries must be read in full."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from phaselog.live.skim.stretches import MOST_ENTRIES, Stretches
from phaselog.results import Event, RunEvent, StallEvent, State, StateEvent
from phaselog.sources.journal.query import Entry, Stretch
from phaselog.sources.journal.walk import Walk
from phaselog.tracking.tracker import Context, LogTracker

_LEAD = 300  # entries before a line that matters: enough for the traceback above an error
# Entries on each side of an ending. Without the journal's stamps, the scout may take the wrong error for its cause.
AROUND_AN_ENDING = 3000
_READY_RUNS = 9  # the latest, and as many before it as its time left and its limits are judged by


class Span(NamedTuple):
    """Entries by their numbers, both ends included."""

    first: int
    last: int


class _Scanned(NamedTuple):
    """A stretch, and how many entries and lines came before it."""

    after: str  # a cursor
    last: str  # that of its last entry
    entries: int
    entries_before: int
    lines_before: int
    slack: int  # by how much a line's number may be off its entry's, through messages of several lines


class Scout:
    def __init__(self, context: Context) -> None:
        """`context` must ask for events."""
        self._tracker = LogTracker(context)
        self._scanned: list[_Scanned] = []
        self._entries = self._lines = 0
        self._marks: list[Span] = []
        self._endings: dict[str, Span] = {}  # of each server's latest run
        self._wedges: list[Span] = []
        self._troubles: list[Span] = []  # each up to where it became a wedge
        self._changes: dict[str, list[tuple[int, State]]] = {}  # for each server, from which entry on
        self._run_begins = 0
        self._ready_runs_begin: list[int] = []

    def scan_beginning(self, walk: Walk, first: Entry, count: int) -> Iterator[None]:
        """Catch up with the entries that have been read. Like `scan_rest`, it yields after each stretch."""
        cursor, after = first["__CURSOR"], False
        while self._entries < count:
            stretch = walk.stretch(cursor, min(MOST_ENTRIES, count - self._entries), after=after)
            if not stretch.entries:
                return
            self._take(cursor, stretch)
            cursor, after = stretch.last, True
            yield

    def scan_rest(self, stretches: Stretches) -> Iterator[None]:
        for after, stretch in stretches:
            self._take(after, stretch)
            yield

    def spans(self) -> list[Span]:
        """What to read in full, in the order of their first entries. They may overlap."""
        # Work seems to withdraw an ending, unless the lines that have just repeated that ending are read with it.
        lead = _LEAD if self._endings else 0
        standing = (self._around(line, lead=lead) for line in self._tracker.standing_lines())
        marks = [*self._marks, *self._endings.values(), *standing]
        marks.append(Span(self._entries - _LEAD, self._entries))
        # A daemon may have loaded models thousands of times.
        has_old_runs = len(self._changes) == 1 and len(self._ready_runs_begin) > _READY_RUNS
        oldest = self._ready_runs_begin[-_READY_RUNS] if has_old_runs else 0
        return sorted(mark for mark in marks if mark.last >= oldest)

    def early_spans(self) -> list[Span]:
        """Those up to the only run's ending or wedge. They are sure to be needed, so can be read during the scan."""
        costly = [span for span in (*self._endings.values(), *self._wedges) if span.last <= self._entries]
        if not costly or self._tracker.runs_begun > 1:
            return []
        return [span for span in self.spans() if span.first <= max(costly).first]

    def has_lasting_trouble(self, first: int, last: int) -> bool:
        """Whether one went on from the first of these entries to the last."""
        return any(each.first <= first and last <= each.last for each in self._troubles)

    def states_at(self, number: int) -> list[State]:
        """Those of its servers, once that entry had been read."""
        states = []
        for changes in self._changes.values():
            if count := bisect_right(changes, number, key=lambda change: change[0]):
                states.append(changes[count - 1][1])
        return sorted(states)

    def entry(self, walk: Walk, number: int) -> Entry:
        """One of those that `scan_rest` has seen. It is reached from the nearer end of its stretch."""
        scanned = self._scanned[bisect_right(self._scanned, number, key=lambda each: each.entries_before) - 1]
        steps = number - scanned.entries_before
        if steps > scanned.entries / 2:
            return walk.step(scanned.last, scanned.entries - steps, reverse=True)
        return walk.step(scanned.after, steps)

    def _take(self, after: str, stretch: Stretch) -> None:
        lines = stretch.text.count(b"\n")
        slack = abs(lines - stretch.entries)
        self._scanned.append(_Scanned(after, stretch.last, stretch.entries, self._entries, self._lines, slack))
        self._entries += stretch.entries
        self._lines += lines
        self._tracker.feed(stretch.text)
        for event in self._tracker.take_events():
            self._note(event, event.line or 1)

    def _note(self, event: Event, line: int) -> None:
        if isinstance(event, RunEvent):
            self._run_begins = self._around(event.start_line).last
            self._marks += [self._around(event.start_line), self._around(line)]
            self._endings.pop(event.source, None)
            self._change(event.source, line, "starting")
        elif isinstance(event, StallEvent):
            self._marks += [self._around(event.since_line), self._around(line)]
            if event.kind == "wedged":
                self._wedges.append(self._around(line))
            if event.kind == "wedged" and not event.resolved:
                self._troubles.append(Span(self._around(event.since_line).last, self._around(line).first))
        elif isinstance(event, StateEvent):
            self._marks.append(self._around(line))
            if event.state in ("failed", "stopped"):
                self._endings.setdefault(event.source, self._around(line, AROUND_AN_ENDING, AROUND_AN_ENDING))
            else:
                self._endings.pop(event.source, None)
            if event.failure and event.failure.line:
                self._marks.append(self._around(event.failure.line, _LEAD))
            if event.state == "serving" and self._run_begins not in self._ready_runs_begin[-1:]:
                self._ready_runs_begin.append(self._run_begins)
            self._change(event.source, line, event.state)

    def _change(self, source: str, line: int, state: State) -> None:
        self._changes.setdefault(source, []).append((self._place(line)[0], state))

    def _around(self, line: int, trail: int = 0, lead: int = _LEAD) -> Span:
        number, slack = self._place(line)
        return Span(number - slack - lead, number + slack + trail)

    def _place(self, line: int) -> tuple[int, int]:
        """The number of a line's entry, give or take so many."""
        scanned = self._scanned[max(0, bisect_right(self._scanned, line - 1, key=lambda each: each.lines_before) - 1)]
        return scanned.entries_before + line - scanned.lines_before, scanned.slack
