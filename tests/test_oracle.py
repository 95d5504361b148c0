"""The fast path against an oracle that decodes every line and tries every expression on it, and what it decodes."""

import json
import random
import re
from datetime import timezone
from functools import cache
from itertools import pairwise

import pytest
from support import TODAY, at, cli, lines_of, start, track, unit
from test_fixtures import PLAIN

from phaselog.library.library import Hit, Library, _groups
from phaselog.library.load import load
from phaselog.lines import block
from phaselog.lines.peel import Peeler
from phaselog.lines.shapes import Shapes
from phaselog.lines.splitter import Splitter
from phaselog.render import json as render_json
from phaselog.tracking import routine, run
from phaselog.tracking.run_list import RunList
from phaselog.tracking.servers import Servers
from phaselog.tracking.tracker import Context, LogTracker

LIBRARY = load()
ENGINES = sorted(LIBRARY.engines)
TRACEBACK = [
    "Traceback (most recent call last):",
    *(line for depth in range(4) for line in (f'  File "/x/serve.py", line 1{depth}, in step', "    self.step()")),
    "ValueError: request 4f2a is too long",
]
DEATHS = {"anyone's": ["Segmentation fault"], "the supervisor's": ["exited with code 1"], "a stop": ["Terminated"]}


class EveryExpression(Library):
    """It knows nothing of fixed texts."""

    def __init__(self):
        self.__dict__.update(LIBRARY.__dict__)
        self._all_hits = cache(self._all_hits)

    def _all_hits(self, text, whole, program):
        tried = ((each, _groups(each, whole if each.whole_line else text)) for each in self.patterns)
        return [Hit(each, groups) for each, groups in tried if groups is not None and each.program in ("", program)]

    def match(self, text, whole, program, among=None):
        hits = self._all_hits(text, whole, program)
        hits = [hit for hit in hits if among is None or hit.pattern in among or hit.pattern.quotes]
        return [hit for hit in hits if hit.pattern.quotes] or hits


ORACLE = EveryExpression()


@pytest.fixture(autouse=True)
def short_spans(monkeypatch):
    """So that a log of a few thousand lines goes through every state."""
    monkeypatch.setattr(run, "_AFTERMATH_LINES", 300)
    monkeypatch.setattr(run, "_LATE_AFTERMATH_LINES", 30)
    monkeypatch.setattr(routine, "_SPREAD_LINES", 200)
    monkeypatch.setattr(routine, "_REPEATS", 2)
    monkeypatch.setattr(block, "_WORTH_COMPILING", 2)


def plain(value):
    return json.loads(json.dumps(value, default=lambda each: getattr(each, "__dict__", None) or str(each)))


def read(pieces, library=LIBRARY, **options):
    """The timeline and the events, for pieces that each have their arrival or None."""
    context = Context(library, "-", TODAY, events=[], **options)
    tracker = LogTracker(context, read_in_full=1 << 62 if library is ORACLE else 0)
    for (data, arrival), (coming, _) in pairwise([*pieces, (b"", None)]):
        tracker.feed(data, arrival, coming)
    tracker.close()
    return plain(tracker.timeline()), plain(tracker.take_events())


def scene(engine, name):
    steps = LIBRARY.scenes[name if "/" in name else f"{engine}/{name}"]
    return [line for step in steps for line in ([step] if isinstance(step, str) else scene(engine, step["scene"]))]


@cache
def examples(engine):
    """Lines for a server of this engine to repeat, and lines that end its run or begin another."""
    ordinary, decisive = [], []
    lines = {line for each in LIBRARY.patterns for line in (*each.example_lines, *each.counterexamples)}
    for line in sorted(line for line in lines if line.isprintable() and len(line) < 400):
        hits = patterns_in(line)
        own = [each for each in hits if each.engine in LIBRARY.family(engine)]
        if any(may_begin_a_run(each) or each.supervisor or each.fault == "evidence" for each in hits):
            decisive += [line] * bool(own)
        elif any(each.stop or each.ready or each.fault in ("fatal", "dying") for each in own):
            decisive.append(line)
        elif any(each.traffic or each.trouble or each.clears or each.work or each.quotes for each in own):
            ordinary += [line] * 10
        elif own or not hits:
            ordinary.append(line)
    return ordinary, decisive


