"""Puts the stamps of one run, whatever their form, on one axis of seconds.

The axis never moves once it has readings. What is learnt later, such as the year, goes into the shift from the axis
to the calendar.
"""

from datetime import date, datetime, timedelta, timezone
from functools import lru_cache

from phaselog.lines.line import Line
from phaselog.lines.stamps import Stamp, from_datetime

DAY = 86400
_EPOCH = datetime(1970, 1, 1)
_ZONE_STEP = 1800
_ZONE_SLACK = 120
_MAX_ORIGINS = 4096


class TimeAxis:
    def __init__(self, today: date) -> None:
        self._tomorrow = today.toordinal() - _EPOCH.toordinal() + 1
        self.zone: int | None = None
        self._latest: float | None = None
        self._shift = 0.0
        self._dated = self._year_known = self._stamped = False
        self._uptime_base: float | None = None
        self._zone_offsets: dict[tuple[str, str, str], float] = {}
        self._monotonic_base: float | None = None
        self._arrival_base: float | None = None

    def read(self, line: Line, starting: bool = True) -> float | None:
        """The time of a line's stamp, or None if it has none that fits this axis."""
        stamp = line.stamp
        if stamp is None or not self.fits(stamp):
            return None
        if not self._stamped:
            self._first_stamp(stamp, line.arrived)
        elif not stamp.uptime:
            self._learn(stamp)
        time = self._on_axis(stamp)
        origin = ("", "", "") if line.wrapped else (line.stamped_by, line.rank, line.task)
        if starting and line.monotonic is not None:
            time = self._without_steps(time, line.monotonic)
        elif starting and not stamp.uptime:
            self._find_zone_offset(origin, time)
        time -= self._zone_offsets.get(origin, 0.0)
        self._latest = time
        if line.inner_stamp and not line.inner_stamp.uptime:
            self._learn(line.inner_stamp)
        if line.arrived:
            self._arrival_base = time - line.arrived.timestamp()
        return time - line.early_by

    def fits(self, stamp: Stamp) -> bool:
        """Stamps that count from a process's start do not mix with those of the calendar."""
        return not self._stamped or stamp.uptime == (self._uptime_base is not None)

    def peek(self, stamp: Stamp) -> float | None:
        return self._on_axis(stamp) if self._stamped and self.fits(stamp) else None

    def arrival(self, moment: datetime) -> float:
        """The time of a line that came without a stamp. It follows on from the last stamp, whatever that one's zone."""
        if self._arrival_base is None:
            if self._latest is None:
                stamp = from_datetime(moment)
                self.zone, self._dated, self._year_known = stamp.offset, True, True
                self._latest = self._on_axis(stamp)
            placed = self.place(moment)
            self._arrival_base = (self._latest if placed is None else placed) - moment.timestamp()
        time = moment.timestamp() + self._arrival_base
        self._latest = self._latest if self._stamped else time
        return time

    def anchor(self, time: float, moment: datetime) -> None:
        """Take it that `time` on the axis was `moment` on the reader's clock."""
        self._arrival_base = time - moment.timestamp()

    def place(self, moment: datetime) -> float | None:
        """A moment of the reader's clock on the axis. A log without a zone is taken to be in the local one."""
        if self._arrival_base is not None:
            return moment.timestamp() + self._arrival_base
        if self._latest is None or (self._uptime_base is not None and not self._dated):
            return None
        stamp = from_datetime(moment.astimezone() if moment.tzinfo and self.zone is None else moment)
        if not self._dated:
            stamp = Stamp(stamp.seconds)
        return self._on_axis(stamp if self._year_known else stamp._replace(year=None))

    def to_datetime(self, time: float | None) -> datetime | None:
        if time is None or not self._dated or not 0 <= time + self._shift < 2e11:
            return None
        return _epoch_in(self.zone) + timedelta(0, time + self._shift)

    def _first_stamp(self, stamp: Stamp, arrived: datetime | None) -> None:
        so_far = self.arrival(arrived) if arrived and (stamp.uptime or self._latest is not None) else self._latest
        self._stamped = True
        if stamp.uptime:
            self._uptime_base = 0.0 if so_far is None else so_far - stamp.seconds
            return
        self.zone, self._latest = stamp.offset, None
        self._dated, self._year_known = stamp.month is not None, stamp.year is not None
        if so_far is not None:
            self._shift = self._wall(stamp) - so_far
            self._latest = so_far

    def _learn(self, stamp: Stamp) -> None:
        """Take the date or the year from a stamp that has more of them than those before."""
        if stamp.month is None or self._latest is None or self._year_known:
            return
        if not self._dated:
            ahead = self._wall(stamp) - self._latest
            self._shift = ahead if self._uptime_base is not None else round(ahead / DAY) * DAY
            self._dated = True
        elif stamp.year is not None:
            guessed = self._wall(stamp._replace(year=None))
            if abs(guessed - self._shift - self._latest) > 2 * DAY:
                return
            self._shift += self._wall(stamp) - guessed
        self._year_known = stamp.year is not None

    def _on_axis(self, stamp: Stamp) -> float:
        return stamp.seconds + (self._uptime_base or 0.0) if stamp.uptime else self._wall(stamp) - self._shift

    def _wall(self, stamp: Stamp) -> float:
        """Seconds since 1970 on the log's wall clock, filling in what the stamp lacks from the stamps before."""
        near = None if self._latest is None else self._latest + self._shift
        if stamp.month is None:
            return stamp.seconds if near is None else near - 3600 + (stamp.seconds - near + 3600) % DAY
        seconds = stamp.seconds
        if stamp.offset is not None and self.zone is not None:
            seconds += self.zone - stamp.offset
        if near is not None and self._dated and 0 <= near < 1e11:
            last = int(near // DAY) + 305  # a log runs forward, so the window reaches further ahead than back
        else:
            last = self._tomorrow
        return _day(stamp.year, stamp.month, stamp.day, last) * DAY + seconds

    def _find_zone_offset(self, origin: tuple[str, str, str], time: float) -> None:
        """A newcomer that is whole half-hours off is in another zone; anyone who steps back so far left summer time."""
        known = self._zone_offsets.get(origin)
        if known is None and len(self._zone_offsets) >= _MAX_ORIGINS:
            return
        jump = 0.0 if self._latest is None else time - (known or 0.0) - self._latest
        whole = round(jump / _ZONE_STEP) * _ZONE_STEP
        is_zone = abs(jump - whole) <= _ZONE_SLACK and abs(whole) <= DAY and (known is None or jump < 0)
        self._zone_offsets[origin] = (known or 0.0) + (whole if is_zone else 0.0)

    def _without_steps(self, time: float, monotonic: float) -> float:
        """Where the journal's two clocks disagree, the calendar one was set, and the monotonic one is right."""
        if self._monotonic_base is not None and self._latest is not None:
            steady = monotonic + self._monotonic_base
            if abs(steady - time) > 5 and steady >= self._latest:
                self._shift += time - steady
                return steady
        self._monotonic_base = time - monotonic
        return time


@lru_cache(maxsize=16)
def _epoch_in(zone: int | None) -> datetime:
    return _EPOCH.replace(tzinfo=None if zone is None else timezone(timedelta(seconds=zone)))


@lru_cache(maxsize=16)
def _day(year: int | None, month: int, day: int, last: int) -> int:
    """Days since 1970. A date without a year is the latest such up to the day `last`."""
    if year is None:
        latest = _EPOCH + timedelta(days=last)
        year = latest.year - ((month, day) > (latest.month, latest.day))
        while (month, day) == (2, 29) and (year % 4 or (year % 100 == 0 and year % 400)):
            year -= 1
    return date(year, month, day).toordinal() - _EPOCH.toordinal()
