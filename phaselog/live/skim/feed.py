"""A unit's journal as a feed that leaves out the entries which cannot matter."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import date, datetime
from typing import TYPE_CHECKING

from phaselog.library.library import Library
from phaselog.sources.feed import Piece, Skipped
from phaselog.sources.journal.query import Entry, as_line, time_of
from phaselog.sources.journal.reader import Journal
from phaselog.tracking.tracker import Context, LogTracker

if TYPE_CHECKING:
    from phaselog.live.skim.scout import Scout, Span
    from phaselog.live.skim.shortcut import Shortcut
    from phaselog.live.skim.stretches import Stretches

# In entries:
BEGINNING = 500  # always read
WORTH_SKIMMING = 4000  # after those
WORTH_SKIPPING = 400
MAX_BEGINNING = 10_000  # kept, to know the start's processes and markers by
_NOT_YET = b""  # gives the other sources, the view and a timeout their turn


class Skim:
    """It skips only while the tracker of whole entries agrees with the scout, and no line between could matter."""

    def __init__(self, journal: Journal, library: Library) -> None:
        self.name, self.notes = journal.name, journal.notes
        self._journal, self._walk, self._library = journal, journal.walk, library
        self._context = Context(library, journal.name, date.today(), is_one_unit=True)
        self._tracker, self._is_shared = LogTracker(self._context), False
        self._beginning: list[bytes] = []
        self._count = 0  # of the entries so far, as their numbers go
        self._has_told = False
        self._pieces = self._skim()

    def share(self, tracker: LogTracker) -> None:
        """Ask the reader's tracker, to save feeding a second. It must take each piece before the next is read."""
        self._tracker, self._is_shared = tracker, True

    def read(self) -> Piece:
        piece = next(self._pieces, None)
        return self._journal.read() if piece is None else piece

    def _skim(self) -> Generator[Piece, None, None]:
        while self._count < BEGINNING or not self._tracker.is_at_rest():
            if not (yield from self._read_on()):
                return
        self._walk = self._journal.walk.kept_to(self._journal.last_read)
        if scout := (yield from self._send_scout()):
            yield from self._read_spans(scout, scout.spans())

    def _send_scout(self) -> Generator[Piece, None, "Scout | None"]:
        """None where so little is left that reading it is as quick."""
        from phaselog.live.skim.scout import Scout

        with self._rest() as rest:
            if rest.are_few:
                return None
            shortcut = self._shortcut()
            if not (shortcut and shortcut.work_at_the_end):  # all of the rest is likely to be needed
                rest.read_ahead()
            scout = Scout(replace(self._context, is_one_unit=False, events=[]))
            for _ in scout.scan_beginning(self._journal.walk, self._journal.first_entry(), self._count):
                yield _NOT_YET
            if not (shortcut and self._may_skip(scout) and self._take(shortcut)):
                yield from self._scan(scout, rest)
                return scout
        with self._rest() as rest:
            yield from self._scan(scout, rest)
        return scout

    def _scan(self, scout: "Scout", rest: "Stretches") -> Iterator[Piece]:
        for _ in scout.scan_rest(rest):
            yield _NOT_YET
            yield from self._read_spans(scout, scout.early_spans())

    def _rest(self) -> "closing[Stretches]":
        from phaselog.live.skim.stretches import Stretches

        return closing(Stretches(self._walk, self._journal.last_read["__CURSOR"], WORTH_SKIMMING))

    def _read_on(self) -> Generator[Piece, None, bool]:
        """Hand out the next piece. False at the journal's end."""
        piece = self._journal.read()
        yield piece
        if not isinstance(piece, bytes):
            return False
        if self._count == len(self._beginning) < MAX_BEGINNING:
            self._beginning += piece.split(b"\n")[:-1]
        self._count += piece.count(b"\n")
        if not self._is_shared:
            self._tracker.feed(piece)
        return True

    def _may_skip(self, scout: "Scout", to: int | None = None) -> bool:
        if sorted(run.state for run in self._tracker.statuses()) != scout.states_at(self._count):
            return False
        if self._tracker.is_at_rest():
            return True
        return to is not None and self._tracker.is_timing_a_trouble() and scout.has_lasting_trouble(self._count, to)

    def _shortcut(self) -> "Shortcut | None":
        from phaselog.live.skim.shortcut import Shortcut

        runs = self._tracker.statuses()
        # A daemon loads models anew in one process, and a run that is not the first shows that starts go unannounced.
        if [run.state for run in runs] != ["serving"] or self._tracker.daemon_urls or self._tracker.runs_begun > 1:
            return None
        return Shortcut(self._walk, self._library, self._tracker.snapshot(runs[0].index), self._beginning)

    def _take(self, shortcut: "Shortcut") -> bool:
        here = self._journal.last_read
        if there := shortcut.find(here):
            self._journal.go_on_after(there)
            times = " to ".join(f"{time_of(entry).astimezone():%F %T}" for entry in (here, there))
            self._tell(f"passed over {times}, which line numbers leave out")
        return there is not None

    def _tell(self, what: str) -> None:
        if not self._has_told:
            self._has_told = True
            self.notes.append(f"{self.name}: {what}; --all reads everything")

    def _read_spans(self, scout: "Scout", spans: list["Span"]) -> Iterator[Piece]:
        for span in spans:
            while self._count < span.last:
                if span.first - self._count > WORTH_SKIPPING and self._may_skip(scout, span.first):
                    yield from self._skip_to(scout.entry(self._walk, span.first - 1), span.first - 1)
                if not (yield from self._read_on()):
                    return

    def _skip_to(self, entry: Entry, number: int) -> Iterator[Piece]:
        """What systemd has said meanwhile is handed out, as the scout cannot tell that from the server's own words."""
        told = self._walk.about_the_unit(self._journal.last_read, entry)
        data, skipped = b"".join(map(as_line, told)), number - self._count - len(told)
        self._journal.go_on_after(entry)
        if not self._is_shared:
            self._tracker.feed(data)
            self._tracker.skip(skipped)
        self._count = number
        self._tell("most entries after its start were only searched")
        yield data
        yield Skipped(skipped)

    def written_at(self) -> datetime | None:
        return self._journal.written_at()

    def fileno(self) -> int | None:
        return self._journal.fileno()

    def close(self) -> None:
        self._pieces.close()
        self._journal.close()
