"""Measures the error of the time left, on logs that hold several starts.

Usage: python scripts/time_left_error.py LOG...

Each start that has an earlier one like it is asked for its time left at 10%, 20%, ... 90% of the way.
"""

import sys
from datetime import timedelta
from pathlib import Path
from statistics import median, quantiles

import phaselog


def errors(path: Path) -> list[tuple[int, float, float]]:
    """For each estimate: the run's index, the error in seconds, and the length of the start."""
    runs = phaselog.parse(path).runs
    if len(runs) < 2:
        return []
    lines = [line + b"\n" for line in path.read_bytes().split(b"\n")]
    scout, times = phaselog.Tracker(), []
    for line in lines:
        scout.feed(line)
        times.append(next((run.last_line_at for run in reversed(scout.timeline().runs)), None))
    found = []
    for index, run in enumerate(runs):
        if not (run.startup_seconds and run.started_at and run.ready_line):
            continue
        for tenth in range(1, 10):
            now = run.started_at + timedelta(seconds=run.startup_seconds * tenth / 10)
            begun = range(run.start_line - 1, run.ready_line - 1)
            shown = max((number + 1 for number in begun if times[number] and times[number] <= now), default=0)
            so_far = phaselog.parse(lines[:shown], now=now).runs
            estimate = so_far[index].estimate if len(so_far) > index else None
            if estimate and estimate.seconds_left is not None:
                left = run.startup_seconds * (1 - tenth / 10)
                found.append((index, abs(estimate.seconds_left - left), run.startup_seconds))
    return found


def main() -> None:
    everything = []
    for path in map(Path, sys.argv[1:]):
        if found := errors(path):
            everything += found
            starts = len({index for index, _, _ in found})
            print(f"{path.name}: {starts} starts, median error {median(error for _, error, _ in found):.1f} s")
    if len(everything) < 2:
        sys.exit("no log holds two starts of one model that became ready")
    shares = [error / whole for _, error, whole in everything]
    print(f"{len(shares)} estimates: median error {median(error for _, error, _ in everything):.1f} s")
    print(f"as a share of the start: median {median(shares):.0%}, 90th percentile {quantiles(shares, n=10)[-1]:.0%}")


if __name__ == "__main__":
    main()
