"""Finds in a block the next line that some server needs."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from phaselog.library.library import NO_RUN, Library
from phaselog.library.schema import Pattern
from phaselog.lines.bars import BAR_SIGNS
from phaselog.lines.block import Block, EarlyScan, Scanner
from phaselog.lines.shapes import Kind
from phaselog.lines.splitter import Splitter
from phaselog.tracking.clearing import Clearing
from phaselog.tracking.haystack import Haystack
from phaselog.tracking.lifecycle import Stage
from phaselog.tracking.needs import Need, Standing, need
from phaselog.tracking.server import Server

_PATIENCE = 1000  # occurrences of a text in one search, after which its patterns are looked for by rarer ones
_FIRST_WINDOW = 1 << 15
_FEW_SERVERS = 8  # so many are told apart by name; of more, a line is read if any of them needs it
_SELDOM_LINES = 400  # all lines are read of a server that has no more in a block, unless it serves
_MAX_PLANS = 256
_SURPRISES = 20


class _Watcher(NamedTuple):
    name: str  # which all of a server's lines hold; empty where that is not known
    standing: Standing
    is_seldom: bool = False


@dataclass
class _Plan:
    """What to search for, while the servers stand as they do."""

    scanner: Scanner | None  # None if any line could be needed
    always: set[str]  # a line that holds one of these is read
    needs: dict[Pattern, list[tuple[bytes, Need]]]  # each with the name of who has it
    patterns: dict[str, tuple[Pattern, ...]]  # by the text that they are looked for by
    # Of the patterns whose last line is needed, those that the log seems to lack, by their texts. These are among
    # `always`, which spares a search from the end through all of each block.
    absent: dict[str, list[Pattern]]
    surprises: int = 0  # lines that held one of those after all
    # What it has found in the present block, up to where
    found: list[tuple[int, str]] = field(default_factory=list)
    scanned: int = 0


class Lookout:
    def __init__(self, library: Library, splitter: Splitter) -> None:
        self._library, self._splitter = library, splitter
        self._byte_lists = {text: each for entry in library.envelopes for text, each in entry.byte_lists.items()}
        self.haystack = Haystack(library, splitter)
        self._plans: dict[frozenset[_Watcher], _Plan] = {}
        self._lasting: _Plan | None = None  # it held for all of the last block
        self._early: tuple[_Plan, EarlyScan] | None = None
        self._needs: dict[Standing, dict[Pattern, Need]] = {}
        self._lasts: dict[Standing, list[Pattern]] = {}
        self._clearing = Clearing(library, self.haystack)
        self._rarer_texts: dict[Pattern, list[str]] = {}
        self._present: set[Pattern] = set()  # they were taken to be absent, and proved not to be
        self._absent: dict[str, list[Pattern]] = {}  # those of the last search
        self._routine_errors: set[tuple[bytes, bytes]] = set()  # that it has gone past, by their servers and gists
        self.begin(Block(b"", {}))

    def block_of(self, data: bytes) -> Block:
        return Block(data, self._byte_lists)

    def begin(self, block: Block) -> None:
        self.block = block
        self.haystack.begin(block)
        self.passed_routine = False  # whether the last search went past a routine error
        self._is_seldom: dict[str, bool] = {}
        self._cleared_at: dict[tuple[bytes, str | None], int] = {}
        if used := [plan for plan in self._plans.values() if plan.scanned]:
            self._lasting = used[0] if len(used) == 1 else None
        for plan in used:
            plan.found, plan.scanned = [], 0

    def begin_after(self, other: "Lookout", data: bytes) -> None:
        """Begin a few lines that follow another lookout's block. They are too few to tell who speaks seldom."""
        self.begin(self.block_of(data))
        self._is_seldom = dict(other._is_seldom)

    def begin_next(self, data: bytes, coming: bytes) -> None:
        """Begin a block, which may have been scanned already, and have the one after it scanned meanwhile."""
        early, self._early = self._early, None
        found = early[1].result() if early else None
        if early and found is not None and early[1].block.data is data:
            self.begin(early[1].block)
            self._take(early[0], found, self.block.end)
        else:
            self.begin(self.block_of(data))
        plan = self._lasting
        if coming and plan and plan.scanner:
            self._early = plan, EarlyScan(plan.scanner, self.block_of(coming))

    def needs(self, standing: Standing) -> dict[Pattern, Need]:
        if standing not in self._needs:
            relevant = self._library.relevant(standing.focus)
            if standing.focus.look_for == "everything" and not standing.is_steady:
                quoting = [each for each in self._library.patterns if each.quotes]  # they match for any engine
                if standing.stage is Stage.STARTING:  # a frequent one is at most a heartbeat, which the fast path finds
                    quoting = [each for each in quoting if each.opens_run or not each.frequent]
                relevant |= set(quoting)
            needs = ((pattern, need(pattern, standing)) for pattern in self._library.patterns if pattern in relevant)
            self._needs[standing] = {pattern: each for pattern, each in needs if each}
        return self._needs[standing]

    def last_only(self, standing: Standing) -> list[Pattern]:
        """The patterns whose last line is needed, and may lie in the stretch that the last search went past."""
        absent = {pattern for patterns in self._absent.values() for pattern in patterns}
        return [each for each in self._last_only(standing) if each not in absent]

    def _last_only(self, standing: Standing) -> list[Pattern]:
        """That of traffic is needed also where only some of its lines are read."""
        if standing not in self._lasts:
            needs = self.needs(standing).items()
            self._lasts[standing] = [
                each for each, wanted in needs if wanted is Need.LAST or (each.traffic and wanted is not Need.EVERY)
            ]
        return self._lasts[standing]

    def next_needed(self, low: int, servers: list[Server], high: int) -> int:
        """Where the first line from `low` on begins that must be read; else `high`."""
        block, plan, self.passed_routine = self.block, self._plan(servers, low), False
        self._absent = plan.absent
        if plan.scanner is None:
            return low
        data, needs, kind_of = block.data, plan.needs, self.haystack.shapes.kind
        self._routine_errors.clear()
        routine, if_new = self._routine_errors, Need.UNLESS_ROUTINE  # this loop runs for each error of a long log
        cleared_until: dict[str, int] = {}  # for a text that stands for nothing but one server's trouble
        for end, needle in self._occurrences(plan, plan.scanner, low, high):
            if end < cleared_until.get(needle, 0):
                continue
            start = data.rfind(b"\n", 0, end) + 1
            if start >= high:
                break
            if needle in plan.always:
                self._note_surprise(plan, needle)
                return start
            raw = data[start : data.index(b"\n", end)]
            plain = block.spelled_out(raw) if block.separators else raw
            kind = kind_of(raw, plain, plan.patterns[needle])
            for pattern in kind.patterns_in(plain) if kind.checks else kind.patterns:
                for name, wanted in needs.get(pattern, ()):
                    may_matter = name in plain and not (wanted is if_new and (name, kind.gist) in routine)
                    if may_matter and self._must_read(wanted, name, pattern, kind, start, servers):
                        return start
                    if wanted is Need.UNLESS_CLEARED and len(plan.patterns[needle]) == len(needs[pattern]) == 1:
                        cleared_until[needle] = self._cleared_at.get((name, pattern.trouble), 0)
        return high

    def _note_surprise(self, plan: _Plan, text: str) -> None:
        plan.surprises += text in plan.absent
        if plan.surprises > _SURPRISES and text in plan.absent:
            self._present.update(plan.absent[text])
            self._plans = {}

    def _occurrences(self, plan: _Plan, scanner: Scanner, low: int, until: int) -> Iterator[tuple[int, str]]:
        """The block is searched in growing windows, since the next line that is read may change the plan."""
        window = self.block.end if plan is self._lasting else max(_FIRST_WINDOW, plan.scanned)
        index = bisect_left(plan.found, (low + 1, ""))
        while True:
            yield from map(plan.found.__getitem__, range(index, len(plan.found)))
            if (low := max(low, plan.scanned)) >= until:
                return
            high = self.block.line_end(min(low + window, self.block.end - 1))
            self._take(plan, scanner.find(self.block, low, high), high)
            index, window = 0, window * 4

    def _take(self, plan: _Plan, found: list[tuple[int, str]], high: int) -> None:
        plan.found, plan.scanned = found, high
        if len(found) > _PATIENCE:
            self._choose_rarer_texts(plan)

    def _choose_rarer_texts(self, plan: _Plan) -> None:
        """They are used from the next search on."""
        counts = Counter(text for _, text in plan.found[-_PATIENCE:])
        frequent = (text for text, count in counts.items() if count > _PATIENCE / 10)
        for pattern in (each for text in frequent for each in plan.patterns.get(text, ())):
            if pattern not in self._rarer_texts:
                self._rarer_texts[pattern] = self.haystack.rarest_texts(pattern, plan.scanned)
                if self._rarer_texts[pattern] != pattern.needles:
                    self._plans = {}

    def _must_read(
        self, wanted: Need, name: bytes, pattern: Pattern, kind: Kind, start: int, servers: list[Server]
    ) -> bool:
        if wanted is Need.UNLESS_ROUTINE:
            for server in servers:
                if server.run and server.run.faults.routine.includes(kind.gist) and self._wrote(server, start, servers):
                    self.passed_routine = True
                    if name == server.name.encode() and (name or len(servers) == 1):
                        self._routine_errors.add((name, kind.gist))
                    return False
        elif wanted is Need.UNLESS_CLEARED:
            key = name, pattern.trouble
            if start > (cleared := self._cleared_at.get(key, -1)):
                writer = next((each for each in servers if self._wrote(each, start, servers)), None)
                is_only_one = writer is not None and (name or len(servers) == 1)
                self._cleared_at[key] = (
                    self._clearing.find(writer, pattern, start, cleared) if writer and is_only_one else -1
                )
            return start > self._cleared_at[key]
        return True

    def _wrote(self, server: Server, start: int, servers: list[Server]) -> bool:
        return len(servers) == 1 or server.name.encode() in self.block.spelled_out(self.block.line(start))

    def _plan(self, servers: list[Server], position: int) -> _Plan:
        number, are_few = self._splitter.number, 1 < len(servers) <= _FEW_SERVERS
        standings = ((server.name if are_few else "", server.standing(number)) for server in servers)
        watchers = frozenset(_Watcher(name, each, self._speaks_seldom(name, each)) for name, each in standings)
        if watchers not in self._plans:
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            self._plans[watchers] = self._new_plan(watchers or [_Watcher("", Standing(NO_RUN))], position)
        return self._plans[watchers]

    def _speaks_seldom(self, name: str, standing: Standing) -> bool:
        """Then its name is a better thing to search for than texts which the other servers' lines hold too."""
        if not name or standing.focus.look_for == "endings":
            return False
        if name not in self._is_seldom:
            self._is_seldom[name] = self.block.count(name, 0, self.block.end) <= _SELDOM_LINES
        return self._is_seldom[name]

    def _new_plan(self, watchers: Collection[_Watcher], position: int) -> _Plan:
        always = {text for prefix in self._library.prefixes for text in prefix.watch}
        always.update(text for envelope in self._library.envelopes for text in envelope.watch)
        needs: dict[Pattern, list[tuple[bytes, Need]]] = {}
        for name, standing, is_seldom in watchers:
            if is_seldom:
                always.add(name)
            elif standing.stage is Stage.STARTING and standing.focus.look_for == "everything":
                always.update(BAR_SIGNS)
            for pattern, wanted in self.needs(standing).items():
                if pattern.supervisor or pattern.start or pattern.fault == "evidence":
                    needs[pattern] = [(b"", wanted)]  # such a line may be about it, or be a new server's
                elif wanted is not Need.LAST and not is_seldom:
                    needs.setdefault(pattern, []).append((name.encode(), wanted))
        patterns: dict[str, tuple[Pattern, ...]] = {}
        for pattern in needs:
            for text in self._rarer_texts.get(pattern, pattern.needles):
                patterns[text] = *patterns.get(text, ()), pattern
        absent = self._absent_around(position, watchers)
        always.update(absent)
        can_search = all(pattern.needles for pattern in needs)
        return _Plan(Scanner([*always, *patterns]) if can_search else None, always, needs, patterns, absent)

    def _absent_around(self, position: int, watchers: Collection[_Watcher]) -> dict[str, list[Pattern]]:
        steady = (watcher.standing for watcher in watchers if watcher.standing.is_steady)
        absent: dict[str, list[Pattern]] = {}
        for pattern in {each for standing in steady for each in self._last_only(standing)} - self._present:
            texts = self.haystack.rarest_texts(pattern, position)
            if not self.haystack.count_around(texts, position):
                for text in texts:
                    absent.setdefault(text, []).append(pattern)
        return absent
