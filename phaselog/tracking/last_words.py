"""Reads a serving server's last lines after all, once it has died with no warning.

Its tracebacks are not looked for while it serves, yet an uncaught exception may be all that explains its exit.
"""

import re

from phaselog.library.library import Focus, Hit
from phaselog.lines.line import Line
from phaselog.tracking.lifecycle import Stage
from phaselog.tracking.run import TrackedRun

_STATUS_1 = re.compile(r"(?:code|status)[ =:]{1,2}1\b")


def dies_unwarned(run: TrackedRun, line: Line, hits: list[Hit]) -> bool:
    """With the status of an uncaught exception. A death by a signal is no traceback's doing."""
    if run.life.stage is not Stage.SERVING or run.faults.is_on_alert:
        return False
    is_death = any(hit.pattern.fault == "fatal" and run.applies(hit.pattern, line) for hit in hits)
    return is_death and _STATUS_1.search(line.text) is not None


def recall(run: TrackedRun, lines: list[Line]) -> None:
    """Make suspects of the exceptions among them."""
    time, has_traceback = None, False
    for line, hits in _since_its_last_work(run, lines):
        time = run.clock.time_of(line) or time
        run.faults.read(line, hits, time, starting=False)
        has_traceback |= any(hit.pattern.fault == "traceback" for hit in hits)
        for pattern in (hit.pattern for hit in hits if run.applies(hit.pattern, line)):
            is_exception = pattern.fault == "error" and pattern.continues and has_traceback
            if is_exception or pattern.fault in ("harmless", "chained"):
                run.faults.see(pattern, line, time)


def _since_its_last_work(run: TrackedRun, lines: list[Line]) -> list[tuple[Line, list[Hit]]]:
    everything = run.library.relevant(Focus("everything", run.facts.shown_engine))
    matched: list[tuple[Line, list[Hit]]] = []
    for line in lines:
        hits = run.library.match(line.text, line.whole, line.program, everything)
        matched.append((line, hits))
        if any(hit.pattern.work or hit.pattern.ready for hit in hits):
            matched.clear()
    return matched
