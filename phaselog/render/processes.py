"""Says in a sentence what a server's processes are doing."""

import re
from collections import Counter
from dataclasses import replace

from phaselog.results import Process

# The first that any process is doing leads the sentence.
_VERBS = {
    "stopped": ("is stopped", "are stopped"),
    "compiling": ("is compiling", "are compiling"),
    "downloading": ("is downloading", "are downloading"),
    "reading": ("is reading", "are reading"),
    "importing": ("is importing", "are importing"),
    "computing": ("is computing", "are computing"),
    "lock": ("waits for the lock", "wait for the lock"),
    "idle": ("is idle", "are idle"),
}
_RANK = re.compile(r"(?:[A-Z_]{2,10}\d+[ _]?)+|rank \d+")
_MAX_NAMED = 3
_MAX_CLAUSES = 3


def sentence(processes: list[Process]) -> str | None:
    """A process that only waits for the others, as their parent does, is left out."""
    ranks = [each for each in processes if _RANK.fullmatch(each.name)]
    notable = [each for each in processes if each.doing != "idle" or each.detail or each in ranks]
    names = Counter(each.name for each in notable)
    notable = [each if names[each.name] == 1 or each in ranks else _with_its_pid(each) for each in notable]
    groups = [group for doing in _VERBS if (group := [each for each in notable if each.doing == doing])]
    waiting = [each for each in notable if each.doing == "collective"]
    if groups and groups[0][0].doing != "idle":
        # They have nothing to do until the others are done.
        waiting += [each for each in notable if each.doing == "idle" and not each.detail]
        groups = [rest for group in groups if (rest := [each for each in group if each not in waiting])]
    clauses = [_clause(group, ranks) for group in groups[:_MAX_CLAUSES]]
    if waiting and groups:
        whom = "it" if sum(map(len, groups)) == 1 else "them"
        clauses.append(f"{_count(waiting, ranks)} {'waits' if len(waiting) == 1 else 'wait'} for {whom}")
    elif waiting:
        verb = "waits" if len(waiting) == 1 else "wait"
        clauses.append(f"{_subject(waiting, ranks)} {verb} for other ranks{_in_brackets(waiting)}")
    return "; ".join(clauses) or None


def _with_its_pid(process: Process) -> Process:
    return replace(process, name=f"{process.name} (pid {process.pid})") if process.pid else process


def _clause(group: list[Process], ranks: list[Process]) -> str:
    first, is_one = group[0], len(group) == 1
    subject, verb = _subject(group, ranks), _VERBS[first.doing][not is_one]
    if first.doing == "lock":
        return f"{subject} {verb} {_commonest(group) or ''}".strip()
    if first.doing == "stopped" and all(each.detail for each in group):
        return f"{subject} {'is' if is_one else 'are'} gone" + _in_brackets(group).replace(" (gone)", "")
    if first.doing == "stopped" and is_one and str(first.pid) not in subject:
        return f"{subject} (pid {first.pid}) {verb}"
    return f"{subject} {verb}{_in_brackets(group)}"


def _subject(group: list[Process], ranks: list[Process]) -> str:
    if group == ranks and len(group) > 1:
        return "both ranks" if len(group) == 2 else f"all {len(group)} ranks"
    if len(group) > _MAX_NAMED:
        return _count(group, ranks)
    *others, last = (each.name for each in group)
    return f"{', '.join(others)} and {last}" if others else last


def _count(group: list[Process], ranks: list[Process]) -> str:
    if len(group) == 1:
        return group[0].name
    return f"{len(group)} {'ranks' if all(each in ranks for each in group) else 'processes'}"


def _commonest(group: list[Process]) -> str | None:
    details = Counter(each.detail for each in group if each.detail).most_common(1)
    return details[0][0] if details else None


def _in_brackets(group: list[Process]) -> str:
    return f" ({detail})" if (detail := _commonest(group)) else ""
