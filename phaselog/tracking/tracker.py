"""The face of this package: bytes and times go in, and results come out. Replay, follow, wait and run all use it."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from phaselog.lines.decoding import Decoder
from phaselog.lines.line import Line
from phaselog.lines.splitter import Splitter
from phaselog.lines.stamps import from_datetime
from phaselog.results import Activity, Event, RestartLoop, Run, State, Timeline, last_moment
from phaselog.text import clean
from phaselog.tracking.context import Context
from phaselog.tracking.run import TrackedRun
from phaselog.tracking.server import Server
from phaselog.tracking.servers import Servers
from phaselog.tracking.silence import Hang
from phaselog.tracking.snapshot import snapshot

if TYPE_CHECKING:
    from phaselog.tracking.fast_path import FastPath

__all__ = ["Context", "Hang", "Layout", "LineListener", "LogTracker", "RunStatus"]

BLOCK = 1 << 23
# A log's beginning is read in full, so that a short excerpt of several servers' traffic shows each of them. Up to this
# size, that is also quicker than preparing a search.
READ_IN_FULL = 1 << 16
_FIRST_LOOK = 1 << 13  # enough of a long log to see that its lines do not name their server

# Told of a line, the engine of its run, and the seconds by which it moved a start's clock on.
LineListener = Callable[[Line, str | None, float], None]


@dataclass(frozen=True, eq=False, repr=False)
class RunStatus:
    """A server's latest run in brief. It costs far less than a `Run`, so it may be asked for many times a second."""

    index: int
    source: str
    state: State
    in_doubt: bool  # it has ended only by a line that anyone could have printed
    may_yet_be_ready: bool  # its start is under way, or in doubt, and not stalled
    invocation: str
    pids: Mapping[int, datetime | None]  # those in its lines, each with when it first wrote
    started_at: datetime | None
    last_marker_line: int  # of its start
    last_progress_line: int
    last_line_at: datetime | None
    last_progress_at: datetime | None  # or when it ended
    silence_seconds: float  # of a start, also one whose ending may yet be withdrawn
    idle_seconds: float  # the part of that silence which nothing shows to have been work
    failures_before: RestartLoop | None
    next_start_shows: bool  # since it was ready, lines have come that may be the imports of another start

    @property
    def is_starting(self) -> bool:
        return self.state in ("starting", "stalled")

    @property
    def is_up(self) -> bool:
        return self.state in ("serving", "wedged")


class Layout(NamedTuple):
    """What a start's log tells of its processes."""

    ranks: Mapping[str, int | None]  # those that have spoken, with their pids where the lines give them
    is_one_node: bool  # the log has its beginning, and no sign of ranks anywhere else
    hang_limit: float | None


