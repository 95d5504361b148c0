"""Decides whether a server has died, and which of its error lines is the root cause."""

import re
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import replace

from phaselog.library.conditions import Known
from phaselog.library.library import Hit, Library
from phaselog.library.schema import Pattern
from phaselog.lines.line import Line, gist
from phaselog.results import Failure
from phaselog.tracking import failure
from phaselog.tracking.clock import RunClock
from phaselog.tracking.lifecycle import IN_FLIGHT_SECONDS
from phaselog.tracking.routine import ROUTINE_REACH, Routine
from phaselog.tracking.suspects import Suspect
from phaselog.tracking.tracebacks import Message, Tracebacks

MAX_SUSPECTS = 200
LAST_LINES = 6  # before a start's death, in which an error that no pattern knows is looked for
# An error that lies further than this from the death is taken to be unrelated.
RELATED_SECONDS = 120
_LAST_WORDS_SECONDS = 5
_MUTE_LINES = 300
_IN_FLIGHT_LINES = 1000  # for a server whose lines of work have no stamps
_MILD = frozenset({"WARNING", "WARN", "W", "INFO", "I", "DEBUG", "D"})
_GRAVE = frozenset({"ERROR", "E", "CRITICAL", "FATAL", "F"})
_SOUNDS_LIKE_AN_ERROR = re.compile(r"(?i)\b(?:error|fatal|panic)\b\]?:|\b(?:failed|cannot|unable) ")


