"""Reads a time stamp, as far as it goes: many lack a zone, a year, or any date."""

import re
from datetime import date, datetime, timezone
from functools import lru_cache
from typing import NamedTuple

# How the abbreviated month names of the common locales begin.
_MONTHS = (
    "jan jän ene gen янв січ sty led oca tammi",
    "feb fév fev фев лют lut úno şub helmi",
    "mar mär mrz mrt maa мар бер bře már",
    "apr avr abr апр кві kwi dub nis huhti ápr",
    "may mai mag mei maj мая май тра kvě touko máj",
    "jun juin giu июн чер cze čen haz kesä jún",
    "jul juil lug июл лип lip čec tem heinä júl",
    "aug aoû aou ago авг сер sie srp ağu elo agu",
    "sep set сен вер wrz zář eyl syys sze",
    "oct okt ott out окт жов paź říj eki loka",
    "nov ноя лис lis kas marras",
    "dec dez déc dic des дек гру gru pro ara joulu",
)
_MONTH_NUMBERS = {name: number for number, names in enumerate(_MONTHS, 1) for name in names.split()}
_VALUE = re.compile(
    r"(?:(?:(?P<year>\d{4})[-/])?(?P<month>\d\d)[-/](?P<day>\d\d)[T ])?(?P<time>\d\d:\d\d:\d\d(?:[.,]\d+)?)"
    r" ?(?P<zone>Z|UTC|[+-]\d\d:?\d\d)?|(?P<epoch>\d{10,19}(?:\.\d+)?)"
)
_YEARS = range(1971, 2200)

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_CALENDAR_SHAPES = (b"00:00:00", b"0000000000")
_UPTIME_SHAPE = b"0.000"


class Stamp(NamedTuple):
    """`seconds` counts from midnight; in an `uptime` stamp, from the start of a process or of the machine."""

    seconds: float
    year: int | None = None
    month: int | None = None
    day: int = 1
    offset: int | None = None
    uptime: bool = False


def from_groups(groups: dict[str, str | None]) -> Stamp | None:
    """The stamp in a prefix's groups, or None if they hold none or an impossible one."""
    try:
        if time := groups.get("time"):
            return _calendar(time, groups.get("year"), groups.get("month"), groups.get("day"), groups.get("zone"))
        if epoch := groups.get("epoch"):
            seconds = float(epoch)
            for _ in range(3):  # milli-, micro- or nanoseconds
                seconds /= 1000 if seconds > 1e11 else 1
            moment = datetime.fromtimestamp(seconds, timezone.utc)
            return from_datetime(moment) if moment.year in _YEARS else None
        if uptime := groups.get("uptime"):
            whole, _, fraction = uptime.partition(".")
            seconds = float(f"{whole}.{fraction.replace('.', '')}") + 60 * int(groups.get("minutes") or 0)
            return Stamp(seconds, uptime=True) if 0 <= seconds < 1e9 else None
    except (ValueError, OverflowError, OSError):
        pass
    return None


def from_value(value: object) -> Stamp | None:
    """The stamp in a JSON field."""
    found = _VALUE.fullmatch(str(value)) if isinstance(value, str | int | float) else None
    return from_groups(found.groupdict()) if found else None


def from_datetime(moment: datetime) -> Stamp:
    offset = moment.utcoffset()
    seconds = moment.hour * 3600 + moment.minute * 60 + moment.second + moment.microsecond / 1e6
    return Stamp(
        seconds, moment.year, moment.month, moment.day, None if offset is None else int(offset.total_seconds())
    )


@lru_cache(maxsize=16)  # lines in a row mostly share their second
def _calendar(time: str, year: str | None, month: str | None, day: str | None, zone: str | None) -> Stamp | None:
    hours, minutes, rest = time.replace(",", ".").split(":")
    seconds = int(hours) * 3600 + int(minutes) * 60 + float(rest)
    if not 0 <= seconds <= 86401:
        return None
    return Stamp(seconds, *_date(year, month, day, zone)) if month and day else Stamp(seconds)


@lru_cache(maxsize=16)
def _date(year_text: str | None, month: str, day: str, zone: str | None) -> tuple[int | None, int, int, int | None]:
    """Raises ValueError for an impossible one."""
    year = int(year_text) if year_text else None
    if year is not None and year not in _YEARS:
        raise ValueError(year)
    checked = date(year or 2000, _month(month), int(day))
    return year, checked.month, checked.day, _offset(zone)


def _month(text: str) -> int:
    text = text.lower().strip(". 月월")
    if text.isdecimal():
        return int(text)
    return next((_MONTH_NUMBERS[text[:size]] for size in (6, 5, 4, 3) if text[:size] in _MONTH_NUMBERS), 0)


def _offset(zone: str | None) -> int | None:
    """A zone's offset in seconds. Abbreviations such as CST are ambiguous, so they give none."""
    if zone in ("Z", "UTC", "GMT"):
        return 0
    if not zone or zone[0] not in "+-":
        return None
    digits = zone[1:].replace(":", "")
    seconds = int(digits[:2]) * 3600 + int(digits[2:] or 0) * 60
    return None if seconds >= 86400 else -seconds if zone[0] == "-" else seconds


def last_possible_stamp(data: bytes, start: int, end: int, may_be_uptime: bool) -> int:
    """The position of the last thing in `data[start:end]` that has the shape of a stamp, or -1."""
    size, wanted = 256, (*_CALENDAR_SHAPES, _UPTIME_SHAPE) if may_be_uptime else _CALENDAR_SHAPES
    while end > start:
        low = max(start, data.rfind(b"\n", start, max(start, end - size)))
        shapes = data[low:end].translate(_DIGITS_TO_ZERO)
        if (found := max(shapes.rfind(shape) for shape in wanted)) >= 0:
            return low + found
        end, size = low, size * 8
    return -1