class LogTracker:
    def __init__(self, context: Context, stamp_on_arrival: bool = False, read_in_full: int = READ_IN_FULL) -> None:
        """With `stamp_on_arrival`, lines are timed by their arrival, whatever stamps they have.

        The fast path takes over after `read_in_full` bytes.
        """
        self._context = context
        self._notes: dict[str, None] = {}
        self._now: datetime | None = None
        self._decoder = Decoder()
        self._splitter = Splitter(context.library, self._restamp if stamp_on_arrival else self._see, self.note)
        self._servers = Servers(replace(context, recent_lines=self._splitter.recent_lines), self.note)
        # Nodes that share one log are one run. To tell which of them holds it back, each is also followed alone.
        self._nodes = Servers(replace(context, events=None, is_named=False, earlier=[]), lambda _: None)
        self.read_in_full = read_in_full  # how many more bytes

    @cached_property
    def _fast_path(self) -> "FastPath":
        from phaselog.tracking.fast_path import FastPath

        return FastPath(self._context, self._splitter, self._servers)

    # What goes in

    def feed(self, data: bytes, at: datetime | None = None, coming: bytes = b"") -> None:
        """Take the next piece of the log. `at` is when it arrived, for a log that is being written now.

        `coming` is the piece after it, where that is at hand. It changes nothing but the speed.
        """
        self._splitter.arrived = at
        self._now = at or self._now
        for start in range(0, len(data), BLOCK):
            block = self._decoder.feed(data[start : start + BLOCK])
            if rest := self._feed_beginning(block):
                self._fast_path.feed(rest, coming if block is data else b"")

    def _feed_beginning(self, block: bytes) -> bytes:
        """Returns what is left for the fast path."""
        if _FIRST_LOOK < self.read_in_full <= READ_IN_FULL < len(block):
            block = self._feed_in_full(block, _FIRST_LOOK)
            if [(server.identity.host, server.identity.tag) for server in self._servers] == [("", "")]:
                self.read_in_full = 0
        return self._feed_in_full(block, self.read_in_full)

    def _feed_in_full(self, block: bytes, size: int) -> bytes:
        head = block[:size]
        self.read_in_full -= len(head)
        self._splitter.feed(head)
        return block[size:]

    def skip(self, lines: int) -> None:
        """So many lines of the log are left out here."""
        self._splitter.number += lines

    def tick(self, now: datetime) -> None:
        self._now = now
        self._splitter.feed(self._decoder.flush())
        for run in self._servers.live_runs():
            run.tell_changes(now)

    def end_file(self) -> None:
        """What follows comes from another file, which may be saved in another form."""
        self._splitter.feed(self._decoder.end_file())
        self._splitter.close()

    def restart_numbering(self) -> None:
        """A followed file was replaced. Lines count from 1 again, as grep would, unless a start spans the two."""
        self.end_file()
        if not any(run.life.starting for run in self._servers.latest_runs()):
            self._splitter.number = 1
            self._servers.runs.file_number += 1

    def close(self) -> None:
        self.end_file()
        for run in [*self._servers.live_runs(), *self._nodes.live_runs()]:
            run.conclude()
            run.tell_changes(self._now)

    def caught_up(self, moment: datetime, unless_zoned: bool = False) -> None:
        """The last line of what was fed without an arrival time was written at `moment`."""
        for run in self._servers.live_runs():
            if not (unless_zoned and run.clock.axis.zone is not None):
                run.caught_up(moment)

    def announce(self, program: str, text: str, at: datetime | None = None) -> None:
        """Take a word from outside the log, such as the kernel's. It has no line number, and without `at` no time."""
        stamp = from_datetime(at) if at else None
        self._servers.see(Line(0, text, text, stamp, stamped_by="arrival", wrapped=bool(at), program=program))

    def announce_start(self, program: str, invocation: str, at: datetime) -> None:
        """The supervisor has started the server anew, though the log does not show that yet."""
        text = "its supervisor has started it anew"
        line = Line(self._splitter.number, text, text, from_datetime(at), program=program)
        line.stamped_by, line.wrapped, line.invocation = "arrival", True, invocation
        self._servers.see(line)

    def report_activity(self, index: int, activity: Activity | None, until: datetime | None = None) -> None:
        """What the processes of a latest run are doing. If that is work, it holds a stall back `until` then."""
        run = self._latest(index)
        run.activity = activity
        if activity and activity.working and until:
            run.stalls.worked(until)

    def report_hang(self, index: int, hang: Hang | None) -> None:
        self._latest(index).stalls.hang = hang

    def note(self, text: str) -> None:
        self._notes[clean(text, 2000)] = None

    def listen(self, listener: LineListener) -> None:
        """Tell `listener` of every line from now on. That turns the fast path off."""

        def see(line: Line) -> bool:
            run = self._run_of(line)
            before = run.clock.last if run and run.life.starting else None
            goes_on = self._servers.see(line)
            after, latest = run.clock.last if run else None, self._run_of(line)
            seconds = 0.0 if before is None or after is None else after - before
            listener(line, latest.facts.engine if latest else None, seconds)
            return goes_on

        self.read_in_full = sys.maxsize
        self._splitter.deliver = see

    # What comes out

    def timeline(self, latest_only: bool = False) -> Timeline:
        runs = self._servers.results(self._now, latest_only)
        as_of = self._now or last_moment(run.last_line_at for run in runs)
        return Timeline(as_of=as_of, runs=runs, notes=[*self.notes, *self._idle_daemons()])

    def node_runs(self) -> list[Run]:
        """The latest run of each node, where those of one server share this log and it does not serve."""
        runs = self._servers.latest_runs()
        if (
            len(self._nodes) < 2
            or len(runs) != 1
            or runs[0].facts.is_one_node
            or runs[0].state(None) in ("serving", "stopped")
        ):
            return []
        now = self._now or runs[0].clock.moment(runs[0].clock.last)
        return [snapshot(run, now) for run in self._nodes.latest_runs() if run.start_line >= runs[0].start_line]

    def statuses(self, now: datetime | None = None) -> list[RunStatus]:
        """One for each server that has a run, by default as of the last tick."""
        return [_status(server, server.run, now or self._now) for server in self._servers if server.run]

    def snapshot(self, index: int) -> Run:
        """The run that a status stands for."""
        return snapshot(self._latest(index), self._now)

    def layout(self, index: int) -> Layout:
        run = self._latest(index)
        ranks = {**dict.fromkeys(run.phases.lanes.names), **run.rank_pids}
        return Layout(ranks, not run.partial and run.facts.is_one_node, run.stalls.hang_limit())

    def is_at_rest(self) -> bool:
        """Whether nothing is under way that a line of any kind could decide: no start, and no sign of trouble."""
        return self.has_heard_an_engine and all(map(_is_at_rest, self._servers.latest_runs()))

    def is_timing_a_trouble(self) -> bool:
        """Whether all that is undecided is how long one trouble will last."""
        restless = [run for run in self._servers.latest_runs() if not _is_at_rest(run)]
        if len(restless) != 1 or restless[0].faults.last_alarm:
            return False
        return restless[0].health.is_timing_one(self._context.library.patterns)

    def standing_lines(self) -> list[int]:
        """What the latest runs stand on that no event has told: a late ready line, the last traffic, open troubles."""
        lines: list[int] = []
        for run in self._servers.latest_runs():
            lines += filter(None, (run.ready_line, *run.health.last_lines.values()))
            lines += [each.line for each in (*run.health.open.values(), run.faults.last_alarm) if each]
        return lines

    def take_events(self) -> list[Event]:
        events = list(self._context.events or ())
        if self._context.events:
            self._context.events.clear()
        return events

    @property
    def notes(self) -> list[str]:
        """What was cut short or passed over, and what the log cannot show."""
        of_runs = (note for run in self._servers.latest_runs() for note in run.facts.notes)
        return list(self._notes | dict.fromkeys(of_runs))

    @property
    def daemon_urls(self) -> list[str]:
        """The URL of each server that loads models on demand, with or without a run; empty where it has stated none."""
        addresses = (server.daemon_address for server in self._servers if server.daemon)
        return [address[0].groups["url"] if address else "" for address in addresses]

    @property
    def lines_read(self) -> int:
        return self._splitter.number - 1

    @property
    def runs_begun(self) -> int:
        return self._servers.runs.count

    @property
    def has_heard_an_engine(self) -> bool:
        return any(server.daemon or (server.run and server.run.facts.shown_engine) for server in self._servers)

    @property
    def is_binary(self) -> bool:
        return not self._decoder.empty and self._decoder.binary

    def why_no_run(self) -> str:
        """The reason, for a log that shows no start."""
        if self._decoder.empty:
            return "it is empty"
        if self._decoder.binary:
            return "it is binary data, not a log"
        titles = sorted((engine.title for engine in self._context.library.engines.values()), key=str.lower)
        return next(iter(self._idle_daemons()), f"no model server recognised; phaselog knows {', '.join(titles)}")

    def _idle_daemons(self) -> list[str]:
        daemons = (server.daemon for server in self._servers if server.daemon and not server.run)
        return [f"{self._context.library.title(daemon)} has started, and no model is loaded yet" for daemon in daemons]

    def _latest(self, index: int) -> TrackedRun:
        return next(run for run in self._servers.latest_runs() if run.index == index)

    def _run_of(self, line: Line) -> TrackedRun | None:
        server = self._servers.writer_of(line)
        return server.run if server else None

    def _restamp(self, line: Line) -> bool:
        if line.arrived:
            line.stamp, line.inner_stamp, line.stamped_by = from_datetime(line.arrived), None, "arrival"
            line.wrapped, line.monotonic = True, None
        return self._see(line)

    def _see(self, line: Line) -> bool:
        if line.node and not line.tag:
            self._nodes.see(replace(line, tag=f"task {line.node}"))
        return self._servers.see(line)


def _is_at_rest(run: TrackedRun) -> bool:
    is_undecided = run.faults.last_alarm or not all(trouble.wedged for trouble in run.health.open.values())
    return run.life.over or (run.life.was_ready and not is_undecided)


def _status(server: Server, run: TrackedRun, now: datetime | None) -> RunStatus:
    gap = run.gap_until_confirmed(now)
    return RunStatus(
        index=run.index,
        source=run.source,
        state=run.state(gap),
        in_doubt=run.in_doubt,
        may_yet_be_ready=run.may_yet_be_ready(now),
        invocation=run.invocation,
        pids=dict(run.pids),
        started_at=run.clock.moment(run.clock.first),
        last_marker_line=run.last_marker_line,
        last_progress_line=run.stalls.silence.line,
        last_line_at=run.clock.moment(run.clock.last),
        last_progress_at=run.clock.moment(run.clock.ended or run.stalls.silence.time),
        silence_seconds=gap.seconds if gap else 0.0,
        idle_seconds=gap.unexplained if gap else 0.0,
        failures_before=run.history.loop,
        next_start_shows=run.life.was_ready and any(line.number > (run.ready_line or 0) for line in server.preamble),
    )
