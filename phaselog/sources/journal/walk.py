"""Finds places among a unit's entries without reading those between them in full."""

import json
from contextlib import closing
from copy import copy
from datetime import datetime

from phaselog.errors import InputError
from phaselog.sources.host import Host
from phaselog.sources.journal.journalctl import Journalctl
from phaselog.sources.journal.query import Backend, Entry, Query, Stretch, entries, time_of
from phaselog.sources.journal.unit import Unit


class Walk:
    """Each question stands alone, so after a lost connection it is simply asked again."""

    def __init__(self, unit: Unit, backend: Backend, host: Host) -> None:
        self._unit, self._matches, self._backend, self._persist = unit, unit.matches(), backend, host.persist
        self.runs_apart = backend.runs_apart
        self.has_windows = isinstance(backend, Journalctl) and host.is_local

    def kept_to(self, since: Entry) -> "Walk":
        """A walk for this entry and those after it. It drops the matches that have none there.

        The journal tries each of them anew at every step, which takes as long as all else.
        """
        others, cursor = self._unit.others_matches(), since["__CURSOR"]
        used = [each for each in others if self._any(Query([each], cursor))] if self._any(Query(others, cursor)) else []
        kept = copy(self)
        kept._matches = [self._unit.own_match(), *used]
        return kept

    def stretch(self, cursor: str, limit: int, reverse: bool = False, after: bool = True) -> Stretch:
        query = Query(self._matches, cursor, reverse=reverse, after=after)
        return self._persist(lambda: self._backend.stretch(query, limit))

    def has_one_line_to_an_entry(self, since: str) -> bool:
        """journald cuts a unit's output into lines. Only what is sent to it in another way may have several."""
        sent = [[*self._unit.own_match(), f"_TRANSPORT={each}"] for each in ("journal", "syslog")]
        return not self._any(Query([*sent, self._unit.coredump_match()], since))

    def window(self, cursor: str, last: Entry, most_bytes: int) -> Stretch | None:
        """Only if it `has_windows`, and one line to an entry."""
        assert isinstance(self._backend, Journalctl)
        return self._backend.window(Query(self._matches, cursor, after=True), last, most_bytes)

    def step(self, cursor: str, count: int, reverse: bool = False) -> Entry:
        """The entry that is so many after, or before, the one at `cursor`; or else the last that way."""
        query = Query(self._matches, cursor, reverse=reverse, after=True)
        found = self._persist(lambda: self._backend.step(query, count)) if count else None
        return self._first(Query(self._matches, found or cursor))

    def first(self) -> Entry:
        return self._first(Query(self._matches))

    def last(self) -> Entry:
        return self._first(Query(self._matches, reverse=True))

    def first_since(self, moment: datetime) -> Entry | None:
        return self._any(Query(self._matches, since=moment))

    def about_the_unit(self, after: Entry, until: Entry) -> list[Entry]:
        """What systemd and journald have said of it between two entries. The journal has an index of those."""

        def ask() -> list[Entry]:
            found: list[Entry] = []
            with closing(self._backend.open(Query(self._unit.others_matches(), after["__CURSOR"]))) as reading:
                while (not found or time_of(found[-1]) <= time_of(until)) and (data := reading.read()):
                    found += map(json.loads, data.splitlines())
            return found

        return [entry for entry in self._persist(ask) if time_of(after) < time_of(entry) <= time_of(until)]

    def says_again(self, messages: list[str], since: Entry) -> bool:
        """Whether the unit has printed any of these, to the letter. The journal has an index of whole messages."""
        query = Query([[*self._unit.own_match(), *(f"MESSAGE={each}" for each in messages)]], since["__CURSOR"])
        return bool(messages and self._any(query))

    def _any(self, query: Query) -> Entry | None:
        return next(iter(self._persist(lambda: entries(self._backend, query, 1))), None)

    def _first(self, query: Query) -> Entry:
        if not (found := self._any(query)):
            raise InputError(f"the journal of {self._unit.name} was removed while it was being read")
        return found