@cache
def patterns_in(line):
    messages = Splitter(LIBRARY, print, print).peek(line.encode())
    return [hit.pattern for each in messages for hit in LIBRARY.match(each.text, each.whole, each.program)]


def may_begin_a_run(pattern):
    """A line that may only come before a start is not looked for while a server serves, if it is frequent."""
    return pattern.start and not (
        pattern.start == "maybe" and pattern.frequent and not (pattern.fault or pattern.explains)
    )


def renumbered(rng, line):
    return line if re.search(r"\d\d:\d\d", line) else re.sub(r"\d", lambda _: rng.choice("0012"), line)


def life(rng, engine):
    """A server's messages: spells in which a few kinds repeat with other numbers, and now and then a turn."""
    ordinary, decisive = examples(engine)
    lines = scene(engine, "serving")
    for _ in range(5):
        kinds = [[line] for line in rng.sample(ordinary, rng.randint(1, 4))] + [TRACEBACK] * (rng.random() < 0.3)
        kinds += [[renumbered(rng, line)] for line, *_ in kinds[:2]]
        end = len(lines) + rng.choice([30, 400, 700])
        while len(lines) < end:
            lines += rng.choice(kinds)
        lines += rng.choice([[], [], [rng.choice(decisive)], rng.choice([*DEATHS.values()]), scene(engine, "serving")])
    return lines


def kubectl(line, seconds, name):
    return f"{at(seconds):%FT%T}.5Z {line}"


def compose(line, seconds, name):
    return f"{name} {line}" if line.startswith("exited") else f"{name}  | {kubectl(line, seconds, name)}"


def docker(line, seconds, name):
    return json.dumps({"log": line + "\n", "stream": "stdout", "time": f"{at(seconds):%FT%T}Z"}, separators=",:")


def journal(line, seconds, name, message=str):
    stamp = str(int(at(seconds).replace(tzinfo=timezone.utc).timestamp() * 1e6))
    entry = {"__REALTIME_TIMESTAMP": stamp, "_SYSTEMD_UNIT": f"{name}.service", "MESSAGE": message(line)}
    return json.dumps(entry, separators=",:")


def coloured_journal(line, seconds, name):
    return journal(line, seconds, name, lambda text: list(f"\x1b[36m{text}\x1b[0m".encode()))


def syslog(line, seconds, name):
    return unit(seconds, name, line)[:-1]


def as_it_is(line, seconds, name):
    return line


WRAPPERS = [as_it_is, kubectl, compose, docker, journal, coloured_journal, syslog]


def log_of(wrapper, servers, step=1.0, rng=None):
    """The lines of these servers, mixed, so many seconds apart."""
    queues = {name: list(reversed(lines)) for name, lines in servers.items()}
    names = [name for name, lines in servers.items() for _ in lines]
    if rng:
        rng.shuffle(names)
    return [(wrapper(queues[name].pop(), index * step, name) + "\n").encode() for index, name in enumerate(names)]


def mixed_log(engine, seed):
    rng = random.Random(f"{engine} {seed}")
    wrapper, step = WRAPPERS[(seed + ENGINES.index(engine)) % len(WRAPPERS)], rng.choice([0.1, 1, 10])
    servers = {"llm-1": life(rng, engine)}
    if wrapper is as_it_is:  # the examples' own stamps run back and forth
        servers["llm-1"] = [line for line in servers["llm-1"] if not re.search(r"\d\d:\d\d|\d\.\d\d\.\d{3}", line)]
    if wrapper in (compose, journal, syslog) and rng.random() < 0.7:
        servers["llm-2"] = life(rng, rng.choice([engine, *ENGINES]))[: rng.choice([1, 50, 3000])]
    lines = log_of(wrapper, servers, step, rng)
    edges = [0, *sorted(rng.randrange(len(lines)) for _ in range(3)), len(lines)]
    is_live = rng.random() < 0.4
    pieces = ((b"".join(lines[low:high]), high) for low, high in pairwise(edges))
    return [(data, at(high * step).replace(tzinfo=timezone.utc) if is_live else None) for data, high in pieces]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("engine", ENGINES)
