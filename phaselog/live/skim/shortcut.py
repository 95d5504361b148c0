"""Decides whether the middle of a serving run can go unseen.

Work done for a client withdraws any death, stop or wedge before it. So where the process that started has worked
lately, only the time since then can change the verdict.
"""

import json
from collections.abc import Iterator
from datetime import timedelta

from phaselog.library.library import Library
from phaselog.library.schema import Pattern
from phaselog.lines.line import Line
from phaselog.lines.splitter import Splitter
from phaselog.results import Run
from phaselog.sources.journal.query import Entry, as_line, time_of
from phaselog.sources.journal.walk import Walk

WORTH_HIDING = 1 << 14  # entries; fewer are scanned in no time
LOOK_BACK = 1 << 12  # entries
# A dying server still works for 15 s, and the cause of a death may lie 120 s before it.
_LEAD = timedelta(seconds=135)
_SHARES_BACK = (1 / 16, 1 / 3)  # of the run's time
_TRIES = 200  # lines in a stretch that hold the text of a pattern, as idle statistics do
_MAX_MARKERS = 64
_LONGEST_MARKER = 400


class Shortcut:
    def __init__(self, walk: Walk, library: Library, run: Run, beginning: list[bytes]) -> None:
        """`beginning` has the run's first entries, as JSON."""
        self._walk, self._library, self._run, self._beginning = walk, library, run, beginning
        self._peek = Splitter(library, lambda _: True, lambda _: None).peek
        self._work = [each for each in library.patterns if each.work == "done" and each.engine in (run.engine, None)]
        self._last = walk.last()
        self.work_at_the_end = self._work_before(self._last) if self._work else None

    def find(self, here: Entry) -> Entry | None:
        """The entry after which reading can go on, if that lies far past `here`."""
        if not (work := self._late_work(here)):
            return None
        if not (in_the_lead := self._walk.first_since(time_of(work) - _LEAD)):
            return None
        there = self._walk.step(in_the_lead["__CURSOR"], 1, reverse=True)
        near = self._walk.step(here["__CURSOR"], WORTH_HIDING)
        # The time of day can be set, so the order is taken from the clock that cannot.
        is_one_boot = here.get("_BOOT_ID") == there.get("_BOOT_ID") == work.get("_BOOT_ID")
        if not (is_one_boot and _uptime(near) < _uptime(there) <= _uptime(work) - _LEAD):
            return None
        if not self._is_by_the_same_process(work) or self._walk.says_again(self._markers(), here):
            return None  # a script may have started the engine anew
        told = (as_line(entry) for entry in self._walk.about_the_unit(here, there))
        return None if any(each.fault or each.stop for raw in told for each in self._patterns(raw)) else there

    def _late_work(self, here: Entry) -> Entry | None:
        """Look at the end, and in case it has been idle or dead for a while, at some earlier times."""
        if self.work_at_the_end or not self._work:
            return self.work_at_the_end
        end = time_of(self._last)
        earlier = (self._walk.first_since(end - (end - time_of(here)) * share) for share in _SHARES_BACK)
        return next(filter(None, map(self._work_before, filter(None, earlier))), None)

    def _work_before(self, edge: Entry) -> Entry | None:
        stretch = self._walk.stretch(edge["__CURSOR"], LOOK_BACK, reverse=True)
        if (steps := self._steps_to_work(stretch.text)) is None:
            return None
        entry = self._walk.step(edge["__CURSOR"], steps, reverse=True)
        return entry if self._is_work(as_line(entry)) else None  # a message of several lines throws the count off

    def _steps_to_work(self, text: bytes) -> int | None:
        needles = {needle.encode() for pattern in self._work for needle in pattern.needles}
        needles = {needle for needle in needles if needle in text}
        tries = _TRIES
        for steps, raw in enumerate(text.split(b"\n") if needles else (), 1):
            if any(needle in raw for needle in needles):
                if self._is_work(raw):
                    return steps
                if not (tries := tries - 1):
                    break
        return None

    def _is_work(self, raw: bytes) -> bool:
        return any(pattern in self._work for pattern in self._patterns(raw))

    def _patterns(self, raw: bytes) -> Iterator[Pattern]:
        for line in self._peek(raw):
            yield from (hit.pattern for hit in self._library.match(line.text, line.whole, line.program))

    def _is_by_the_same_process(self, entry: Entry) -> bool:
        """The journal's pid may be that of `tee` or `docker`, so the one that the line states counts too."""
        writer = _writer(self._peek(as_line(entry))[0])
        pid = f'"{entry.get("_PID")}"'.encode()
        return any(_writer(self._peek(raw)[0]) == writer for raw in self._beginning if pid in raw)

    def _markers(self) -> list[str]:
        """The telling lines of the start. Another start prints again those that have no stamp, such as its bars."""
        raws = (self._beginning[number - 1] for number in self._run.excerpt if number <= len(self._beginning))
        telling = (raw for raw in raws if not any(each.serving or each.traffic for each in self._patterns(raw)))
        messages = (json.loads(raw)["MESSAGE"] for raw in telling)
        return [each for each in messages if len(each) <= _LONGEST_MARKER and "\0" not in each][:_MAX_MARKERS]


def _writer(line: Line) -> tuple[int | None, str, str]:
    return line.pid, line.task, line.tag


def _uptime(entry: Entry) -> timedelta:
    return timedelta(microseconds=int(entry["__MONOTONIC_TIMESTAMP"]))
