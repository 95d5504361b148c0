"""The exceptions that phaselog raises on purpose. Each message is one line that names the cause."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from phaselog.model import Run


class PhaselogError(Exception):
    """The base of every expected failure."""


class InputError(PhaselogError):
    """A log, a unit or an argument cannot be used."""


class PatternError(PhaselogError):
    """A pattern file is broken, or one of its expressions is too slow."""


class NotReady(PhaselogError):
    """`wait` ended without a serving server. `run` is None when no start was seen."""

    def __init__(self, message: str, run: "Run | None" = None, timed_out: bool = False) -> None:
        super().__init__(message)
        self.run = run
        self.timed_out = timed_out
