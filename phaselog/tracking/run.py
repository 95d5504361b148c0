"""One run while its lines come in. It hands each line to the parts that keep its phases, facts, faults and gaps."""

from datetime import datetime

from phaselog.library.conditions import Known, holds
from phaselog.library.library import Focus, Hit
from phaselog.library.schema import Pattern
from phaselog.lines.line import Line
from phaselog.results import Activity, Failure, State
from phaselog.tracking.clock import RunClock
from phaselog.tracking.context import Context
from phaselog.tracking.events import RunEvents
from phaselog.tracking.facts import Facts
from phaselog.tracking.faults import RELATED_SECONDS, Faults
from phaselog.tracking.health import Health
from phaselog.tracking.history import History
from phaselog.tracking.imports import Imports
from phaselog.tracking.insights import Insights
from phaselog.tracking.lifecycle import TRANSITIONS, Lifecycle, Signal, Stage
from phaselog.tracking.needs import Standing, need
from phaselog.tracking.phases import OpenSpan, Phases
from phaselog.tracking.ranks import Ranks
from phaselog.tracking.redraws import Redraws
from phaselog.tracking.silence import Gap
from phaselog.tracking.stalls import Stalls

MAX_EXCERPT = 300
MAX_PIDS = 64
_AFTERMATH_LINES = 3000  # after an ending, in which its cause may still come
_LATE_AFTERMATH_LINES = 300  # the same, once the stamps show that an error would be unrelated
_STAMP_REACH = 200  # lines
_READY_LINE_REACH = 1000  # lines after its first work for a client, within which a server's ready line may still come


