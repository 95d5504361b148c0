"""The results. Their fields are the JSON format, so they are added to and never changed."""

from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict

from phaselog.records import SCHEMA_VERSION, FactValue, Outcome, State, phase_seconds


class Model(BaseModel):
    # Validators are built on first use. They also read the plain records that phaselog makes inside.
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False, from_attributes=True)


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
        return phase_seconds(self)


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


def public_event(record: Event) -> Event:
    fields = dict(vars(record))
    if fields.get("failure"):
        fields["failure"] = Failure.model_validate(fields["failure"])
    return Event(**fields)
