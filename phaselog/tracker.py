"""The one core behind replay, follow, wait and run."""

from collections.abc import Iterable
from datetime import date, datetime

from phaselog.library.load import PathLike, load
from phaselog.lines.decoding import Decoder
from phaselog.lines.line import Line
from phaselog.lines.splitter import Splitter
from phaselog.lines.stamps import from_datetime
from phaselog.model import SCHEMA_VERSION, Event, Timeline
from phaselog.text import Duration, to_seconds
from phaselog.tracking.context import Context
from phaselog.tracking.skim import Skimmer
from phaselog.tracking.sources import Sources

BLOCK = 1 << 21


class Core:
    """A tracker with the further handles that phaselog's own sources and commands need."""

    def __init__(self, context: Context, stamp_on_arrival: bool = False) -> None:
        self.context = context
        self.notes: dict[str, None] = {}
        self.now: datetime | None = None
        self.decoder = Decoder()
        self.sources = Sources(context, self.note)
        self.splitter = Splitter(context.library, self._restamp if stamp_on_arrival else self.sources.see, self.note)
        self.skimmer = Skimmer(context.library, self.splitter, self.sources)

    def note(self, text: str) -> None:
        self.notes[text] = None

    def feed(self, data: bytes, at: datetime | None = None) -> None:
        self.splitter.arrived = at
        self.now = at or self.now
        for start in range(0, len(data), BLOCK):
            self.skimmer.feed(self.decoder.feed(data[start : start + BLOCK]))

    def tick(self, now: datetime) -> None:
        self.now = now
        self.splitter.feed(self.decoder.flush())
        for _, run in self.sources.live_runs():
            run.report.changes(now)

    def end_file(self) -> None:
        """What follows comes from another file, which may be saved in another form."""
        self.splitter.feed(self.decoder.end_file())
        self.splitter.close()

    def restart_numbering(self) -> None:
        """A followed file was replaced. Lines count from 1 again, as grep would, unless a start spans the two."""
        self.end_file()
        if not any(run.starting for _, run in self.sources.live_runs()):
            self.splitter.number = 1
            self.sources.file_number += 1

    def close(self) -> None:
        self.end_file()
        for _, run in self.sources.live_runs():
            run.conclude()
            run.report.changes(self.now)

    def caught_up(self, moment: datetime, unless_zoned: bool = False) -> None:
        """The last line of what was fed without an arrival time was written at `moment`."""
        for _, run in self.sources.live_runs():
            if not (unless_zoned and run.clock.zone is not None):
                run.caught_up(moment)

    def announce(self, program: str, text: str, at: datetime) -> None:
        """Take a word from outside the log, such as the kernel's. It has no line number."""
        line = Line(0, text, text, from_datetime(at), stamped_by="arrival", wrapped=True, program=program)
        self.sources.see(line)

    def _restamp(self, line: Line) -> bool:
        if line.arrived:
            line.stamp, line.inner_stamp, line.stamped_by = from_datetime(line.arrived), None, "arrival"
            line.wrapped, line.monotonic = True, None
        return self.sources.see(line)

    def timeline(self, latest_only: bool = False) -> Timeline:
        runs = self.sources.runs(self.now, latest_only)
        notes = [*self.notes, *self.idle_daemons()]
        as_of = self.now or last_moment(run.last_line_at for run in runs)
        return Timeline._of(schema_version=SCHEMA_VERSION, as_of=as_of, runs=runs, notes=notes)

    def idle_daemons(self) -> list[str]:
        daemons = (stream.daemon for stream in self.sources.streams.values() if stream.daemon and not stream.run)
        return [f"{self.context.library.title(daemon)} has started, and no model is loaded yet" for daemon in daemons]

    def take_events(self) -> list[Event]:
        events = [Event.model_construct(**fields) for fields in self.context.events or ()]
        if events:
            self.context.events = []
        return events


def last_moment(moments: Iterable[datetime | None]) -> datetime | None:
    """The latest of moments, of which some may have a zone and others not."""
    return max(filter(None, moments), key=lambda moment: moment.replace(tzinfo=None), default=None)


class Tracker:
    """Follows a log that is handed to it in pieces of any size. It does no I/O and keeps no time of its own.

    `stall_after` replaces the phases' limits. `baseline` holds earlier starts to judge the time left by. `patterns`
    names folders of further pattern files, which are read here and now. `today` gives stamps without a year theirs:
    the latest year that does not put them in the future.
    """

    def __init__(
        self,
        *,
        source: str = "-",
        stall_after: Duration | None = None,
        baseline: Timeline | None = None,
        patterns: PathLike | Iterable[PathLike] = (),
        today: date | None = None,
    ) -> None:
        limit = None if stall_after is None else to_seconds(stall_after)
        runs = baseline.runs if baseline else []
        self._core = Core(Context(load(patterns), source, today or date.today(), limit, runs, events=[]))

    def feed(self, data: bytes | str, at: datetime | None = None) -> list[Event]:
        """Take the next piece of the log. `at` is when it arrived, for a log that is being written now."""
        self._core.feed(data.encode(errors="replace") if isinstance(data, str) else bytes(data), at)
        return self._core.take_events()

    def tick(self, now: datetime) -> list[Event]:
        """Let time pass, so that a silence is flagged while no line arrives."""
        self._core.tick(now)
        return self._core.take_events()

    def close(self) -> list[Event]:
        """End the log: read a last line that lacks its newline. A start that ends in an uncaught error has failed."""
        self._core.close()
        return self._core.take_events()

    def timeline(self) -> Timeline:
        """The runs so far, as of the last `tick` or arrival, or else of the last stamp."""
        return self._core.timeline()