class TrackedRun:
    def __init__(self, context: Context, history: History, source: str, index: int, first_line: int) -> None:
        self.library, self.history, self.source, self.index = context.library, history, source, index
        self.start_line = self.last_marker_line = max(1, first_line)
        self.ready_line: int | None = None
        self.partial = True  # the log lacks its beginning
        self.invocation = ""  # systemd's id for this start
        self.launched = False  # it began at its supervisor's start line
        self.start_markers: set[Pattern] = set()  # those that it has printed
        self.pids: dict[int, datetime | None] = {}
        self.rank_pids: dict[str, int] = {}
        self.activity: Activity | None = None
        self.excerpt: dict[int, str] = {}
        self.last_progress: Line | None = None
        self.awaits_stamp_until = 0  # a line. The next stamp will time the markers that had none

        self.life = Lifecycle()
        self.clock = RunClock(context.today)
        self.events = RunEvents(context, self.clock, source, index, self.start_line)
        self.facts = Facts(context.library, self.events)
        self.phases = Phases(self._phase_began, self.events.progress, Ranks(self.facts.values))
        self.faults = Faults(context.library, self._known)
        self.stalls = Stalls(context, history, self.clock, self.phases, self.facts)
        self.health = Health()
        self.imports = Imports()
        self.insights = Insights(self.facts, self.events)
        self._redraws = Redraws()

        self._has_logger = False  # its markers have come with a logger's prefix
        self._on_anyones_word = False  # of its ending
        self._last_words: Line | None = None  # of a script that runs before the engine
        self._answering_since = 0  # a line
        self._ended_line = 0
        self._ended_time: float | None = None
        self._failure: tuple[object, Failure | None] | None = None  # with what it rests on
        self._stamp_before: float | None = None
        self._told_gap: tuple[int, bool] | None = None
        # A ready line whose condition did not hold, which a later line may yet show to have held.
        self._unproven_ready: tuple[Pattern, Line, float | None] | None = None

    @property
    def focus(self) -> Focus:
        """What to look for in its next lines. Signs of trouble need all the lines that could explain or end it."""
        troubled = self.health.open or self.faults.is_on_alert
        return Focus("everything" if troubled else self.life.look_for, self.facts.shown_engine)

    def standing(self, line: int) -> Standing:
        """What decides which lines it needs, from this one on."""
        is_settled, troubles = self.is_settled(line), self.health.open
        if not (is_settled or self.life.stage is Stage.SERVING):
            return Standing(self.focus, self.life.stage, was_ready=self.life.was_ready, troubles=frozenset(troubles))
        return Standing(
            self.focus,
            self.life.stage,
            self.phases.current,
            self.life.was_ready,
            is_settled,
            has_clock=self.clock.last is not None,
            has_alarm=self.faults.last_alarm is not None,
            has_routine_errors=self.faults.has_routine_errors,
            troubles=frozenset(troubles),
            wedges=frozenset(name for name, trouble in troubles.items() if trouble.wedged),
        )

    def is_settled(self, line: int) -> bool:
        """Whether it is over, and so are the lines that could explain that."""
        if not self.life.over:
            return False
        ended, now = self._ended_time, self.clock.last
        is_late = ended is not None and now is not None and now - ended > RELATED_SECONDS
        return line - self._ended_line > (_LATE_AFTERMATH_LINES if is_late else _AFTERMATH_LINES)

    @property
    def in_doubt(self) -> bool:
        """Whether it has ended only by a line that anyone could have printed."""
        return self.life.unconfirmed and self._on_anyones_word

    @property
    def _start_may_go_on(self) -> bool:
        return self.life.unconfirmed and not self.life.was_ready

    @property
    def startup_seconds(self) -> float | None:
        return self.clock.startup_seconds if len(self.phases.spans) > 1 else None

    def state(self, gap: Gap | None) -> State:
        if self.life.over:
            return "failed" if self.life.failed else "stopped"
        if self.life.was_ready:
            return "wedged" if self.health.wedged else "serving"
        return "stalled" if gap and gap.stalled else "starting"

    def failure(self) -> Failure | None:
        if not self.life.failed:
            return None
        # Each line after a death asks for it, in case it has brought a better cause.
        basis = self.faults.evidence, self._known(), len(self.phases.lanes.names), self.clock.moment(self.clock.first)
        if self._failure is None or basis != self._failure[0]:
            self._failure = basis, self.faults.describe(self.clock, self.phases.lanes.names)
        return self._failure[1]

    def _known(self) -> Known:
        spans = self.phases.shown[0]
        return self.facts.known(spans[-1].name if spans else None)

    def open_gap(self, now: datetime | None) -> Gap | None:
        return self.stalls.open_gap(now, whole_log=not self.partial) if self.life.starting else None

    def gap_until_confirmed(self, now: datetime | None) -> Gap | None:
        """The open gap, also of a start whose ending may yet be withdrawn."""
        return self.stalls.open_gap(now, whole_log=not self.partial) if self._start_may_go_on else self.open_gap(now)

    def may_yet_be_ready(self, now: datetime | None) -> bool:
        """Whether its start is under way and not stalled, or would be but for a line that anyone could have printed."""
        if self.life.was_ready or not (self.life.starting or self.in_doubt):
            return False
        gap = self.stalls.open_gap(now, whole_log=not self.partial)
        return not (gap and gap.stalled)

    def applies(self, pattern: Pattern, line: Line) -> bool:
        return (
            not self.is_quoted(pattern, line)
            and (not pattern.during or self.phases.current in (*pattern.during, None))
            and holds(pattern, self.facts.values)
        )

    def is_quoted(self, pattern: Pattern, line: Line) -> bool:
        """A marker that lacks the prefix which this engine's lines have had is someone quoting it."""
        return pattern.logged and self._has_logger and not line.logged

    def see(self, line: Line, hits: list[Hit]) -> None:
        is_settled = self.is_settled(line.number)
        if self.life.over and not (hits := self._needed_after_its_end(line, hits)):
            if not is_settled:
                self.faults.read(line, hits, self.clock.time_of(line), starting=False)
            return
        self.events.line = line.number or self.events.line
        if hits and all(hit.pattern.fault == "evidence" for hit in hits):
            self._see_kernel_line(line, hits)
            return
        starting, phase_before = self.life.starting, self.phases.effective
        measuring = starting or self._start_may_go_on
        self._advance(line, measuring)
        advanced = self._redraw(line) if line.bar and starting else True
        self._read_for_errors(line, hits)
        if hits:
            self._see_hits(line, hits, advanced)
        elif line.text and not (line.program or self.facts.shown_engine):
            self._last_words = line
        if measuring:
            self._measure_gap(line, hits, advanced, phase_before, record=starting)
        if hits or starting:
            self.tell_changes(line.arrived)

    def _needed_after_its_end(self, line: Line, hits: list[Hit]) -> list[Hit]:
        if not hits:
            return hits
        standing = self.standing(line.number)
        if not standing.is_settled:
            return [hit for hit in hits if need(hit.pattern, standing)]
        relevant = self.library.relevant(standing.focus)
        needed = [hit for hit in hits if hit.pattern in relevant and need(hit.pattern, standing)]
        if self.life.stage is Stage.SUSPECTED and any(hit.pattern.fault == "dying" for hit in needed):
            # The engine confirms its death, and a traceback follows.
            self._ended_line, self._ended_time = line.number, self.clock.time_of(line)
        return needed

    def _read_for_errors(self, line: Line, hits: list[Hit]) -> None:
        faults, is_serving = self.faults, self.life.stage is Stage.SERVING
        if is_serving and hits:
            counted = (hit for hit in hits if faults.is_on_alert or not hit.pattern.frequent)
            faults.count(line, [hit for hit in counted if self.applies(hit.pattern, line)])
        if not is_serving or faults.is_on_alert:
            faults.read(line, hits, self.clock.last, self.life.starting)

    def replace(self) -> None:
        """Another start has begun. What came after this one's last marker belongs to neither."""
        if self.life.starting:
            self.stalls.forget_from(self.last_marker_line)
            self.conclude()
            self.clock.last = self.clock.measured = self.clock.last_marker
            self.clock.ended = self.clock.phases_ended = self.clock.last_marker
        self._send(Signal.NEW_START)
        self.tell_changes(None)

    def conclude(self) -> None:
        """Its log is over. If the last words of its start were an uncaught exception, that ended it."""
        if self.life.starting and self.faults.conclude(self.stalls.silence.time):
            self._send(Signal.ALARM)

    def caught_up(self, moment: datetime) -> None:
        """The last line so far was written at `moment` on the reader's clock."""
        if self.clock.last is not None:
            self.clock.axis.anchor(self.clock.last, moment)
        self.stalls.caught_up(moment)

    def tell_changes(self, now: datetime | None) -> None:
        """Tell of a stall that has begun or deepened, and of a new state or a better cause."""
        if not self.events.wanted:
            return
        gap, time = self.open_gap(now), self.clock.at(now)
        if gap and self.stalls.is_long(gap) and self._told_gap != (gap.since_line, gap.stalled):
            self._told_gap = gap.since_line, gap.stalled
            self.events.stall(self.stalls.describe(gap), time)
        phase = self.phases.shown[1]
        self.events.state(self.state(gap), self.failure(), self.life.outcome, phase, self.startup_seconds, time)

    def _advance(self, line: Line, measuring: bool) -> None:
        clock, life = self.clock, self.life
        before, measured_before, was_stamped = clock.last, clock.measured, clock.is_stamped
        clock.advance(line, life.starting, life.was_ready, has_progress=self.stalls.silence.arrival is not None)
        if not measuring or clock.last is None or clock.of_line != clock.last:
            return
        if not was_stamped:
            self.phases.forget_times()
        if before is not None and clock.last < before:
            self._turn_back(clock.last)
        if measured_before is not None and clock.last < measured_before:
            self._redraws.forget()
        self.phases.stamped(clock.last, self.library.slow_phases(self.facts.engine))
        if self.phases.current in (None, "launch"):
            self.imports.see(line, clock.last - (self._stamp_before or clock.last))
        self._stamp_before, self.awaits_stamp_until = clock.last, 0

    def _turn_back(self, time: float) -> None:
        """A bar or an arrival has run ahead of the stamps."""
        self.phases.turn_back(time)
        self.stalls.turn_back(time)

    def _see_kernel_line(self, line: Line, hits: list[Hit]) -> None:
        """It may explain a hang or a death, but it is no sign of life and does not move the clock."""
        time = self.clock.time_of(line)
        for pattern, _ in hits:
            if self.applies(pattern, line):
                self.faults.see(pattern, line, self.clock.last if time is None else time)
                self.stalls.kernel_hint = self.stalls.kernel_hint or pattern.hint
        self.tell_changes(line.arrived)

    def _redraw(self, line: Line) -> bool:
        """Follow a bar, and tell whether its count has moved."""
        assert line.bar
        who = line.rank or line.task
        advanced, drawn_at = self._redraws.see(line.bar, who, self.clock.measured, self.phases.bars_not_before)
        if not line.wrapped:
            self.clock.advance_by_bar(drawn_at)
        return advanced

    def _see_hits(self, line: Line, hits: list[Hit], advanced: bool) -> None:
        family = self.library.family(self.facts.shown_engine)
        for hit in hits:
            pattern = hit.pattern
            if pattern.engine not in family:
                continue
            if self.applies(pattern, line):
                self._apply(hit, line, advanced)
            elif self._may_prove_ready(pattern, line):
                self._unproven_ready = pattern, line, self.clock.last_stamp
        if line.pid and not line.program and len(self.pids) < MAX_PIDS:
            self.pids.setdefault(line.pid, self.clock.moment(self.clock.last))
        if line.platform:
            self.facts.platforms.add(line.platform)
        if line.rank and self.life.starting:
            self._note_rank(line)
        if self.life.stage is Stage.ANSWERING and abs(self.events.line - self._answering_since) > _READY_LINE_REACH:
            self._send(Signal.NO_READY_LINE)

    def _note_rank(self, line: Line) -> None:
        pid = int(line.task) if line.task.isdecimal() and len(line.task) < 10 else line.pid
        if pid and len(self.rank_pids) < MAX_PIDS:
            self.rank_pids[line.rank] = pid

    def _is_own(self, pattern: Pattern) -> bool:
        """An engine that runs inside this one does not speak for the whole server."""
        return pattern.engine in (self.facts.engine, None)

    def _may_prove_ready(self, pattern: Pattern, line: Line) -> bool:
        unmet_by_facts = not pattern.during and not self.is_quoted(pattern, line)
        return pattern.ready and unmet_by_facts and self._is_own(pattern) and self.life.starting

    def _apply(self, hit: Hit, line: Line, advanced: bool) -> None:
        pattern = hit.pattern
        # After an ending, a line that may come before a start's first marker is more likely the next start's.
        if self.life.starting or (self._start_may_go_on and pattern.start != "maybe"):
            self._see_start(hit, line, advanced)
        elif pattern.supervisor:
            self.facts.see(hit, self.events.line)
        if self._is_own(pattern):
            self._see_signs_of_life(pattern, line)
        if self.life.was_ready:
            self._see_health(pattern)
        if pattern.fault:
            self._see_fault(pattern, line)
        if pattern.stop and self._is_own(pattern):
            self._see_stop(pattern)

    def _see_health(self, pattern: Pattern) -> None:
        was_troubled = bool(self.health.open)
        for trouble in self.health.see(pattern, self.events.line, self.clock.last):
            self.events.stall(trouble.describe(self.clock, trouble.last))
        if was_troubled and self.focus.look_for == "endings":
            self.faults.forget_frequent()

    def _see_start(self, hit: Hit, line: Line, advanced: bool) -> None:
        """Apply the facts and the phase of a line of the start."""
        pattern = hit.pattern
        self._has_logger |= line.logged and pattern.logged
        has_news = self.facts.see(hit, self.events.line) | self.insights.see(hit, line)
        if self._is_own(pattern) and _is_beginning(pattern) and self.phases.current in (None, "launch", "download"):
            self.partial = False
            self.launched |= pattern.supervisor
            self.phases.enter("launch", self.events.line, self.clock.measured)
        if pattern.marks_phase and advanced:
            has_news |= self._see_phase(hit, line)
        if pattern.start != "maybe" and self.life.starting:
            self.last_marker_line, self.clock.last_marker = self.events.line, self.clock.measured
        if has_news or self.events.line == self.start_line:
            self._keep(line)

    def _see_phase(self, hit: Hit, line: Line) -> bool:
        pattern, before = hit.pattern, self.phases.current
        moved = self.phases.see(hit, line, self.clock.measured, self.clock.of_line)
        if self.clock.of_line is None and self.clock.is_stamped:
            self.awaits_stamp_until = line.number + _STAMP_REACH
        is_new_phase = moved and before is not None and self.phases.current != before
        if is_new_phase and pattern.begin and self._is_own(pattern) and not self.phases.ranks.stuck():
            self._send(Signal.PROGRESS)
        if self.life.starting and (is_new_phase or (moved and before and pattern.progress)):
            self.faults.outlived()
        return moved

    def _see_signs_of_life(self, pattern: Pattern, line: Line) -> None:
        if pattern.ready:
            self._see_ready(line, self.clock.last_stamp)
        elif self._unproven_ready and self.life.starting and self.applies(*self._unproven_ready[:2]):
            self._see_ready(*self._unproven_ready[1:])
        elif pattern.work or (pattern.serving and self.life.starting and not self.phases.spans):
            self._see_work(Signal.ANSWER if pattern.work == "answer" else Signal.WORK)

    def _see_ready(self, line: Line, time: float | None) -> None:
        """`line` may be an earlier one, which only now has proved to be the ready line."""
        is_first = not self.life.was_ready or (self.life.stage is Stage.ANSWERING and self.ready_line is None)
        if not self._send(Signal.READY):
            return
        self.faults.outlived()
        if is_first:
            number = line.number or self.events.line  # a word from outside the log has none
            self.ready_line, self.clock.ready = line.number or None, time
            self._keep(line)
            self.stalls.forget_from(line.number or number + 1)
            if time is not None and self.clock.is_stamped and not line.arrived:
                self._turn_back(time)
                self.clock.last = self.clock.measured = self.clock.last_stamp
            self.phases.forget_after(number)
            self.phases.forget_serving()
            self.phases.enter("serving", number, time)

    def _see_work(self, signal: Signal) -> None:
        was_ready = self.life.was_ready
        if self._send(signal):
            self._answering_since = self.events.line
        if not self.life.over:
            self.faults.see_work(self.events.line, self.clock.last)
        if self.life.was_ready and not was_ready:
            # It has been up since some time after its last marker, and idle for the rest.
            self.faults.outlived()
            self.stalls.forget_from(self.phases.marked_line)
            self.phases.enter("serving", self.events.line, self.phases.marked_at, inferred=True)

    def _see_fault(self, pattern: Pattern, line: Line) -> None:
        if pattern.supervisor and self._last_words and not self.facts.shown_engine:
            self.faults.see_last_words(self._last_words, self.clock.last)
            self._last_words = None
        if witness := self.faults.see(pattern, line, self.clock.last):
            own_word = Signal.ALARM if witness.is_anyones_word else Signal.DEATH
            self._send(Signal.SUPERVISOR_SAW_FAILURE if witness.supervisor else own_word, witness)
        if self.life.stage in (Stage.EXITING, Stage.EXITED) and self.faults.explains_exit(self.life.was_ready):
            self._send(Signal.CAUSE_OF_EXIT, witness)

    def _see_stop(self, pattern: Pattern) -> None:
        if pattern.stop == "boot":
            self.conclude()
            self._send(Signal.NEW_START)
        elif pattern.supervisor and pattern.stop == "exit":
            self.conclude()
            self._send(Signal.SUPERVISOR_SAW_EXIT, pattern)
        elif pattern.supervisor:
            self._send(Signal.SUPERVISOR_STOPS, pattern)
        else:
            self._send(Signal.STOP if pattern.stop == "asked" else Signal.EXIT, pattern)

    def _send(self, signal: Signal, witness: Pattern | None = None) -> bool:
        """Send a signal, and bring the rest of the run in line with its stage. True if the stage has changed."""
        life, was_over = self.life, self.life.over
        if signal in TRANSITIONS[life.stage] and witness:
            self._on_anyones_word = witness.is_anyones_word and (self._on_anyones_word or not was_over)
        if not life.send(signal, self.clock.last):
            return False
        self._ended_line, self._ended_time = self.events.line, self.clock.last
        if life.over and not was_over:
            self.clock.ended, self.clock.phases_ended = self.clock.last, self.clock.measured
            self.phases.freeze()
        elif was_over and not life.over:
            self.clock.ended = self.clock.phases_ended = None
            self.faults.withdraw()
            self.phases.thaw()
            self.stalls.resolve_all()
        return True

    def _keep(self, line: Line) -> None:
        """Keep a line that says something, to show later; of a bar, only its last redraw."""
        room = MAX_EXCERPT if line.bar else 2 * MAX_EXCERPT
        if line.number and len(self.excerpt) < room:
            self.excerpt[line.number] = line.quoted

    def _measure_gap(self, line: Line, hits: list[Hit], advanced: bool, phase_before: str | None, record: bool) -> None:
        if not line.text or (line.aside and not hits):
            return
        is_marker = any(hit.pattern.marks_phase or hit.pattern.ready for hit in hits)
        moved_on = (record and self.life.over) or (is_marker and phase_before != self.phases.effective)
        if not moved_on and (not advanced or any(hit.pattern.heartbeat for hit in hits)):
            self.stalls.heartbeat(line)
            return
        is_known = line.bar is not None or any(_is_progress(hit.pattern) for hit in hits)
        silent_since, self.last_progress = self.last_progress, line
        gap = self.stalls.progress(line, self.events.line, phase_before, is_known)
        if record and gap and (not self.life.was_ready or self.ready_line == self.events.line):
            gap.resolved = not self.life.over and not self.faults.dying
            self.stalls.past.append(gap)
            for each in filter(None, (silent_since, line)):
                self._keep(each)
            self.events.stall(self.stalls.describe(gap))

    def _phase_began(self, span: OpenSpan) -> None:
        if len(self.phases.spans) == 1 and span.name != "serving":
            span.line, span.start = self.start_line, self.clock.first
        span.line = span.line or self.events.line
        self.events.phase(span)


def _is_progress(pattern: Pattern) -> bool:
    return pattern.marks_phase or pattern.ready or pattern.start not in (None, "maybe")


def _is_beginning(pattern: Pattern) -> bool:
    return pattern.start in ("first", "launching", "launched") or bool(pattern.start and pattern.begin == "launch")
