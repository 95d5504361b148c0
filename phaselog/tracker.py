"""The tracker for programs that do their own reading."""

from collections.abc import Iterable
from datetime import date, datetime

from phaselog.core import Core
from phaselog.library.load import PathLike, load
from phaselog.model import Event, Timeline, public_event
from phaselog.text import Duration, to_seconds
from phaselog.tracking.context import Context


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
        return self._events()

    def tick(self, now: datetime) -> list[Event]:
        """Let time pass, so that a silence is flagged while no line arrives."""
        self._core.tick(now)
        return self._events()

    def close(self) -> list[Event]:
        """End the log: read a last line that lacks its newline. A start that ends in an uncaught error has failed."""
        self._core.close()
        return self._events()

    def timeline(self) -> Timeline:
        """The runs so far, as of the last `tick` or arrival, or else of the last stamp."""
        return Timeline.model_validate(self._core.timeline())

    def _events(self) -> list[Event]:
        return [public_event(event) for event in self._core.take_events()]