def test_timelines_and_events_are_the_oracles(engine, seed):
    pieces = mixed_log(engine, seed)
    assert read(pieces) == read(pieces, ORACLE)


@pytest.mark.parametrize("path", PLAIN, ids=lambda path: path.stem)
def test_each_fixture_reads_as_the_oracle_reads_it(path):
    pieces = [(path.read_bytes(), None)]
    assert read(pieces) == read(pieces, ORACLE)


@pytest.fixture
def decoded(monkeypatch):
    """How many more lines are decoded when a log goes on for so many rounds."""
    unwrap, calls = Peeler.unwrap, []
    monkeypatch.setattr(Peeler, "unwrap", lambda *given: calls.append(1) or unwrap(*given))

    def count(lines, warm_up):
        tracker = LogTracker(Context(LIBRARY, "-", TODAY), read_in_full=0)
        tracker.feed(b"".join(lines[:warm_up]))
        calls.clear()
        tracker.feed(b"".join(lines[warm_up:]))
        return len(calls), [each.state for each in tracker.timeline().runs]

    return count


def is_work(line):
    return any(each.work for each in patterns_in(line))


@pytest.mark.parametrize(
    ("engine", "ending", "wrapper"),
    [
        *((engine, ending, kubectl) for engine in ENGINES for ending in (None, "anyone's")),
        *(("vllm", ending, docker) for ending in (None, "the supervisor's")),
        *(("sglang", ending, journal) for ending in (None, "a stop")),
        ("llama.cpp", "anyone's", coloured_journal),
    ],
)
def test_no_kind_of_ordinary_line_is_decoded_however_often_it_comes(engine, ending, wrapper, decoded):
    """It takes its lines from the patterns' examples, so a new pattern is tried as soon as it is written."""
    kinds = [line for line in dict.fromkeys(examples(engine)[0]) if not (ending and is_work(line))] + TRACEBACK
    before = scene(engine, "serving") + DEATHS.get(ending, [])
    lines = log_of(wrapper, {"llm": before + kinds * 60}, step=0.02)
    count, states = decoded(lines, warm_up=len(before) + len(kinds) * 9)
    assert (len(states), states[0] == "serving") == (1, not ending)
    assert count < 500  # of over 10,000. Where errors are routine, the last 150 are read.


@pytest.mark.parametrize(("step", "is_read"), [(0.1, True), (10, False)])
def test_the_lines_after_a_death_are_read_only_while_they_could_hold_its_cause(step, is_read, decoded, monkeypatch):
    monkeypatch.setattr(run, "_AFTERMATH_LINES", 3000)
    before, after = scene("sglang", "serving") + DEATHS["anyone's"], [*TRACEBACK, '"GET /health HTTP/1.1" 503'] * 250
    count, states = decoded(log_of(kubectl, {"llm": before + after}, step), len(before) + 600)
    assert (count > 500 if is_read else count < 100, states) == (True, ["failed"])


def test_a_dead_servers_access_log_is_not_read_even_right_after_its_death(decoded, monkeypatch):
    monkeypatch.setattr(run, "_AFTERMATH_LINES", 3000)
    before = [*scene("sglang", "serving"), "SIGQUIT received."]
    after = ['"GET /health HTTP/1.1" 200', '"GET /metrics HTTP/1.1" 200', '"GET /health HTTP/1.1" 503'] * 900
    count, states = decoded(log_of(kubectl, {"llm": before + after}, step=0.01), len(before) + 300)
    assert (count < 100, states) == (True, ["failed"])


