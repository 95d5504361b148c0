"""A systemd unit: which journal entries belong to it."""

import os
import re
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone

from phaselog.errors import InputError

# Any one of the groups, each with all of its `FIELD=value` terms, as on journalctl's command line.
Matches = list[list[str]]

_SUFFIXES = (".service", ".scope", ".socket", ".target", ".slice", ".mount", ".timer", ".path")
_COREDUMP = "MESSAGE_ID=fc2e22bc6ee647b6b90729ab34a250b1"
# Its sender may be gone before journald has looked up its unit.
_CANNOT_RUN = "MESSAGE_ID=641257651c1b4ec9a8624d7a40a9e1e7"
_SPAN_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800, "M": 2629800, "mo": 2629800, "y": 31557600}


@dataclass(frozen=True)
class Unit:
    given: str
    user: bool = False
    directory: str | None = None
    since: str | datetime | None = None
    starts: int | None = 1  # how many of the latest to read; None for all
    uid: int = field(default_factory=os.getuid)  # whose it is, if it is a user's

    @property
    def name(self) -> str:
        """The name as journalctl takes it: odd characters escaped, and `.service` where it has no suffix."""
        name = re.sub(rb"[^\w:.@\\*?\[\]-]", lambda odd: b"\\x%02x" % odd[0][0], os.fsencode(self.given)).decode()
        return name if name.endswith(_SUFFIXES) or re.search(r"[*?\[]", name) else f"{name}.service"

    @property
    def is_glob(self) -> bool:
        return any(char in self.name for char in "*?[")

    @property
    def manager_field(self) -> str:
        return "USER_UNIT" if self.user else "UNIT"

    @property
    def own_field(self) -> str:
        return "_SYSTEMD_USER_UNIT" if self.user else "_SYSTEMD_UNIT"

    def manager_match(self) -> list[str]:
        return [f"USER_UNIT={self.name}", *self._owner()] if self.user else [f"UNIT={self.name}", "_PID=1"]

    def own_match(self) -> list[str]:
        return [f"{self.own_field}={self.name}", *self._owner()]

    def coredump_match(self) -> list[str]:
        return [f"COREDUMP_{self.manager_field}={self.name}", _COREDUMP]

    def matches(self) -> Matches:
        return [self.own_match(), *self.others_matches()]

    def others_matches(self) -> Matches:
        """What systemd and its helpers say of the unit."""
        kind, trusted = ("USER_UNIT", self._owner()) if self.user else ("UNIT", ["_UID=0"])
        return [
            self.manager_match(),
            [f"OBJECT_SYSTEMD_{kind}={self.name}", *trusted],
            self.coredump_match(),
            [f"{kind}={self.name}", _CANNOT_RUN, *trusted],
        ]

    def _owner(self) -> list[str]:
        """Several users may have a unit of one name. In a folder of journal files, whose they are is not known."""
        return [f"_UID={self.uid}"] if self.user and not self.directory else []

    def since_time(self) -> datetime | None:
        return None if self.since is None else parse_since(self.since)


def parse_since(since: str | datetime) -> datetime:
    """Read the common forms of journalctl's --since."""
    if isinstance(since, datetime):
        return since.astimezone(timezone.utc)
    text, now = since.strip(), datetime.now()
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    named = {"now": now, "today": today, "yesterday": today - timedelta(days=1)}
    part = r"(\d{1,9}(?:\.\d+)?) *(months?|M|s|secs?|seconds?|m|mins?|minutes?|h|hr|hours?|d|days?|w|weeks?|y|years?) *"
    try:
        if text in named:
            moment = named[text]
        elif re.fullmatch(r"@\d{1,11}(\.\d+)?", text):
            moment = datetime.fromtimestamp(float(text[1:]), timezone.utc)
        elif re.fullmatch(f"-(?:{part})+|(?:{part})+ago", text):
            spans = re.findall(r"([\d.]+) *(mo|\w)", text)
            moment = now - timedelta(seconds=sum(float(amount) * _SPAN_UNITS[unit] for amount, unit in spans))
        else:
            text = f"{today.date()} {text}" if re.match(r"\d\d:\d\d", text) else text
            moment = parse_moment(text)
        return moment.astimezone(timezone.utc)
    except (ValueError, OverflowError, InputError):
        forms = "'2026-02-19 20:30', '20:30', 'today', 'yesterday', '-2h' or '2 hours ago'"
        raise InputError(f"cannot read --since {since!r}; write it as {forms}") from None


def parse_moment(text: str) -> datetime:
    """Read an ISO 8601 time, in the forms that Python 3.10 lacks too."""
    plain = re.sub(r" ?(Z|UTC)$", "+00:00", text.strip())
    plain = re.sub(r"(:\d\d(?:\.\d+)?) ?([+-]\d\d):?(\d\d)$", r"\1\2:\3", plain)
    plain = re.sub(r"[.,](\d+)", lambda fraction: f".{fraction[1][:6]:0<6}", plain)
    try:
        moment = datetime.fromisoformat(plain)
    except ValueError:
        moment = None
    if moment is None or not 1971 <= moment.year < 2200:
        raise InputError(f"{text!r} is not a time; write it as 2026-02-19T20:51:17, with a zone if the log has one")
    return moment