class Faults:
    def __init__(self, library: Library, known: Callable[[], Known]) -> None:
        """`known` tells the circumstances of the run."""
        self._library, self._known = library, known
        self.death: Suspect | None = None
        self.dying: Suspect | None = None  # the heading of a traceback that will end it
        self.last_alarm: Suspect | None = None  # the latest sign of trouble that no work has followed
        self.tracebacks = Tracebacks()
        self.routine = Routine()
        self._counted: tuple[Line | None, bytes] = None, b""  # the last line that was, and its gist
        self._new_error_line = 0  # the last that was not routine
        self._heading: Pattern | None = None  # of the traceback whose error is still to come
        self._suspects: list[Suspect] = []
        self._clues: dict[Pattern, str] = {}
        self._last_lines: deque[tuple[Line, float | None] | None] = deque(maxlen=LAST_LINES)
        self._chain = 0
        self._chained = False
        self._muted_at: int | None = None
        self._last_was_muted = False
        self._muted_error: Line | None = None

    @property
    def is_on_alert(self) -> bool:
        """Whether all of a serving server's errors are looked for, and its tracebacks read."""
        return bool(self.last_alarm or self.routine)

    @property
    def has_routine_errors(self) -> bool:
        """Once it is dying, every error counts again."""
        return bool(self.routine) and not (self.dying or self.death)

    @property
    def reads_until(self) -> int:
        """The number of the line up to which none may be passed over, as it may be part of an error."""
        if self.has_routine_errors:
            return min(self.tracebacks.reads_until, self._new_error_line + ROUTINE_REACH)
        return self.tracebacks.reads_until

    def count(self, line: Line, hits: list[Hit]) -> None:
        """Take a serving server's line before its patterns are applied, to tell whether its error is routine."""
        if any(hit.pattern.fault or hit.pattern.explains for hit in hits):
            is_grave = self.dying or any(hit.pattern.fault in ("fatal", "dying") for hit in hits)
            self._counted = line, b"" if is_grave else gist(line.text)
            if not self.routine.includes(self._gist(line)):
                self._new_error_line = line.number
            if not is_grave:
                self.routine.see(self._gist(line), line.number)

    def _gist(self, line: Line) -> bytes:
        return self._counted[1] if line is self._counted[0] else b""

    def read(self, line: Line, hits: list[Hit], time: float | None, starting: bool) -> None:
        """Take any line before its patterns are applied, as it may be part of an error or explain one."""
        is_text = not hits or all(self._is_text(hit.pattern, line) for hit in hits)
        self.tracebacks.see(line, time, is_text)
        if starting:
            self._last_lines.append(None if hits and any(hit.pattern.fault for hit in hits) else (line, time))
        for pattern, _ in hits:
            if pattern.explains:
                self._clues.setdefault(pattern, line.text)

    def _is_text(self, pattern: Pattern, line: Line) -> bool:
        """Whether a line may be the rest of a message. A compiler's error may, and an exception that it quotes."""
        if pattern.fault == "error":
            return not pattern.continues or self.tracebacks.ends_in_a_colon(line)
        return not (
            pattern.fault or pattern.stop or pattern.marks_phase or pattern.start or pattern.traffic or pattern.ready
        )

    def see(self, pattern: Pattern, line: Line, time: float | None) -> Pattern | None:
        """Take a line. If it tells of a death, return the pattern whose word that rests on."""
        if pattern.fault == "harmless" or (pattern.fault == "chained" and self._last_was_muted):
            self._muted_at = line.number
        elif pattern.fault == "chained":
            self._chained = True
        elif pattern.fault == "evidence":
            self._add(Suspect(Message([(line.number, line.text)]), time, chain=-1, outside=True))
        elif pattern.fault == "traceback" or (pattern.fault != "fatal" and self._muted(pattern, line)):
            return None
        elif pattern.fault in ("dying", "survivable"):
            self._see_heading(pattern, line, time)
        else:
            return self._see_error(pattern, line, time)
        return None

    def _see_heading(self, pattern: Pattern, line: Line, time: float | None) -> None:
        suspect = Suspect(Message([(line.number, line.text)], rank=line.rank), time, self._chain)
        if not self.routine.includes(self._gist(line)):
            self.last_alarm = suspect
        if pattern.fault == "dying":
            self.dying = self.dying or suspect
        # Where tracebacks interleave, the gravest heading counts.
        self._heading = max(pattern, self._heading or pattern, key=_gravity)

    def _see_error(self, pattern: Pattern, line: Line, time: float | None) -> Pattern | None:
        if not self._chained:
            self._chain += 1
        self._chained = False
        suspect = self._suspect(pattern, line, time)
        heading, self._heading = self._heading, None
        witness = max(filter(None, (pattern, heading)), key=_gravity)
        is_death = witness.fault in ("fatal", "dying")
        if is_death:
            if not self.death and not pattern.continues:
                self._add_last_lines(line)
            self.death, self.last_alarm = self.death or suspect, suspect
        self._add(suspect)
        if self.death or heading or any(each.fatal and each.chain == suspect.chain for each in self._suspects[-2:]):
            for each in self._suspects:
                each.fatal |= each.chain == suspect.chain
        return witness if is_death else None

    def see_last_words(self, line: Line, time: float | None) -> None:
        """What a program that no pattern knows said before it failed. It explains more than an exit status does."""
        if not self._suspects:
            self._add(Suspect(Message([(line.number, line.text)]), time, chain=-1))

    def _add_last_lines(self, death: Line) -> None:
        """An error just before a crash explains it, even one that no pattern knows."""
        for line, time in filter(None, self._last_lines):
            is_in_a_traceback = line.number + LAST_LINES < self.tracebacks.reads_until
            if line is death or not line.text or line.program or line.level in _MILD or is_in_a_traceback:
                continue
            suspect = Suspect(Message([(line.number, line.text)], rank=line.rank), time, chain=-1, guessed=True)
            suspect.diagnose(self._library, self._known())
            if line.level in _GRAVE or suspect.weight == "cause" or _SOUNDS_LIKE_AN_ERROR.search(line.text, 0, 500):
                self._add(suspect)
        self._last_lines.clear()

    def withdraw(self) -> None:
        """It has not died. The errors stay suspects, since a real death may be about to follow them."""
        self.death = self.dying = self._heading = None

    def outlived(self) -> None:
        """The server has moved on, so the errors so far did not end it."""
        self.withdraw()
        self._suspects = [suspect for suspect in self._suspects if suspect.outside]
        self.last_alarm = None

    def forget_frequent(self) -> None:
        """A trouble has passed, and with it the errors that were looked for only on its account."""
        self._suspects = [suspect for suspect in self._suspects if not suspect.frequent]

    def drop_half_read(self) -> None:
        """Routine errors were passed over. A line of one that was read for its stamp is no part of the next error."""
        if self.has_routine_errors:
            self._heading, self._chained, self.tracebacks = None, False, Tracebacks()

    def see_work(self, line: int, time: float | None) -> None:
        """Work that cannot have been in hand at the last alarm shows that the server has outlived it."""
        if alarm := self.last_alarm:
            is_later = time is None or alarm.time is None or time - alarm.time >= IN_FLIGHT_SECONDS
            if is_later or abs(line - alarm.line) > _IN_FLIGHT_LINES:
                self.outlived()

    def conclude(self, last_progress: float | None) -> bool:
        """The log of a start is over. If its last words were an uncaught exception, that was its death."""
        last = self.dying or next((each for each in reversed(self._suspects) if each.bare or each.fatal), None)
        if last and not self.death:
            seconds_after = 0.0 if last.time is None or last_progress is None else last_progress - last.time
            if seconds_after <= _LAST_WORDS_SECONDS:
                self.death = last
        return self.death is not None

    def explains_exit(self, was_ready: bool) -> bool:
        """Whether the errors around an exit are its cause. A server that is told to stop prints errors too."""
        cause = self.root_cause()
        if cause is None:
            return False
        return cause.weight == "verdict" or (not was_ready and cause.fatal and cause.weight in ("cause", "unknown"))

    @property
    def evidence(self) -> object:
        """It compares equal for as long as the errors that a failure is told from are the same."""
        lengths = [(each, each.fatal, len(each.message.lines)) for each in self._suspects]
        return self.death, self.death and len(self.death.message.lines), self.dying, lengths, len(self._clues)

    def describe(self, clock: RunClock, ranks: Collection[str]) -> Failure | None:
        if not (root := self.root_cause()) or not self.death:
            return None
        others = [each for each in self._suspects if each is not root and self._related(each, self.death)]
        # Where all ranks but one have lost a peer, that one is the peer.
        silent = set(ranks) - {each.message.rank for each in self._suspects}
        known = {**self._known(), **({"silent_rank": silent.pop()} if len(silent) == 1 < len(ranks) else {})}
        return failure.describe(self._library, known, root, others, self._clues.items(), clock.moment(root.time))

    def root_cause(self) -> Suspect | None:
        if self.death is None:
            return None
        known = self._known()
        for suspect in [*self._suspects, self.death]:
            suspect.diagnose(self._library, known)
        suspects = [suspect for suspect in self._suspects if self._related(suspect, self.death)] or [self.death]
        best = min(suspects, key=Suspect.order)
        if best.weight not in ("cause", "unknown"):
            return best
        # The same error is often logged once before the traceback that kills the process, which alone has its frames.
        first = next(each for each in suspects if each.first_line == best.first_line or _same_cause(each, best))
        if first.message.frames or not best.message.frames:
            return first
        return replace(first, message=replace(first.message, frames=best.message.frames, rank=best.message.rank))

    def _related(self, suspect: Suspect, death: Suspect) -> bool:
        if self.routine.includes(suspect.gist) and (self.dying or death).line - suspect.line > ROUTINE_REACH:
            return False
        if suspect.weight == "verdict" or suspect.time is None or death.time is None:
            return True
        return abs(suspect.time - death.time) <= RELATED_SECONDS

    def _muted(self, pattern: Pattern, line: Line) -> bool:
        if line is self._muted_error:  # another pattern has matched this line too
            return True
        own_stamp = line.inner_stamp if line.wrapped else line.stamp
        if self._muted_at is not None and (own_stamp or line.number - self._muted_at > _MUTE_LINES):
            self._muted_at = None
        muted = self._muted_at is not None
        if pattern.fault == "error":
            self._muted_at, self._last_was_muted = None, muted
            self._muted_error = line if muted else None
            return muted or line.level in _MILD
        return muted

    def _suspect(self, pattern: Pattern, line: Line, time: float | None) -> Suspect:
        last = self._suspects[-1] if self._suspects else None
        if last and line.number and (last.line, last.first_line) == (line.number, line.text):
            message = last.message  # another pattern has matched this line too
        else:
            message = self.tracebacks.take(line, time, pattern.continues)
        bare = not line.level and line.text.partition(":")[0].endswith(("Error", "Exception"))
        return Suspect(message, time, self._chain, bare=bare, frequent=pattern.frequent, gist=self._gist(line))

    def _add(self, suspect: Suspect) -> None:
        if self.routine and not self.death:
            first = (self.dying or suspect).line - ROUTINE_REACH
            self._suspects = [
                each for each in self._suspects if each.line >= first or not self.routine.includes(each.gist)
            ]
        if len(self._suspects) >= MAX_SUSPECTS:
            if not self.death or suspect is self.death:
                del self._suspects[0]
            elif suspect.outside or (not suspect.bare and self._is_verdict(suspect)):
                self._suspects.pop()
            else:
                return
        self._suspects.append(suspect)

    def _is_verdict(self, suspect: Suspect) -> bool:
        suspect.diagnose(self._library, self._known())
        return suspect.weight == "verdict"


def _gravity(pattern: Pattern) -> tuple[bool, bool, bool, bool]:
    is_death = pattern.fault in ("fatal", "dying")
    return is_death, pattern.supervisor, not pattern.is_anyones_word, pattern.fault == "survivable"


def _same_cause(one: Suspect, other: Suspect) -> bool:
    """An earlier error stands for a later one of its kind, unless only the later is known in particular."""
    if not (one.diagnosis and other.diagnosis) or one.outside or one.guessed:
        return False
    is_vaguer = not one.diagnosis.cause.has_hint and other.diagnosis.cause.has_hint
    return one.weight == "cause" and one.kind == other.kind != "other" and not is_vaguer