@pytest.mark.parametrize("other", ["started", "exited"])
def test_another_server_in_the_stream_does_not_slow_a_busy_one(other, decoded):
    busy = [
        "Decode batch, #running-req: 3, #token: 9, gen throughput (token/s): 99.00",
        '"POST /generate HTTP/1.1" 200',
    ]
    beside = scene("sglang", "started") + ["exited with code 0"] * (other == "exited")
    lines = log_of(compose, {"llm-2": beside, "llm-1": scene("sglang", "serving") + busy * 5000}, step=0.001)
    count, states = decoded(lines, 100)
    assert (count < 60, states) == (True, ["starting" if other == "started" else "stopped", "serving"])


@pytest.fixture
def examined(monkeypatch):
    """How many lines held a text that was searched for, and had to be ruled out by their shape."""
    kind, calls = Shapes.kind, []
    monkeypatch.setattr(Shapes, "kind", lambda *given: calls.append(1) or kind(*given))
    return calls


FLOODS = [
    "gpu1:4012:4212 [3] NCCL INFO Channel 07/0 : 3[3] -> 4[4] via P2P/CUMEM",
    "(Worker_TP0 pid=77) DEBUG 02-19 20:40:00 [loader.py:120] Loaded weight model.layers.7.mlp.up_proj",
    "[2026-02-19 20:40:00 TP1] Read the tensor model.layers.7.mlp.up_proj",
]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_flood_during_a_start_is_neither_decoded_nor_examined(engine, decoded, examined):
    lines = log_of(kubectl, {"llm": scene(engine, "serving")[:1] + FLOODS * 3000}, step=0.001)
    count, states = decoded(lines, 30)
    assert (count < 100, len(examined) < 1000, len(states) <= 1) == (True, True, True)


@pytest.mark.parametrize("heartbeats", [1, 3000])
def test_the_last_progress_of_a_start_is_found_behind_lines_that_are_not_searched_for(heartbeats):
    child = "[47165] 0.00.024.628 I srv  a child speaks"
    lines = [*scene("sglang", "started"), *[FLOODS[0]] * 500, *[child] * heartbeats]
    pieces = [(b"".join(log_of(kubectl, {"llm": lines}, step=0.002)), None)]
    timeline, events = read(pieces)
    assert (timeline, events) == read(pieces, ORACLE)
    assert timeline["runs"][0]["silence_seconds"] >= heartbeats // 1000


def test_a_long_log_without_wrappers_is_searched_from_near_its_beginning(monkeypatch):
    numbers = []
    tracker = LogTracker(Context(LIBRARY, "-", TODAY))
    monkeypatch.setattr(tracker._splitter, "deliver", lambda line: numbers.append(line.number) or tracker._see(line))
    tracker.feed((start() + f"{FLOODS[0]}\n" * 5000).encode())
    assert (len(numbers) < 200, tracker.statuses()[0].state) == (True, "serving")


@pytest.mark.parametrize("checks", [0, 1, 5000])
def test_a_kind_of_traffic_that_was_absent_is_not_searched_for_backwards_and_is_seen_when_it_comes(
    checks, decoded, monkeypatch
):
    busy = ['INFO: 10.0.0.1:1 - "POST /generate HTTP/1.1" 200 OK'] * 10_000
    later = [*['INFO: 10.0.0.1:1 - "GET /health HTTP/1.1" 200 OK'] * checks, *busy]
    lines = log_of(kubectl, {"llm": scene("sglang", "serving") + busy + later})
    pieces = [(b"".join(lines[:9000]), None), (b"".join(lines[9000:]), None)]
    timeline, events = read(pieces)
    assert (timeline, events) == read(pieces, ORACLE)
    assert bool(timeline["runs"][0]["last_health_at"]) == bool(checks)
    texts, rfind = [], block.Block.rfind
    monkeypatch.setattr(block.Block, "rfind", lambda *given: texts.append(given[1]) or rfind(*given))
    assert decoded(lines, 9000)[0] < 100
    assert any("health" in text for text in texts) == (checks > 1)


