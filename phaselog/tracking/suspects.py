"""An error that may be the cause of a death, and the failure that it makes."""

import re
from dataclasses import dataclass
from typing import Any

from phaselog.library.conditions import Known
from phaselog.library.library import Diagnosis, Library
from phaselog.tracking.tracebacks import Message

_REACH = 8000  # characters of a message in which a cause is looked for
# An error raised here is the caller's: a module's missing attribute, or that of a kernel which the engine brought.
_ONLY_PASS_ON = ("/torch/nn/modules/module.py", "/torch/_ops.py")
_EXCEPTION = re.compile(r"(?:\w{1,60}\.){0,10}([A-Z]\w{0,80})(?::|$)")


@dataclass(slots=True, eq=False)
class Suspect:
    message: Message
    time: float | None
    chain: int  # exceptions that were raised from one another share a number
    fatal: bool = False  # part of the death itself, not something that came before
    bare: bool = False  # printed by the interpreter, not by a logger
    outside: bool = False  # the kernel's word
    guessed: bool = False  # no pattern took it for an error; it was only among the last lines
    frequent: bool = False  # by a pattern that is not looked for while a server serves
    gist: bytes = b""  # of a serving server's error, which may turn out to be routine
    diagnosis: Diagnosis | None = None
    _diagnosed: object = None  # what the diagnosis rests on

    @property
    def line(self) -> int:
        return self.message.lines[0][0]

    @property
    def first_line(self) -> str:
        return self.message.lines[0][1]

    @property
    def weight(self) -> str:
        return self.diagnosis.cause.weight if self.diagnosis else "unknown"

    @property
    def kind(self) -> str:
        return self.diagnosis.cause.kind if self.diagnosis else "other"

    def diagnose(self, library: Library, known: Known) -> None:
        """Done only after a death, so that the errors of a healthy server cost nothing."""
        basis = len(self.message.lines), len(known), known.get("engine"), known.get("phase")
        if basis != self._diagnosed:
            frames = [str(frame) for frame in self.message.frames]
            self.diagnosis = library.cause(self.message.text[:_REACH], {**known, **self.circumstances()}, frames)
            self._diagnosed = basis

    def circumstances(self) -> dict[str, Any]:
        frames = [frame for frame in self.message.frames if not frame.path.endswith(_ONLY_PASS_ON)]
        exception = _EXCEPTION.match(self.first_line)
        known = {
            "error": exception and exception[1],
            "where": frames and frames[-1].place,
            "package": frames and frames[-1].package,
            "rank": self.message.rank,
        }
        return {name: value for name, value in known.items() if value}

    def telling_line(self) -> int:
        """The index of the message's line in which its cause was found."""
        position = self.diagnosis.position if self.diagnosis else 0
        for index, (_, text) in enumerate(self.message.lines):
            if (position := position - len(text) - 1) < 0:
                return index
        return 0

    def order(self) -> tuple[int, int, bool]:
        """The lower, the better it explains the death."""
        if self.weight == "verdict":
            return 0, 0, False
        if self.weight in ("echo", "cascade"):
            return 5 if self.weight == "echo" else 7, 0, False
        if self.guessed:
            return 4 if self.diagnosis else 6, 0, False
        if self.fatal:
            return 1, self.chain, self.diagnosis is None
        return 2 if self.diagnosis else 3, 0, False
