"""The results. Their fields are the JSON format, so they are added to and never changed."""

from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

SCHEMA_VERSION = 1

FactValue = int | str
Outcome = Literal["ready", "failed", "stopped", "incomplete"]
State = Literal["starting", "stalled", "serving", "wedged", "failed", "stopped"]
_M = TypeVar("_M", bound="Model")


class Model(BaseModel):
    # Building the validators takes longer than reading a start's log, so it waits until one is needed.
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)
    _all_fields: ClassVar[set[str]]

    @classmethod
    def _of(cls: type[_M], **fields: Any) -> _M:
        """Build from values that are known to be right, without validation."""
        if "_all_fields" not in cls.__dict__:
            cls._all_fields = set(cls.model_fields)
        return cls.model_construct(cls._all_fields, **fields)


class Progress(Model):
    """The last count that a progress bar showed."""

    done: int
    total: int


class Span(Model):
    """A stretch of one phase. It is `inferred` when no line announces its beginning."""

    name: str
    start_line: int
    started_at: datetime | None
    seconds: float | None
    inferred: bool
    progress: Progress | None
    slowest_rank: str | None = None


class Stall(Model):
    """A time without progress: `quiet` while that is normal for the phase, `stalled` past its limit."""

    kind: Literal["silence", "no_progress", "wedged"]
    level: Literal["quiet", "stalled"]
    phase: str | None
    since_line: int
    started_at: datetime | None
    seconds: float
    resolved: bool
    ranks_behind: list[str]
    hint: str | None
    limit_seconds: float | None = None


class Failure(Model):
    """The root cause of a death. `line` is null for a cause outside the log, such as the kernel's."""

    kind: str
    line: int | None
    message: str
    hint: str | None


class Override(Model):
    """A setting that the engine chose or changed by itself."""

    setting: str
    value: FactValue | None
    line: int


class Estimate(Model):
    """Time left, judged by `starts` earlier starts; with none, only a progress bar's word on its own phase."""

    seconds_left: float | None
    phase_seconds_left: float | None
    usual_phase_seconds: float | None
    starts: int


class Activity(Model):
    """What the server's processes were last seen doing. `working` is evidence of progress; a busy CPU is not."""

    working: bool
    cpu_percent: float
    read_bytes_per_second: float | None
    write_bytes_per_second: float | None
    memory_bytes: int
    gpu_percent: float | None
    gpu_memory_bytes: int | None


class RestartLoop(Model):
    """Starts that failed in a row, up to this run. `phase` and `kind` are null where they differ among them."""

    starts: int
    phase: str | None
    kind: str | None
    automatic: bool


class Run(Model):
    """One start of a server. `outcome` is how the start went, `state` how the server is at `as_of`."""

    source: str
    engine: str | None
    version: str | None
    outcome: Outcome
    state: State
    phase: str | None
    start_line: int
    ready_line: int | None
    started_at: datetime | None
    ready_at: datetime | None
    last_line_at: datetime | None
    startup_seconds: float | None
    partial: bool
    phases: list[Span]
    stalls: list[Stall]
    failure: Failure | None
    facts: dict[str, FactValue]
    overrides: list[Override]
    last_request_at: datetime | None = None
    last_health_at: datetime | None = None
    silence_seconds: float | None = None
    estimate: Estimate | None = None
    activity: Activity | None = None
    restart_loop: RestartLoop | None = None
    arguments: dict[str, str] = {}
    fact_lines: dict[str, int] = {}
    excerpt: dict[int, str] = {}

    def phase_seconds(self) -> dict[str, float | None]:
        """Seconds per phase of the start, with repeats summed, in order of first appearance."""
        totals: dict[str, float | None] = {}
        for span in self.phases:
            if span.name != "serving":
                before = totals.get(span.name, 0.0)
                totals[span.name] = None if span.seconds is None or before is None else round(before + span.seconds, 3)
        return totals


class Timeline(Model):
    """Every start in a log, in order of first line. `notes` tell of input that was cut short or passed over."""

    schema_version: int = SCHEMA_VERSION
    as_of: datetime | None
    runs: list[Run]
    notes: list[str] = []


class Event(Model):
    """A change in the run with index `run`. It also has the fields of the thing that changed."""

    model_config = ConfigDict(extra="allow")

    event: str
    source: str
    run: int
    line: int | None
    at: datetime | None

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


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