@pytest.mark.parametrize("wrapper", [compose, coloured_journal])
@pytest.mark.parametrize("lines_in_the_last_piece", [1, 25, 200])
def test_a_traceback_that_was_passed_over_is_read_once_the_server_exits(wrapper, lines_in_the_last_piece):
    filler = ["a line that no pattern knows"]
    served = [*scene("sglang", "serving"), *filler * 2000, *TRACEBACK, *filler * 20, "exited with code 1"]
    lines = log_of(wrapper, {"llm": served}, step=0.01)
    pieces = [(b"".join(lines[:-lines_in_the_last_piece]), None), (b"".join(lines[-lines_in_the_last_piece:]), None)]
    timeline, events = read(pieces)
    assert (timeline, events) == read(pieces, ORACLE)
    assert timeline["runs"][0]["failure"]["line"] == served.index(TRACEBACK[-1]) + 1


@pytest.mark.parametrize("lines_between", range(88, 93))
def test_the_last_lines_reach_equally_far_whether_they_were_read_or_passed_over(lines_between):
    served = [*scene("sglang", "serving"), *["filler"] * 500, *TRACEBACK, *["filler"] * lines_between]
    pieces = [(b"".join(log_of(compose, {"llm": [*served, "exited with code 1", *["filler"] * 50]}, step=0.01)), None)]
    timeline, events = read(pieces)
    assert (timeline, events) == read(pieces, ORACLE)
    is_in_reach = len(TRACEBACK) + lines_between <= 100
    assert timeline["runs"][0]["failure"]["message"].startswith("ValueError") == is_in_reach


def test_a_fleet_is_not_asked_after_every_line_of_a_traceback(monkeypatch):
    lines = [*start().splitlines()[:3], *TRACEBACK]
    log = "".join(f"llm-{number}  | {line}\n" for line in lines for number in range(200)).encode()
    expected = read([(log, None)], ORACLE)
    asked, reads_until = [], Servers.reads_until
    monkeypatch.setattr(Servers, "reads_until", lambda self: asked.append(len(self)) or reads_until(self))
    assert read([(log, None)]) == expected
    assert 0 < sum(asked) < len(log) / 10


def test_prompts_that_hold_a_patterns_text_are_not_decoded(decoded):
    rng, words = (
        random.Random(0),
        ["Killed", "Starting", "Segmentation", "fault", "srun", "the", "a", "it", "why", "Terminated", "how"],
    )
    prompts = [f"Receive: obj=GenerateReqInput(text='{' '.join(rng.choices(words, k=30))}')" for _ in range(2000)]
    count, states = decoded(log_of(kubectl, {"llm": scene("sglang", "serving") + prompts}), 50)
    assert (count < 20, states) == (True, ["serving"])


def test_a_new_error_among_routine_ones_is_the_cause_and_a_routine_one_only_just_before_the_death():
    noise = (["ValueError: CUDA error: in a request", *["filler"] * 30]) * 40
    idle, death = ["filler"] * 150, ["Segmentation fault"]
    for lines, cause in (
        ([*noise, "RuntimeError: CUDA error: an illegal memory access", *noise[:310], *idle], "illegal memory"),
        ([*noise, *idle], "Segmentation fault"),
        (noise, "in a request"),
    ):
        pieces = [(b"".join(log_of(kubectl, {"llm": scene("sglang", "serving") + lines + death}, step=0.01)), None)]
        timeline, events = read(pieces)
        assert (timeline, events) == read(pieces, ORACLE)
        assert cause in timeline["runs"][0]["failure"]["message"]


UNHEALTHY = "Health check failed. Server couldn't get a response from detokenizer for last 20 seconds."
PASSES, FAILS = (f'INFO:     10.0.0.1:4000 - "GET /health HTTP/1.1" {status}' for status in ("200 OK", "503 No"))
FLAP = [UNHEALTHY, *["filler"] * 8, PASSES]


