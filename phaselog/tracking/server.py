"""Divides the lines of one server into runs, as `boundaries` decides."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise

from phaselog.library.library import NO_RUN, Focus, Hit
from phaselog.library.schema import Pattern
from phaselog.lines.line import Line
from phaselog.tracking import boundaries, last_words
from phaselog.tracking.boundaries import Decision, Situation, Step
from phaselog.tracking.context import Context
from phaselog.tracking.history import History
from phaselog.tracking.needs import Standing
from phaselog.tracking.pairing import Identity, Pairing
from phaselog.tracking.run import TrackedRun
from phaselog.tracking.run_list import RunList

MAX_PREAMBLE = 64


class Server:
    def __init__(self, context: Context, runs: RunList, pairing: Pairing, identity: Identity) -> None:
        self._context, self._library, self._runs, self._pairing = context, context.library, runs, pairing
        self.identity = identity
        self.preamble: deque[Line] = deque(maxlen=MAX_PREAMBLE)  # lines that may be the first of the next start
        self._situation = Situation()
        self._daemon_version: str | None = None
        self.daemon_address: tuple[Hit, int] | None = None  # where it stated its `url`, and on which line
        self._history = History(context.baseline)
        for run in context.earlier:
            self._history.add(run)

    @property
    def run(self) -> TrackedRun | None:
        """The latest."""
        return self._situation.run

    @property
    def daemon(self) -> str | None:
        return self._situation.daemon

    @property
    def engine(self) -> str | None:
        return self.daemon or (self.run.facts.engine if self.run else None)

    @property
    def focus(self) -> Focus:
        run = self._situation.run
        return run.focus if run else NO_RUN

    @property
    def name(self) -> str:
        """A text that all of its lines hold."""
        return self.identity.tag.rpartition("/")[2]

    def standing(self, line: int) -> Standing:
        return self.run.standing(line) if self.run else Standing(NO_RUN)

    def match(self, line: Line) -> list[Hit]:
        return self._library.match(line.text, line.whole, line.program, self._library.relevant(self.focus))

    def see(self, line: Line, hits: list[Hit]) -> None:
        if hits:
            hits = self._find_run(line, hits)
        if run := self._situation.run:
            if hits and last_words.dies_unwarned(run, line, hits):
                own = self.identity.host, self.identity.tag
                last_words.recall(run, [each for each in self._context.recent_lines() if (each.host, each.tag) == own])
            run.see(line, hits)

    def _find_run(self, line: Line, hits: list[Hit]) -> list[Hit]:
        """Begin a new run if the line calls for one, and return its hits as they stand for the current run."""
        situation, run = self._situation, self.run
        if run and boundaries.is_other_invocation(run, line):
            run.replace()
        daemon_before = self.daemon
        self._see_daemon(line, hits)
        decision = boundaries.decide(self._library, situation, line, hits)
        if decision.pattern and decision.step in (Step.LAUNCH, Step.SAME_LAUNCH):
            situation.launching = decision.pattern.start == "launching"
            begun = decision.step is Step.LAUNCH and self._launch(line)
            return hits if begun else []
        if any(hit.pattern.supervisor and (hit.pattern.stop or hit.pattern.fault) for hit in hits):
            situation.launch, situation.launching = None, False
        if any(hit.pattern.supervisor and hit.pattern.stop for hit in hits):
            situation.unused = False
        self._act(decision, line, hits)
        return hits if decision.step is Step.GOES_ON and self.daemon == daemon_before else self.match(line)

    def _act(self, decision: Decision, line: Line, hits: list[Hit]) -> None:
        step, pattern, is_preamble = decision
        run, is_marker = self.run, any(hit.pattern.marks_phase for hit in hits)
        if pattern and step is Step.NEW_RUN:
            is_daemons = self.daemon and pattern.engine in self._library.family(self.daemon)
            run = self._open(self.daemon if is_daemons else pattern.engine, line)
            if pattern.start in ("first", "early"):
                self.preamble.clear()
        elif step is Step.DAEMON_DIED:
            self._open_daemons_start(line)
        elif pattern and pattern.engine and run and step is Step.NAMES_ENGINE:
            self._name_engine(run, pattern.engine)
        elif run and run.facts.shown_engine and run.life.starting and is_marker and not is_preamble:
            self.preamble.clear()
        if is_preamble:
            self.preamble.append(line)
        if run and pattern and pattern.start == "first":
            run.start_markers.add(pattern)

    def _see_daemon(self, line: Line, hits: list[Hit]) -> None:
        """Notice an engine that loads models on demand. It states its version and URL once, for all of its runs."""
        situation = self._situation
        for pattern, groups in hits:
            if pattern.opens_run and pattern.engine and self._library.engines[pattern.engine].daemon:
                if situation.daemon is None and situation.run:
                    self._hand_to_daemon(situation.run, pattern)
                if pattern.start == "maybe" or (situation.daemon is None and situation.run is None):
                    self._daemon_starts()
                situation.daemon = pattern.engine
            if situation.daemon and pattern.engine == situation.daemon:
                self._daemon_version = groups.get("version") or self._daemon_version
                if "url" in groups:
                    self.daemon_address = Hit(pattern, groups), line.number

    def _daemon_starts(self) -> None:
        self._situation.unused = True
        self.preamble.clear()

    def _open_daemons_start(self, death: Line) -> None:
        """Begin the run of a daemon that has died before any load, at the errors that led up to its death."""
        errors = boundaries.recent_preamble(list(self.preamble), death, self._context.today)
        self.preamble.clear()
        self._open(self.daemon, death, errors)

    def _hand_to_daemon(self, run: TrackedRun, pattern: Pattern) -> None:
        """The run so far was only the supervisor's start of the daemon, or else a load by the engine inside it."""
        is_inner = run.facts.shown_engine in self._library.family(pattern.engine)
        if not run.facts.shown_engine:
            self._runs.discard(run)
            self._situation.run = None
        elif pattern.engine and is_inner and not pattern.start and (run.partial or run.life.starting):
            self._name_engine(run, pattern.engine)

    def _launch(self, line: Line) -> bool:
        """Take the supervisor's start line, which ends the run before it. True if a new run has begun at it."""
        run = self.run
        if self.daemon:
            if run:
                run.replace()
            self._daemon_starts()
            return False
        self._situation.launch = line
        self.preamble.clear()
        is_server = run is not None or self._history.engine is not None or self._context.follows_launches
        if is_server:
            self._open(None, line)
        return is_server

    def _open(self, engine: str | None, line: Line, errors: Sequence[Line] = ()) -> TrackedRun:
        previous, self._situation.unused = self.run, False
        if previous and boundaries.is_fragment(self._library, previous, engine):
            self._runs.discard(previous)
        elif previous:
            previous.replace()
        earlier = [*self._lines_before(engine, line), *errors]
        first_line = (earlier[0] if earlier else line).number
        run = self._situation.run = self._runs.open(self.identity, self._history, previous, first_line)
        run.invocation, run.facts.version = line.invocation, self._daemon_version
        run.facts.shown_engine, run.facts.engine = engine, engine or self._history.engine
        run.events.run(run.facts.engine, run.start_line)
        if self.daemon_address:
            run.facts.see(*self.daemon_address)
        for each, following in pairwise([*earlier, line]):
            run.see(each, self.match(each))
            if following.number > each.number + 1:
                run.stalls.lose_time()
        return run

    def _lines_before(self, engine: str | None, line: Line) -> list[Line]:
        """The lines that belong to the run which `line` begins: the supervisor's start line, and the preamble."""
        launch, self._situation.launch = self._situation.launch, None
        if not launch and (claimed := self._pairing.claim_launch(self.identity, engine)):
            launch, self._situation.launching = claimed
        if self.daemon:
            return []
        preamble = boundaries.recent_preamble(list(self.preamble), line, self._context.today)
        if launch is None:
            return preamble
        preamble = [each for each in preamble if each.number > launch.number]
        return preamble if launch is line else [launch, *preamble]

    def _name_engine(self, run: TrackedRun, engine: str) -> None:
        is_news = run.facts.engine != engine
        run.facts.engine = run.facts.shown_engine = engine
        if is_news:
            run.events.run(engine, run.start_line)
        for line in self.preamble:
            for hit in self.match(line):
                if hit.pattern.engine == engine and run.applies(hit.pattern, line):
                    run.facts.see(hit, line.number)
        self.preamble.clear()
