"""Recognises a tqdm progress bar."""

import re
from typing import NamedTuple

BAR_SIGNS = ["%|", "% Completed"]
_AMOUNT = r"(\d{1,12}(?:\.\d{1,3})?)([kMGT]?)"
_BAR = re.compile(
    rf"%(?:\|[^|]{{0,400}}\|| Completed \|) +{_AMOUNT}/{_AMOUNT} \[(?:(\d{{1,3}}):)?(\d\d):(\d\d)<[^\]]{{0,200}}\]"
)
_SCALE = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_REACH = 1000


class Bar(NamedTuple):
    label: str
    done: int
    total: int
    elapsed: int


def find_bar(text: str) -> tuple[Bar, int] | None:
    """The first whole bar near the beginning of a text, and where it ends."""
    found = _BAR.search(text, 0, _REACH) if "%" in text else None
    if not found:
        return None
    done, done_unit, total, total_unit, hours, minutes, seconds = found.groups()
    elapsed = int(hours or 0) * 3600 + int(minutes) * 60 + int(seconds)
    # What stands in brackets, such as a batch size, changes from one redraw to the next.
    label = text[: found.start()].partition("(")[0].rstrip("0123456789: ")
    return Bar(
        label, int(float(done) * _SCALE[done_unit]), int(float(total) * _SCALE[total_unit]), elapsed
    ), found.end()
