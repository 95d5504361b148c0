"""The journal through journalctl, here or on another host."""

import fcntl
import json
import math
import select
import time
from contextlib import closing, suppress

from phaselog.errors import InputError
from phaselog.sources.host import Host
from phaselog.sources.job import Job
from phaselog.sources.journal import export
from phaselog.sources.journal.query import BATCH, FIELDS, Entry, Query, Reading, Stretch

_RESPAWN_SECONDS = 1.0
_PIPE_BYTES = 1 << 20
_NAP_SECONDS = 0.001  # waking us for each of its small writes would slow it by a sixth
_READ_BYTES = 1 << 16  # so that a batch is not much larger than was asked for


class Journalctl:
    runs_apart = True

    def __init__(self, host: Host, directory: str | None, namespace: str) -> None:
        self._host, self._command = host, ["journalctl", "--no-pager", "--quiet"]
        if directory:
            self._command.append(f"--directory={directory}")
        elif namespace:
            self._command.append(f"--namespace=+{namespace}")  # systemd's own lines stay in the default one

    def open(self, query: Query, batch: int = BATCH) -> Reading:
        return _Reading(self._host, self._command, query, batch)

    def values(self, field: str) -> list[str]:
        return sorted((self._host.output([*self._command, f"--field={field}"], seconds=60) or "").splitlines())

    def stretch(self, query: Query, limit: int) -> Stretch:
        text, last = self._values_of("MESSAGE", query, limit)
        if text.count(b"\n") == limit:
            return Stretch(text, limit, last)
        # Either the journal has ended, or some messages have several lines. Every entry has one line of this field.
        boots, last_counted = self._values_of("_BOOT_ID", query, limit)
        count = boots.count(b"\n")
        if last_counted != last:  # it has grown meanwhile
            text, last = self._values_of("MESSAGE", query, count)
        return Stretch(text, count, last)

    def step(self, query: Query, count: int) -> str:
        return self._values_of("_BOOT_ID", query, count)[1]

    def window(self, query: Query, last: Entry, most_bytes: int) -> Stretch | None:
        """The entries from a cursor up to `last`, taking each for one line. It must be the first of its time.

        None if they are too many bytes, or if a clock that was set makes journalctl stop anywhere else.
        """
        until = int(last["__REALTIME_TIMESTAMP"]) - 1
        # journalctl gives the cursor of the entry that it stopped at, and did not print.
        text, stopped_at = self._cat(query, [f"--until=@{until // 10**6}.{until % 10**6:06}"], most_bytes)
        if stopped_at != last["__CURSOR"]:
            return None
        text += f"{last['MESSAGE']}\n".encode()
        return Stretch(text, text.count(b"\n"), stopped_at)

    def _values_of(self, field: str, query: Query, limit: int) -> tuple[bytes, str]:
        """One field of the first entries from a cursor on, and the last one's cursor."""
        options = [f"--lines={limit}"]
        if field != "MESSAGE":  # which is the default, and takes a quarter longer when it is named
            options.append(f"--output-fields={field}")
        text, cursor = self._cat(query, options)
        return text, cursor if text else ""

    def _cat(self, query: Query, options: list[str], most_bytes: float = math.inf) -> tuple[bytes, str]:
        """What journalctl prints from a cursor on, and the cursor that it ends at. Both are empty if it is too much."""
        options = ["--all", "--output=cat", "--show-cursor", *options]
        options.append(f"--after-cursor={query.cursor}" if query.after else f"--cursor={query.cursor}")
        if query.reverse:
            options.append("--reverse")
        with closing(_start(self._host, [*self._command, *options], query)) as job:
            parts, size = [], 0
            while part := job.read(_PIPE_BYTES):
                parts.append(part)
                if (size := size + len(part)) > most_bytes:
                    return b"", ""
                time.sleep(_NAP_SECONDS)
            status, complaint = job.finish()
        if status:
            raise InputError(f"journalctl failed: {complaint}")
        text, _, cursor = b"".join(parts).rpartition(b"-- cursor: ")
        return text, cursor.decode(errors="replace").strip()


def _start(host: Host, command: list[str], query: Query) -> Job:
    terms = [term for group in query.matches for term in ("+", *group)][1:]
    try:
        job = host.start([*command, *terms])
    except OSError:
        raise InputError("cannot read the journal: neither journalctl nor systemd-python is installed") from None
    with suppress(AttributeError, OSError):  # so that it need not wait for us; only Linux has this
        fcntl.fcntl(job.fileno(), fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return job


class _Reading:
    """Reads what is there with one journalctl, so that its end is known, and goes on after its last entry with others.

    Here those are `--follow`. On another host each just reads to the end, so that its exit shows the line to be up.
    """

    def __init__(self, host: Host, command: list[str], query: Query, batch: int) -> None:
        self._command = [*command, "--output=export", f"--output-fields=MESSAGE,{','.join(FIELDS)}"]
        if query.reverse:
            # Without a cursor, --lines counts from the end, so it can only bound a query that runs backwards.
            self._command += ["--reverse"] if query.cursor else ["--reverse", f"--lines={batch}"]
        self._host, self._query, self._partial = host, query, b""
        self._after = query.cursor if query.after else None
        self._batch = batch
        self._job: Job | None = None
        self._has_reached_the_end = self._following = False
        self._ended_at = 0.0

    def read(self) -> bytes:
        if self._job is None and self._is_due():
            self._following = self._has_reached_the_end and self._host.is_local
            self._job = self._start()
        while self._job:
            if self._following and not select.select([self._job], [], [], 0)[0]:
                break
            if not (data := self._gather(self._job)):
                self._end(self._job)
                break
            whole, self._partial = export.as_json(self._partial + data)
            if whole:
                self._after = json.loads(whole[whole.rfind(b"\n", 0, -1) + 1 :])["__CURSOR"]
                return whole
        return b""

    def _gather(self, job: Job) -> bytes:
        """journalctl writes in small pieces, and the tracker passes over lines only within large ones."""
        parts = [job.read(_READ_BYTES)]
        count = export.about_how_many(parts[0])
        while parts[-1] and count < self._batch and not self._following:
            parts.append(job.read(_READ_BYTES))
            count += export.about_how_many(parts[-1])
        return b"".join(parts)

    def _is_due(self) -> bool:
        is_rested = not self._following or time.monotonic() - self._ended_at > _RESPAWN_SECONDS
        return not self._has_reached_the_end or (self._query.follow and is_rested)

    def _start(self) -> Job:
        query, options = self._query, ["--follow", "--no-tail"] if self._following else []
        if self._after or query.cursor:
            options.append(f"--after-cursor={self._after}" if self._after else f"--cursor={query.cursor}")
        elif (query.since and not query.reverse) or self._following:
            # Without a place to begin, --follow would keep to this boot.
            options.append(f"--since=@{query.since.timestamp() if query.since else 1:.6f}")
        return _start(self._host, [*self._command, *options], query)

    def _end(self, job: Job) -> None:
        self._job, self._partial = None, b""
        status, complaint = job.finish()
        self._has_reached_the_end, self._ended_at = True, time.monotonic()
        if status and not self._following and "No journal files were" not in complaint:
            raise InputError(f"journalctl failed: {complaint}")

    def fileno(self) -> int | None:
        return self._job.fileno() if self._job else None

    def close(self) -> None:
        if self._job:
            self._job.close()
