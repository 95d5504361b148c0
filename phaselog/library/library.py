"""All pattern files merged, and the questions that the tracker asks of them."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple, TypeVar

from phaselog.errors import PatternError
from phaselog.library.conditions import Known, Value, holds
from phaselog.library.expressions import Found as Match
from phaselog.library.expressions import groups_of
from phaselog.library.schema import (
    SHARED,
    TABLES,
    Api,
    Cause,
    Entry,
    Envelope,
    Frame,
    Hint,
    Limit,
    Pattern,
    PatternFile,
    Prefix,
    Program,
    Remedy,
)
from phaselog.library.search import Found, line_finder
from phaselog.library.templates import captured, first_that_fits
from phaselog.text import clean, suggestion, to_seconds

# The signs that a run begins; those, and the signs that a serving run is ending or in trouble; or every line we know.
LookFor = Literal["beginnings", "endings", "everything"]
QUOTE = re.compile("['\"`]")
Files = list[tuple[str, PatternFile, bool]]  # each with its name, and whether it is built in
_READING = threading.Lock()  # the built-in library is shared
_REMEMBERED = 512  # of patterns tried on texts
_LONGEST_REMEMBERED = 1 << 15
_E = TypeVar("_E", bound=Entry)


class Focus(NamedTuple):
    """What decides which patterns can matter to a server's next line."""

    look_for: LookFor
    engine: str | None


NO_RUN = Focus("beginnings", None)


class Hit(NamedTuple):
    pattern: Pattern
    groups: dict[str, str]


class Diagnosis(NamedTuple):
    cause: Cause
    position: int  # of its match in the message
    groups: dict[str, str | None]

    def hint(self, known: Known) -> str | None:
        return first_that_fits(self.cause.hints, {**known, **captured(self.groups)}) or self.cause.hint


@dataclass
class Engine:
    title: str
    includes: list[str] = field(default_factory=list)
    daemon: bool = False
    slow_phases: list[str] = field(default_factory=list)
    noise: list[str] = field(default_factory=list)


