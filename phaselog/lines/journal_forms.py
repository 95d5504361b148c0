"""Rewrites the journalctl formats that spread an entry over many lines as `-o json`, one entry a line."""

import json
import re

MAX_ENTRY_BYTES = 1 << 20
_VERBOSE_HEADER = rb"(?:\x1b\[[\d;]*m)?\S+ (\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)[.\d]* \S+ \[(s=[^\]]*)\]"


class Transcoder:
    """Gathers lines. A subclass says what each means."""

    def __init__(self) -> None:
        self._buffer = b""
        self._entry: dict[str, str] = {}
        self._out: list[bytes] = []

    def feed(self, data: bytes) -> bytes:
        buffer, position = self._buffer + data, 0
        while (end := buffer.find(b"\n", position)) >= 0 and (after := self._line(buffer, position, end)) is not None:
            position = after
        self._buffer = buffer[position:] if len(buffer) - position <= 2 * MAX_ENTRY_BYTES else b""
        out, self._out = self._out, []
        return b"".join(out)

    def flush(self) -> bytes:
        if "MESSAGE" in self._entry and not self._buffer:
            self._end_entry()
        return self.feed(b"")

    def _line(self, buffer: bytes, start: int, end: int) -> int | None:
        """Take the line `buffer[start:end]`, and return where the next begins, or None to wait for more."""
        raise NotImplementedError

    def _field(self, name: bytes, value: bytes) -> None:
        if len(self._entry) < 1000:
            self._entry.setdefault(name.decode(errors="replace"), value[:MAX_ENTRY_BYTES].decode(errors="replace"))

    def _end_entry(self) -> None:
        if self._entry:
            self._out.append(json.dumps(self._entry, ensure_ascii=False).encode() + b"\n")
            self._entry = {}


class _Export(Transcoder):
    def _line(self, buffer: bytes, start: int, end: int) -> int | None:
        name, equals, value = buffer[start:end].rstrip(b"\r").partition(b"=")
        if equals:
            self._field(name, value)
        elif not name:
            self._end_entry()
        elif len(buffer) < end + 9:
            return None
        elif (size := int.from_bytes(buffer[end + 1 : end + 9], "little")) <= MAX_ENTRY_BYTES:
            if len(buffer) <= end + 9 + size:
                return None
            self._field(name, buffer[end + 9 : end + 9 + size])
            return end + 10 + size
        return end + 1


class _Verbose(Transcoder):
    def _line(self, buffer: bytes, start: int, end: int) -> int:
        line = buffer[start:end].rstrip(b"\r")
        if header := re.match(_VERBOSE_HEADER, line):
            self._end_entry()
            # The header's time is local and its zone ambiguous; the cursor has the real one.
            cursor = dict(re.findall(rb"\b([mt])=([0-9a-f]{1,16})\b", header[2]))
            for key, name in ((b"t", b"__REALTIME_TIMESTAMP"), (b"m", b"__MONOTONIC_TIMESTAMP")):
                if key in cursor:
                    self._field(name, b"%d" % int(cursor[key], 16))
        elif self._entry and (field := re.match(rb"    (?:\x1b\[[\d;]*m)?(\w+)=", line)):
            self._field(field[1], line[field.end() :])
        return end + 1


class _Pretty(Transcoder):
    def __init__(self) -> None:
        super().__init__()
        self._record = bytearray()

    def _line(self, buffer: bytes, start: int, end: int) -> int:
        line = buffer[start:end].rstrip(b"\r")
        if len(self._record) < MAX_ENTRY_BYTES:
            self._record += line.strip()
        if not line.startswith((b"\t", b"{")):
            self._out.append(bytes(self._record) + b"\n")
            self._record.clear()
        return end + 1


def transcoder_for(first_line: bytes) -> Transcoder | None:
    if first_line.startswith((b"__CURSOR=", b"__REALTIME_TIMESTAMP=")):
        return _Export()
    if first_line.startswith(b"{") and first_line.endswith(b'\n\t"'):
        return _Pretty()
    return _Verbose() if b" [s=" in first_line and re.match(_VERBOSE_HEADER, first_line) else None
