"""Finds fixed texts: natively, or in plain Python where the native packages have no wheels."""

import threading
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

Found = list[tuple[int, int, int]]  # which needle, its start and its end
Ends = list[tuple[int, int]]  # where a needle ends, and which it is
BlockFinder = Callable[[bytes, int, int], Ends]  # finds every needle between two positions, in no order

_ONE_FOR_A_NEWLINE = bytes(byte == ord("\n") for byte in range(256))
_CACHED_BYTES = 1 << 18  # so much stays in the processor's cache between two steps

try:
    from ahocorasick_rs import AhoCorasick, BytesAhoCorasick, Implementation
    from stringzilla import __capabilities__, bytesum, translate
    from stringzilla import count as count
    from stringzilla import find as find
    from stringzilla import rfind as rfind

    IS_NATIVE = find_spec("hyperscan") is not None
    _HAS_AVX_512 = any(name.startswith("ice") for name in __capabilities__)  # as Ice Lake has it
except ImportError:
    count, find, rfind, IS_NATIVE, _HAS_AVX_512 = bytes.count, bytes.find, bytes.rfind, False, False


def count_newlines(data: bytes, low: int, high: int) -> int:
    """`count` stops at each one. With AVX-512 it is faster to make them ones among zeros, and add those up."""
    if not _HAS_AVX_512:
        return int(count(data, b"\n", low, high))
    view = memoryview(data)[low:high]
    pieces = (view[start : start + _CACHED_BYTES] for start in range(0, len(view), _CACHED_BYTES))
    return sum(bytesum(translate(piece, _ONE_FOR_A_NEWLINE)) for piece in pieces)


def line_finder(needles: list[str]) -> Callable[[str], Found]:
    """Finds every needle, also where they overlap."""
    if not IS_NATIVE:
        return partial(_in_line, needles)
    return partial(AhoCorasick(needles).find_matches_as_indexes, overlapping=True)


def stretch_finder(needles: list[bytes]) -> BlockFinder:
    """One that is built at once."""
    if not IS_NATIVE or not needles:
        return partial(_in_block, needles)
    automaton = BytesAhoCorasick(needles, implementation=Implementation.ContiguousNFA)

    def scan(block: bytes, low: int, high: int) -> Ends:
        found = automaton.find_matches_as_indexes(block[low:high], overlapping=True)
        return [(low + end, needle) for needle, _, end in found]

    return scan


def block_finder(needles: list[bytes]) -> BlockFinder:
    """One that is ten times as fast, and takes as long to build as `stretch_finder` needs for some megabytes."""
    if not IS_NATIVE or not needles:
        return partial(_in_block, needles)
    import hyperscan

    # The default mode also builds an automaton for short inputs, which can take 25 MB and ten times as long.
    database, in_use = hyperscan.Database(mode=hyperscan.HS_MODE_VECTORED), threading.Lock()
    try:
        database.compile(expressions=needles, flags=0, literal=True)
    except hyperscan.error:  # it needs SSSE3, which a virtual machine may hide
        return stretch_finder(needles)

    def scan(block: bytes, low: int, high: int) -> Ends:
        ends: Ends = []

        def note(needle: int, _start: int, end: int, _flags: int, _context: object) -> None:
            ends.append((low + end, needle))

        with in_use:
            database.scan([memoryview(block)[low:high]], match_event_handler=note)  # type: ignore[type-var]
        return ends

    return scan


def _in_line(needles: list[str], text: str) -> Found:
    starts = ((index, text.find(needle)) for index, needle in enumerate(needles))
    return [(index, start, start + len(needles[index])) for index, start in starts if start >= 0]


def _in_block(needles: list[bytes], block: bytes, low: int, high: int) -> Ends:
    ends = []
    for index, needle in enumerate(needles):
        end = low
        while (start := block.find(needle, end, high)) >= 0:
            end = start + len(needle)
            ends.append((end, index))
    return ends