class Library:
    def __init__(self, files: Files, later: Mapping[str, Callable[[], Files]] | None = None) -> None:
        """Merge files. A later entry replaces one with the same id.

        `later` reads more files once they are needed: the causes and hints of each engine, and the other tables.
        """
        self._later = dict(later or {})
        self.engines: dict[str, Engine] = {}
        self.fact_types: dict[str, str] = {}
        self.spellings: dict[str, str] = {}
        self.families: list[tuple[str, list[str]]] = []
        self.may_be: list[tuple[str, list[str]]] = []
        self.scenes: dict[str, Any] = {}
        self._entries: dict[tuple[str, str], Any] = {}
        for name, content, built_in in files:
            self._add(name, content, built_in)
        self._index()

    @property
    def entries(self) -> dict[tuple[str, str], Any]:
        """All of them, by table and name."""
        self._read(list(self._later))
        return self._entries

    def _read(self, parts: Iterable[str]) -> None:
        with _READING:
            for part in parts:
                for name, content, built_in in self._later.pop(part, list)():
                    self._add(name, content, built_in)

    def replacing(self, entry: Entry, substitute: Entry | None) -> "Library":
        """A library that has another entry in the place of this one, or none."""
        other = Library([])
        other.engines, other.scenes = self.engines, self.scenes
        other.fact_types, other.spellings = self.fact_types, self.spellings
        other.families, other.may_be = self.families, self.may_be
        entries = ((key, substitute if each is entry else each) for key, each in self.entries.items())
        other._entries = {key: each for key, each in entries if each is not None}
        other._index()
        if not isinstance(entry, Pattern):  # these take long to build, and depend on nothing else
            other._prefilter, other._relevant = self._prefilter, self._relevant
        return other

    def _index(self) -> None:
        self.prefixes: list[Prefix] = self._table("prefix")
        self.envelopes: list[Envelope] = self._table("envelope")
        self.patterns: list[Pattern] = self._table("pattern")
        self.apis: list[Api] = self._table("api")
        self._remedies: list[Remedy] = self._table("advice")
        self._limits: list[Limit] = self._table("limit")
        self._diagnoses: dict[tuple[str, str | None], list[Any]] = {}
        self._possible_causes = lru_cache(256)(self._causes_with_their_text_in)  # a restart loop repeats its errors
        # Ranks repeat each other's messages, and so do the starts of a loop.
        self._remembered_groups = lru_cache(_REMEMBERED)(_groups)
        self._relevant: dict[Focus, frozenset[Pattern]] = {}

    def _add(self, file: str, content: PatternFile, built_in: bool) -> None:
        if content.engine:
            engine = self.engines.setdefault(content.engine, Engine(content.engine))
            engine.title = content.title or engine.title
            engine.includes += content.includes
            engine.daemon |= content.daemon
            engine.slow_phases = content.slow_phases or engine.slow_phases
            engine.noise += content.noise
        self.fact_types.update(content.facts)
        self.spellings.update(content.spellings)
        self.families += content.families.items()
        self.may_be += content.may_be.items()
        self.scenes.update({f"{content.engine or 'common'}/{name}": steps for name, steps in content.scenes.items()})
        for name in content.disable:
            full = name if "/" in name else f"{content.engine or 'common'}/{name}"
            if not (keys := [key for key in self._entries if key[1] == full]):
                known = [key[1] for key in self._entries]
                raise PatternError(f"{file}: cannot disable unknown id {name}; {suggestion(full, known)}"[:300])
            for key in keys:
                del self._entries[key]
        added: dict[tuple[str, str], Any] = {}
        for table in TABLES:
            for entry in getattr(content, table):
                entry.file, entry.engine, entry.built_in = file, content.engine, built_in
                key = table, entry.name
                (self._entries if built_in or key in self._entries else added)[key] = entry
        # Where the first entry that fits decides, a user's own come first.
        self._entries = added | self._entries

    def _table(self, table: str) -> list[Any]:
        return [entry for (kind, _), entry in list(self._entries.items()) if kind == table]

    def _whole_table(self, table: str) -> list[Any]:
        return [entry for (kind, _), entry in self.entries.items() if kind == table]

    def _diagnosis(self, table: str, engine: str | None) -> list[Any]:
        """The causes or the hints for an engine."""
        if (table, engine) not in self._diagnoses:
            self._read(member or SHARED for member in self.family(engine))
            self._diagnoses[table, engine] = self._for_engine(self._table(table), engine)
        return self._diagnoses[table, engine]

    @cached_property
    def frames(self) -> list[Frame]:
        return self._whole_table("frame")

    @cached_property
    def programs(self) -> list[Program]:
        return self._whole_table("process")

    def title(self, engine: str | None) -> str:
        return self.engines[engine].title if engine in self.engines else engine or "model server"

    def family(self, engine: str | None) -> list[str | None]:
        """Whose entries apply to a run of this engine, the most specific first."""
        return [engine, *self.engines[engine].includes, None] if engine in self.engines else [None]

    def slow_phases(self, engine: str | None) -> list[str]:
        return self.engines[engine].slow_phases if engine in self.engines else []

    def noise(self, engine: str | None) -> list[str]:
        """The arguments that differ from one start to the next by themselves."""
        return self.engines[engine].noise if engine in self.engines else []

    def remedies(self, engine: str | None) -> list[Remedy]:
        """One that knows what is at stake has found the cause, so it comes before an engine's general ones."""
        return sorted(self._for_engine(self._remedies, engine), key=lambda remedy: not remedy.at_stake)

    def _for_engine(self, entries: list[_E], engine: str | None) -> list[_E]:
        return [entry for member in self.family(engine) for entry in entries if entry.engine == member]

    @cached_property
    def _by_needle(self) -> dict[str, list[int]]:
        users: dict[str, list[int]] = {}
        for index, pattern in enumerate(self.patterns):
            for needle in pattern.needles:
                users.setdefault(needle, []).append(index)
        return users

    @cached_property
    def _prefilter(self) -> tuple[Callable[[str], Found], list[list[int]], set[int]]:
        always = {index for index, pattern in enumerate(self.patterns) if not pattern.needles}
        return line_finder(list(self._by_needle)), list(self._by_needle.values()), always

    def match(self, text: str, whole: str, program: str, among: frozenset[Pattern] | None = None) -> list[Hit]:
        """The patterns that a message matches. One that stands after a quotation mark is someone's quote."""
        find, users, always = self._prefilter
        needles = find(whole)
        if not needles and not always:
            return []
        groups_in = self._remembered_groups if len(whole) <= _LONGEST_REMEMBERED else _groups
        hits = []
        for index in sorted(always.union(*[users[needle] for needle, _, _ in needles])):
            pattern = self.patterns[index]
            is_wanted = (among is None or pattern in among or pattern.quotes) and pattern.program in ("", program)
            if is_wanted and (groups := groups_in(pattern, whole if pattern.whole_line else text)) is not None:
                hits.append(Hit(pattern, groups))
        return [hit for hit in hits if hit.pattern.quotes] or hits

    def relevant(self, focus: Focus) -> frozenset[Pattern]:
        """The patterns that can change anything for a server with this focus."""
        if focus not in self._relevant:
            family = self.family(focus.engine)
            # In an excerpt, the lines of the engine inside a daemon may come before any of the daemon's own.
            daemons = [
                name for name, engine in self.engines.items() if engine.daemon and focus.engine in engine.includes
            ]
            self._relevant[focus] = frozenset(
                pattern
                for pattern in self.patterns
                if _is_relevant(pattern, focus, pattern.engine in family)
                or (pattern.engine in daemons and pattern.opens_run and not pattern.frequent)
            )
        return self._relevant[focus]

    def cause(self, text: str, known: Known, frames: Sequence[str] = ()) -> Diagnosis | None:
        """The first cause that fits an error's message."""
        for cause in self._possible_causes(known.get("engine"), text):
            found = cause.search(text)
            if not (found and holds(cause, known)):
                continue
            if not cause.frames or any(cause.search(frame, using=cause.frames) for frame in frames):
                return Diagnosis(cause, found.start(), groups_of(found))
        return None

    def _causes_with_their_text_in(self, engine: str | None, text: str) -> list[Cause]:
        possible = (cause for cause in self._diagnosis("cause", engine) if cause.may_match(text))
        return sorted(possible, key=lambda cause: cause.fallback)

    def limit(self, known: Known, symptom: str | None = None) -> float | None:
        """Seconds without progress after which a phase is stalled, or None for never."""
        symptoms = (symptom, "hang") if symptom else (None,)
        for limit in self._for_engine(self._limits, known.get("engine")):
            in_phase = not limit.phases or known.get("phase") in limit.phases
            if limit.symptom in symptoms and in_phase and holds(limit, known):
                return None if limit.stall_after == "never" else to_seconds(limit.stall_after)
        return None

    def stall_hint(self, known: Known, symptom: str) -> str | None:
        """One for what the processes have shown comes before an engine's guess from the phase."""
        hints = [hint for hint in self._hints_for(known) if not hint.kind and hint.symptom in (None, symptom)]
        hints.sort(key=lambda hint: hint.symptom not in ("gone", "stopped", "stale_lock"))
        return first_that_fits(hints, known)

    def failure_hint(self, known: Known, diagnosis: Diagnosis | None) -> str | None:
        """The cause's own, or else that of its kind."""
        own = diagnosis.hint(known) if diagnosis else None
        kind = diagnosis.cause.kind if diagnosis else "other"
        return own or first_that_fits((hint for hint in self._hints_for(known) if hint.kind == kind), known)

    def _hints_for(self, known: Known) -> Iterator[Hint]:
        hints = self._diagnosis("hint", known.get("engine"))
        return (hint for hint in hints if not hint.phases or known.get("phase") in hint.phases)

    def fact_value(self, name: str, raw: Value) -> Value | None:
        """A captured text as the value of a fact: a number as a number, a dtype in one spelling."""
        kind = self.fact_types.get(name, "text")
        if isinstance(raw, int):
            return raw
        if kind == "number":
            digits = raw.replace(",", "").replace("_", "")
            return int(digits) if digits.isdecimal() and len(digits) < 19 else None
        if kind == "dtype":
            raw = raw.lower().removeprefix("torch.")
            raw = self.spellings.get(raw, raw)
        return clean(raw) or None