@pytest.mark.parametrize("wrapper", [kubectl, syslog, compose])
@pytest.mark.parametrize("hidden_by", ["failed checks", "another server's checks", "a pause", "a day's pause"])
def test_a_wedge_is_found_among_troubles_that_pass(wrapper, hidden_by):
    def part(lines, first, name="llm-1"):
        return [(seconds, f"{wrapper(line, seconds, name)}\n".encode()) for seconds, line in enumerate(lines, first)]

    log = part(scene("sglang", "serving") + FLAP * 150, 0)
    if hidden_by.endswith("pause"):
        log += part([UNHEALTHY], len(log))
        log += part(FLAP * 50, len(log) + (200 if hidden_by == "a pause" else 86400))
    else:
        log += part([*FLAP[:-1], FAILS] * 14 + FLAP * 50, len(log))
    if hidden_by == "another server's checks" and wrapper is not kubectl:
        log = sorted(log + part(scene("sglang", "serving") + [PASSES] * len(log), 0, "llm-2"), key=lambda each: each[0])
    pieces = [(b"".join(line for _, line in log), None)]
    timeline, events = read(pieces)
    assert (timeline, events) == read(pieces, ORACLE)
    assert [stall["kind"] for each in timeline["runs"] for stall in each["stalls"]] == ["wedged"]


@pytest.mark.parametrize("wrapper", [kubectl, syslog, compose])
def test_hours_of_troubles_that_pass_cost_few_decoded_lines(decoded, wrapper):
    log = log_of(wrapper, {"llm": scene("sglang", "serving") + FLAP * 1800})
    count, states = decoded(log, 3600)
    assert states == ["serving"]
    assert count < 10 * 4


ROUTINE = ["WorkerProc hit an exception.", TRACEBACK[0], *TRACEBACK[-3:]]


@pytest.mark.parametrize("gap", [60, 190])
@pytest.mark.parametrize(
    "last_words", [[], ["KeyError: 'x'", "TypeError: y"], ["KeyError: 'x'", ROUTINE[0], "OSError: z"]]
)
def test_the_cause_is_the_same_wherever_a_block_ends_in_a_routine_error(gap, last_words):
    before = [*scene("vllm", "serving"), *(["filler"] * 150 + ROUTINE) * 6]
    after = [*["filler"] * gap, *last_words, "Segmentation fault", *["filler"] * 100]
    log = log_of(kubectl, {"llm": before + after}, step=0.01)
    expected = read([(b"".join(log), None)], ORACLE)
    for cut in range(len(before) - len(ROUTINE), len(before) + 2):
        assert read([(b"".join(log[:cut]), None), (b"".join(log[cut:]), None)]) == expected


@pytest.mark.parametrize("others", [{}, {"other": scene("vllm", "serving")}], ids=["alone", "beside another"])
def test_routine_errors_at_a_blocks_end_are_not_decoded_when_no_death_follows(monkeypatch, others):
    lines = scene("vllm", "serving") + (ROUTINE + ["filler"] * 30) * 120
    log = log_of(compose, {**others, "llm": lines}, step=0.01)
    warm_up, block, coming = (b"".join(lines) for lines in (log[:2000], log[2000:3000], log[3000:]))
    tracker = LogTracker(Context(LIBRARY, "-", TODAY), read_in_full=0)
    tracker.feed(warm_up)
    see, seen = Servers.see, []
    monkeypatch.setattr(Servers, "see", lambda self, line: seen.append(line) or see(self, line))
    tracker.feed(block, coming=coming)
    assert 0 < len(seen) < 10


def loop_of(rng, wrapper):
    """Starts that fail alike, but for their pids, a pause now and then, and a number that the result shows."""
    log, seconds = [], 0
    for _ in range(90):
        pid, pause, size = rng.randrange(100, 999), rng.choice([1] * 9 + [4]), rng.choice([20] * 19 + [30])
        lines = [
            "vLLM API server version 0.11.0",
            f"a helper listens on {rng.randrange(1000, 9999)}",
            "Starting to load model /models/m...",
            "EngineCore failed to start.",
            *TRACEBACK[:-1],
            f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {size}.00 MiB",
        ]
        for index, line in enumerate(lines):
            seconds += pause if index == 3 else 1
            line = f"(APIServer pid={pid}) ERROR {at(seconds):%m-%d %T} [core.py:1] {line}"
            log.append(wrapper(line, seconds, "llm") + "\n")
        seconds += rng.choice([10] * 9 + [40_000])
    return "".join(log).encode()


