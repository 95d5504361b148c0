"""What all the runs of one log share."""

from dataclasses import dataclass, field
from datetime import date
from typing import Any

from phaselog.library.library import Library
from phaselog.records import Run
from phaselog.tracking.silence import QUIET_AFTER


@dataclass
class Context:
    library: Library
    name: str
    today: date
    stall_after: float | None = None
    baseline: list[Run] = field(default_factory=list)
    earlier: list[Run] = field(default_factory=list)  # starts of the same source that the log leaves out
    expect_server: bool = False  # a supervisor's start line is a run, even before an engine shows itself
    events: list[dict[str, Any]] | None = None  # None while nobody listens

    @property
    def quiet_after(self) -> float:
        return QUIET_AFTER if self.stall_after is None else min(QUIET_AFTER, self.stall_after)