def find_unquoted(pattern: Pattern, text: str) -> "Match | None":
    found = pattern.search(text)
    return None if not found or QUOTE.search(text, 0, found.start()) else found


def _groups(pattern: Pattern, text: str) -> dict[str, str] | None:
    """What a pattern and its `captures` find in a text, or None if it does not match."""
    if not (found := find_unquoted(pattern, text)):
        return None
    matches = [found, *filter(None, (pattern.search(text, using=capture) for capture in pattern.captures))]
    groups = {name: value for each in matches for name, value in groups_of(each).items() if value is not None}
    if pattern.picked and pattern.search(text, using=pattern.picked):
        groups["picked"] = ""
    if "url_port" in groups:
        groups["url"] = _url(groups)
    return groups


def _url(groups: dict[str, str]) -> str:
    host = groups.get("url_host", "").strip("[]") or "0.0.0.0"
    scheme = "https" if groups.get("url_tls") else "http"
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{groups['url_port']}"


def _is_relevant(pattern: Pattern, focus: Focus, in_family: bool) -> bool:
    if pattern.supervisor or pattern.fault == "evidence":
        return True
    if focus.engine is None and focus.look_for != "endings":
        return bool(pattern.opens_run or pattern.start) or (in_family and focus.look_for == "everything")
    if pattern.start and not pattern.frequent:
        return True
    if not in_family:
        return False
    if focus.look_for == "everything":
        # A frequent line that only tells the engine has nothing more to tell.
        has_effect = (
            pattern.fault or pattern.explains or pattern.stop or pattern.clears or pattern.serving or pattern.work
        )
        return not pattern.frequent or bool(has_effect)
    troubling = pattern.trouble and not pattern.sustains
    ending = pattern.stop or pattern.fault in ("error", "dying", "survivable", "fatal")
    return bool(pattern.traffic or (not pattern.frequent and (troubling or ending)))