@pytest.mark.parametrize("wrapper", [as_it_is, compose, docker, journal, syslog])
def test_the_copied_starts_of_a_loop_are_those_that_the_oracle_reads(wrapper, monkeypatch):
    log, copied, put = loop_of(random.Random(1), wrapper), [], RunList.put_in_place_of
    monkeypatch.setattr(RunList, "put_in_place_of", lambda *given: copied.extend(given[2]) or put(*given))
    tracker = LogTracker(Context(LIBRARY, "-", TODAY), read_in_full=0)
    tracker.feed(log)
    tracker.close()
    timeline = plain(tracker.timeline())
    assert timeline == read([(log, None)], ORACLE)[0]
    assert (len(timeline["runs"]), len(copied) > 10) == (90, True)


def test_a_stamp_that_stands_still_does_not_keep_a_loops_starts_from_being_copied(decoded):
    failed = ["vLLM API server version 0.11.0", "its image is of 12:26:59", "EngineCore failed to start.", *TRACEBACK]
    count, states = decoded(log_of(docker, {"llm": failed * 200}), 0)
    assert (count < 1000, states) == (True, ["failed"] * 200)


@pytest.mark.parametrize("step", [0.001, 0.3])
def test_frames_under_fine_stamps_are_passed_over_and_tell_the_same(step, decoded):
    def precise(line, seconds, name):
        return f"{at(seconds):%FT%T.%f}Z {line}"

    def traceback(pid, error):
        return [f"(Worker pid={pid}) {line}" for line in (TRACEBACK[0], *TRACEBACK[1:-1] * 20, error)]

    one, other = traceback(11, "ValueError: first"), traceback(12, "ValueError: second")
    mixed = [*one[:80], *other[:100], *one[80:], *other[100:], "(Worker pid=11) and the rest of the first"]
    lines = log_of(precise, {"llm": [*scene("vllm", "started"), *mixed, "Killed", *["filler"] * 30]}, step)
    timeline, events = read([(b"".join(lines), None)])
    assert (timeline, events) == read([(b"".join(lines), None)], ORACLE)
    assert timeline["runs"][0]["failure"]["where"] == "serve.py:13 in step"
    assert step > 0.1 or decoded(lines, 0)[0] < len(lines) / 3


def test_the_json_of_many_starts_is_written_as_that_of_few(monkeypatch):
    timeline = track(b"".join(path.read_bytes() for path in PLAIN))
    monkeypatch.setattr(render_json, "_MANY_RUNS", 10**6)
    few = render_json.as_json(timeline)
    monkeypatch.setattr(render_json, "_MANY_RUNS", 1)
    assert render_json.as_json(timeline) == few


def test_the_view_of_a_restart_loop_counts_the_repeats_that_it_does_not_read(tmp_path, decoded, monkeypatch):
    failed = "".join(line + "\n" for line in lines_of(next(path.stem for path in PLAIN if "oom" in path.stem)))
    log = tmp_path / "loop.log"
    log.write_text(failed * 50 + start() + failed * 70)
    runs = track(log.read_bytes()).runs
    view = cli(str(log)).stdout
    assert (len(runs), runs[-1].restart_loop.starts) == (121, 70)
    assert all(text in view for text in ("70 starts", "120 more starts", f"line {runs[-1].failure.line}"))
    numbers = []
    tracker = LogTracker(Context(LIBRARY, "-", TODAY, counts_repeats=True), read_in_full=0)
    monkeypatch.setattr(tracker._splitter, "deliver", lambda line: numbers.append(line.number) or tracker._see(line))
    tracker.feed(log.read_bytes())
    assert len(numbers) < failed.count("\n") * 20
    assert plain(tracker.timeline().runs[-1]) == read([(log.read_bytes(), None)])[0]["runs"][-1]
