"""After ready: who is calling, and whether the server still answers."""

from collections import deque
from dataclasses import dataclass

from phaselog.library.schema import Pattern
from phaselog.results import Stall
from phaselog.tracking.clock import RunClock

WEDGED_AFTER = 120.0
MAX_EPISODES = 100


@dataclass(slots=True)
class Trouble:
    """Signs that the server is not answering, with nothing between them to show that it is."""

    line: int
    start: float
    last: float
    hint: str | None
    sustained_since: float | None = None
    wedged: bool = False
    ended: float | None = None

    def describe(self, clock: RunClock, now: float | None) -> Stall:
        return Stall(
            kind="wedged",
            level="stalled",
            phase="serving",
            since_line=self.line,
            started_at=clock.moment(self.start),
            seconds=round((self.ended or max(self.last, now or 0.0)) - self.start, 3),
            resolved=self.ended is not None,
            ranks_behind=[],
            hint=self.hint,
            limit_seconds=WEDGED_AFTER,
        )


class Health:
    def __init__(self) -> None:
        self.last_seen: dict[str, float | None] = {}
        self.last_lines: dict[str, int] = {}
        self.open: dict[str, Trouble] = {}
        self.past: deque[Trouble] = deque(maxlen=MAX_EPISODES)

    @property
    def wedged(self) -> bool:
        return any(trouble.wedged for trouble in self.open.values())

    def is_timing_one(self, patterns: list[Pattern]) -> bool:
        """Whether one trouble may yet become a wedge, and all the times that this counts from are known."""
        pending = [(name, trouble) for name, trouble in self.open.items() if not trouble.wedged]
        if len(pending) != 1:
            return False
        name, trouble = pending[0]
        can_be_sustained = any(each.sustains and each.trouble == name for each in patterns)
        return trouble.sustained_since is not None or not can_be_sustained

    def wedges(self) -> list[Trouble]:
        return [trouble for trouble in (*self.past, *self.open.values()) if trouble.wedged]

    def see(self, pattern: Pattern, line: int, time: float | None) -> list[Trouble]:
        """Take a line, and return the troubles that it showed to be a wedge, or to be over."""
        if pattern.traffic:
            self.last_seen[pattern.traffic], self.last_lines[pattern.traffic] = time, line
        if time is None:
            return []
        changed = []
        for name in pattern.clears:
            if (trouble := self.open.pop(name, None)) and trouble.wedged:
                trouble.ended = time
                self.past.append(trouble)
                changed.append(trouble)
        if pattern.trouble and (not pattern.sustains or pattern.trouble in self.open):
            trouble = self.open.setdefault(pattern.trouble, Trouble(line, time, time, pattern.hint))
            trouble.last, since = time, trouble.start
            if pattern.sustains:
                # Such a line may be the first request after a long idle time, so it counts from itself.
                since = trouble.sustained_since = trouble.sustained_since or time
            if not trouble.wedged and time - since >= WEDGED_AFTER:
                trouble.wedged = True
                changed.append(trouble)
        return changed
