"""Unpacks gzip, zstd, xz and bzip2, which are known by their content."""

import io
from collections.abc import Callable, Iterator
from typing import IO, Any

from phaselog.errors import InputError
from phaselog.sources.feed import CHUNK

MAGIC_BYTES = 10
MAX_RATIO = 400
FREE_BYTES = 1 << 28  # up to here any ratio is allowed: a short log of one repeated line packs very well


def format_of(head: bytes) -> str | None:
    if head.startswith(b"BZh") and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return "bzip2"
    if head[1:4] == b"\x2a\x4d\x18":  # a skippable frame, with which pzstd begins
        return "zstd"
    marks = {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ\0": "xz"}
    return next((name for mark, name in marks.items() if head.startswith(mark)), None)


class _Counted(io.RawIOBase):
    """Gives back the bytes that were read to tell the format, then the rest, and counts them."""

    def __init__(self, head: bytes, read: Callable[[int], bytes]) -> None:
        self._head, self._read, self.count = memoryview(head), read, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head[: len(buffer)] or self._read(len(buffer))
        self._head = self._head[len(data) :]
        buffer[: len(data)] = data
        self.count += len(data)
        return len(data)


def unpacked(name: str, head: bytes, read: Callable[[int], bytes], notes: list[str]) -> Iterator[bytes]:
    """The content of a stream that begins with `head`. Of a damaged one, all that can be read, with a note."""
    kind = format_of(head)
    if kind is None:
        yield head
        yield from iter(lambda: read(CHUNK), b"")
        return
    packed = _Counted(head, read)
    stream, total = _open(kind, packed), 0
    while True:
        data, problem = _gather(stream)
        total += len(data)
        if total > FREE_BYTES and total > MAX_RATIO * packed.count:
            raise InputError(f"{name}: it unpacks to over {MAX_RATIO} times its size; if it is a log, unpack it first")
        if problem and not total:
            raise InputError(f"{name}: damaged {kind} data ({problem})")
        yield data
        if problem:
            notes.append(f"{name}: the {kind} data is damaged or cut short ({problem}); what came before was read")
        if problem or not data:
            return


def _gather(stream: IO[bytes]) -> tuple[bytes, Exception | None]:
    """Read in small steps, since a step that meets damage loses what it had unpacked."""
    parts, size = [], 0
    try:
        while size < CHUNK and (part := stream.read1(1 << 16)):  # type: ignore[attr-defined]
            parts.append(part)
            size += len(part)
    except Exception as problem:  # each of the four libraries has errors of its own
        return b"".join(parts), problem
    return b"".join(parts), None


def _open(kind: str, packed: Any) -> Any:
    if kind == "zstd":
        import zstandard

        return zstandard.ZstdDecompressor().stream_reader(packed, read_size=1 << 13, read_across_frames=True)
    from importlib import import_module

    return import_module({"gzip": "gzip", "xz": "lzma", "bzip2": "bz2"}[kind]).open(packed)
