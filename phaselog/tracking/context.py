"""What all the runs of one log share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date

from phaselog.library.library import Library
from phaselog.lines.line import Line
from phaselog.results import Event, Run

QUIET_AFTER = 60.0


@dataclass(eq=False, repr=False)
class Context:
    """The library, the options, and the list that gathers events."""

    library: Library
    name: str  # of the source, and so of a server that the log gives no name of its own
    today: date  # gives stamps without a year theirs
    stall_after: float | None = None
    baseline: list[Run] = field(default_factory=list)
    earlier: list[Run] = field(default_factory=list)  # starts of the same server that the log leaves out
    expect_server: bool = False  # a supervisor's start line is a run, even before an engine shows itself
    events: list[Event] | None = None  # where they gather; None while nobody listens
    is_one_unit: bool = False  # so whatever it runs, a start that fails is worth telling
    counts_repeats: bool = False  # earlier starts are only counted, so those that repeat a failure need not be read
    is_named: bool = False  # the user gave `name`, so it outranks the log's own
    recent_lines: Callable[[], list[Line]] = list  # those before the one being read; its tracker provides this

    @property
    def follows_launches(self) -> bool:
        return self.expect_server or self.is_one_unit

    @property
    def quiet_after(self) -> float:
        return QUIET_AFTER if self.stall_after is None else min(QUIET_AFTER, self.stall_after)
