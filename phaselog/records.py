"""The results as phaselog passes them about inside.

Importing pydantic's `BaseModel` takes longer than all the rest of reading a start's log. So to the type checker these
names are the models of `phaselog.model`, while at run time they are plain namespaces with the same fields. The library
validates them into real models on their way out.
"""

from types import SimpleNamespace
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from phaselog.model import (
        Activity,
        Estimate,
        Event,
        Failure,
        Override,
        Progress,
        RestartLoop,
        Run,
        Span,
        Stall,
        Timeline,
    )
else:
    Activity = Estimate = Event = Failure = Override = Progress = SimpleNamespace
    RestartLoop = Run = Span = Stall = Timeline = SimpleNamespace

__all__ = [
    "Activity",
    "Estimate",
    "Event",
    "Failure",
    "Override",
    "Progress",
    "RestartLoop",
    "Run",
    "Span",
    "Stall",
    "Timeline",
]

SCHEMA_VERSION = 1

FactValue = int | str
Outcome = Literal["ready", "failed", "stopped", "incomplete"]
State = Literal["starting", "stalled", "serving", "wedged", "failed", "stopped"]


def phase_seconds(run: Run) -> dict[str, float | None]:
    """Seconds per phase of the start, with repeats summed, in order of first appearance."""
    totals: dict[str, float | None] = {}
    for span in run.phases:
        if span.name != "serving":
            before = totals.get(span.name, 0.0)
            totals[span.name] = None if span.seconds is None or before is None else round(before + span.seconds, 3)
    return totals


def is_measured(run: Run) -> bool:
    """Whether the start became ready, and the log has all of it with stamps."""
    return run.startup_seconds is not None and not run.partial


def latest_runs(runs: list[Run]) -> list[Run]:
    """The last run of each source."""
    return list({run.source: run for run in runs}.values())


def exit_code(run: Run, live: bool = False) -> int:
    """The exit status that stands for a run's state."""
    if run.state == "stopped":
        return 0 if run.outcome == "ready" and not live else 4
    return {"serving": 0, "failed": 1, "stalled": 3, "wedged": 3, "starting": 4}[run.state]


def worst(codes: list[int]) -> int:
    """The exit status of several sources together."""
    return min(codes, key=(2, 1, 3, 4, 5, 0).index, default=5)
