"""A unit that has run for long: its latest start comes out as when every entry is read, from far fewer of them."""

import json
import sys
from contextlib import closing
from datetime import datetime, timezone

import pytest
from support import READY, arguments, cli, eventually, lines_of, sg, start, vl

import phaselog
from phaselog.live.skim import feed, scout, shortcut, stretches, windows
from phaselog.sources.host import Host
from phaselog.sources.journal.reader import Journal
from phaselog.sources.journal.unit import Unit
from phaselog.sources.journal.walk import Walk

LONG = 3000  # entries
HEALTH = 'INFO:     10.0.0.1:40000 - "GET /health HTTP/1.1" 200 OK\n'
REQUEST = 'INFO:     10.0.0.2:40000 - "POST /v1/chat/completions HTTP/1.1" 200 OK\n'
DECODE = "Decode batch, #running-req: 3, #token: 9, token usage: 0.1, gen throughput (token/s): 80.00, #queue-req: 0,"
TRACEBACK = 'Traceback (most recent call last):\n  File "/opt/sglang/srt/scheduler.py", line 27, in forward\n'
CAUSE = "RuntimeError: CUDA error: an illegal memory access was encountered\n"
UNHEALTHY = "Health check failed. Server couldn't get a response"
NO_TRANSFER = "Decode transfer failed for request rank=0 with exception KVTransferError(bootstrap_room=7): it timed out"
NCCL = "gpu1:4000:4200 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM\n"
VLLM = "".join(line + "\n" for line in lines_of("vllm-v1-tp2"))
OLLAMA = [line + "\n" for line in lines_of("ollama-two-loads")]


class Story:
    """Writes SGLang's lines with stamps that keep pace with the journal's, a second apart."""

    def __init__(self, journal):
        self.journal, self._zero = journal, journal.time - 10**6
        journal.time = self._zero
        journal.started()

    def say(self, *messages, times=1):
        for message in messages * times:
            self.journal.says(sg(self._seconds, message.rstrip()))
        return self

    def plain(self, text, times=1, seconds=1):
        self.journal.says(text * times, seconds)
        return self

    def flood(self, message, seconds):
        """A message for each second, and after it thirty lines that mean nothing."""
        for _ in range(seconds):
            self.say(message).plain("a line that no pattern knows\n", 30, 0.0001)
        return self

    def start(self, **how):
        return self.plain(start(self._seconds, **how))

    def work(self, entries=LONG):
        return self.say(DECODE, REQUEST, HEALTH, times=entries // 3)

    def idle(self, entries=LONG):
        return self.say(HEALTH, times=entries)

    def die(self):
        return self.say(f"Scheduler hit an exception: {TRACEBACK}" + CAUSE).say("SIGQUIT received.")

    def told(self, text):
        self.journal.manager(text)
        return self

    def as_process(self, pid):
        self.journal.pid = pid
        return self

    @property
    def now(self):
        return datetime.fromtimestamp(self.journal.time, timezone.utc)

    @property
    def _seconds(self):
        return int(self.journal.time - self._zero)


@pytest.fixture
def story(journal, monkeypatch):
    """The skim's sizes are scaled down, so that a few thousand entries are a long run."""
    monkeypatch.setattr(shortcut, "WORTH_HIDING", 1000)
    monkeypatch.setattr(feed, "WORTH_SKIMMING", 500)
    monkeypatch.setattr(scout, "AROUND_AN_ENDING", 400)
    monkeypatch.setattr(shortcut, "LOOK_BACK", 100)
    monkeypatch.setattr(stretches, "MOST_ENTRIES", 1500)
    for module in (stretches, windows):
        monkeypatch.setattr(module, "AT_ONCE", 3)
    return Story(journal)


@pytest.fixture
def counts(monkeypatch):
    """How many entries were read in full, and of how many only the message."""
    counted = {"read": 0, "scanned": 0}
    read = Journal.read

    def counting_read(self):
        piece = read(self)
        counted["read"] += piece.count(b"\n") if isinstance(piece, bytes) else 0
        return piece

    def counting(fetch):
        def fetch_and_count(*arguments, **options):
            found = fetch(*arguments, **options)
            counted["scanned"] += found.entries if found else 0
            return found

        return fetch_and_count

    monkeypatch.setattr(Journal, "read", counting_read)
    for name in ("stretch", "window"):
        monkeypatch.setattr(Walk, name, counting(getattr(Walk, name)))
    return counted


@pytest.fixture
def both_ways(story, counts, monkeypatch):
    """The latest run from every entry; and for each back end the skimmed one, its notes, and its counts."""
    pytest.importorskip("systemd.journal", reason="needs systemd-python (the journal extra)")

    def parse(**how):
        counts.update(read=0, scanned=0)
        timeline = phaselog.parse(unit="llm", directory=story.journal.folder, now=story.now, **how)
        return timeline.runs[-1].model_dump(), " ".join(timeline.notes), dict(counts)

    def read():
        story.journal.write()
        whole, notes, counted = parse(all_starts=True)
        assert (notes, counted["scanned"]) == ("", 0)
        natively = parse()
        monkeypatch.setitem(sys.modules, "systemd._reader", None)
        return whole, [natively, parse()]

    return read


def ollama_with_many_loads(story):
    story.plain("".join(OLLAMA[:3]))
    for _ in range(40):
        story.plain("".join(OLLAMA[3:12])).plain('[GIN] 2026/06/20 - 11:31:00 | 200 | 1ms | ::1 | GET "/"\n', 100)
    story.plain("".join(OLLAMA[13:]))


def vllm_whose_front_end_logs_on(story):
    death = vl(0, "EngineCore encountered a fatal error.", level="ERROR") + vl(0, CAUSE.strip(), level="ERROR")
    refusal = "vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue.\n"
    story.plain(VLLM).plain(REQUEST, 1500).plain(death).plain(REQUEST + HEALTH * 8 + refusal, 300)


def messages_of_several_lines(story):
    story.start().idle(1500)
    for _ in range(200):
        fields = {"_SYSTEMD_UNIT": "llm.service", "_PID": 4242, "_TRANSPORT": "journal", "MESSAGE": "one\ntwo\nthree"}
        story.journal.entry(fields)
    story.die().idle()


# What happens, the state that it ends in, and at most how many entries are read in full.
SCANNED = {
    "only health checks since some work": (lambda s: s.start().work(1500).idle(), "serving", 2000),
    "a death long ago": (lambda s: s.start().work().die().idle(), "failed", 2700),
    "a dead engine's front end": (vllm_whose_front_end_logs_on, "failed", 2700),
    "a cause far before the death": (
        lambda s: s.start().idle().plain(CAUSE).plain(HEALTH, 1500, 0.001).say("SIGQUIT received."),
        "failed",
        3000,
    ),
    "a wedge since long ago": (
        lambda s: s.start().work(1500).say("Health check failed. Server couldn't get a response", times=LONG),
        "wedged",
        2200,
    ),
    "a wedge amid a flood of lines": (lambda s: s.start().idle(1500).flood(UNHEALTHY, 150), "wedged", 2700),
    "a wedge that is timed from a sign in the middle of a flood": (
        lambda s: s.start().idle(1500).say(NO_TRANSFER).flood("idle", 40).flood("Aborted by AbortReq.", 125),
        "wedged",
        4000,
    ),
    "a wedge that has ended": (
        lambda s: s.start().idle(1500).say("Health check failed. Server couldn't", times=1500).idle(1500),
        "serving",
        2800,
    ),
    "a wedge, and a death long after it": (
        lambda s: s.start().idle(1500).say("Health check failed. Server couldn't", times=4000).die().idle(500),
        "failed",
        3500,
    ),
    "a death, and work long after it": (lambda s: s.start().idle(1500).die().idle().work(30).idle(), "serving", 3500),
    "a restart by a script": (
        lambda s: s.start().work().as_process(77).plain(arguments() + sg(9, READY)).work(),
        "serving",
        2200,
    ),
    "a restart behind one pid": (lambda s: s.start().work().start(model="/m/y").work(), "serving", 2200),
    "a stop that only systemd tells of": (
        lambda s: s.start().work().told("Stopping llm.service - LLM server...").work(),
        "stopped",
        2700,
    ),
    "many loads": (ollama_with_many_loads, "failed", 2700),
    "messages of several lines": (messages_of_several_lines, "failed", 3700),
    "a flood before ready": (
        lambda s: s.plain(arguments()).plain(NCCL, 1000, 0.01).say(READY).idle(),
        "serving",
        2800,
    ),
}


@pytest.mark.parametrize("name", SCANNED)
@pytest.mark.slow
def test_a_scan_gives_the_run_that_every_entry_gives(story, both_ways, name):
    write, state, most = SCANNED[name]
    write(story)
    whole, skims = both_ways()
    assert whole["state"] == state
    for run, note, counted in skims:
        assert run == whole
        assert "were only searched" in note
        assert counted["read"] <= most


def test_a_start_that_never_became_ready_is_read_whole(story, both_ways):
    story.plain(arguments() + sg(9, "Init torch distributed begin.")).plain(NCCL, 1500, 0.01)
    story.plain(NCCL, 1, 200).plain(NCCL, 1500, 0.01)
    whole, skims = both_ways()
    assert (whole["state"], whole["stalls"][0]["seconds"]) == ("starting", pytest.approx(200))
    assert [(run, note) for run, note, _ in skims] == [(whole, "")] * 2


def test_a_stretch_of_long_messages_has_fewer_entries(story, backend, monkeypatch):
    monkeypatch.setattr(stretches, "_ABOUT_BYTES", 50_000)
    story.plain("x" * 999 + "\n", 400).journal.write()
    walk = Journal(Unit("llm", directory=str(story.journal.folder)), Host()).walk
    with closing(stretches.Stretches(walk, walk.first()["__CURSOR"], 10)) as rest:
        sizes = [stretch.entries for _, stretch in rest]
    assert (sizes[:2], max(sizes), sum(sizes)) == ([10, 40], pytest.approx(50, abs=1), 400)


@pytest.fixture
def scan(story, monkeypatch):
    """The messages that journalctl's stretches hold, and how many of those came in windows."""
    monkeypatch.setitem(sys.modules, "systemd._reader", None)
    monkeypatch.setattr(stretches, "MOST_ENTRIES", 100)
    monkeypatch.setattr(windows, "_MOST_BYTES", 2000)
    fetched, window = [], Walk.window
    monkeypatch.setattr(Walk, "window", lambda *given: fetched.append(found := window(*given)) or found)

    def read():
        walk = Journal(Unit("llm", directory=str(story.journal.write().folder)), Host()).walk
        cursor = walk.first()["__CURSOR"]
        with closing(stretches.Stretches(walk, cursor, 20)) as rest:
            found = list(rest)
        for after, stretch in found:
            assert (after, stretch) == (cursor, walk.stretch(after, stretch.entries or 1))
            cursor = stretch.last
        in_windows = sum(stretch.entries for _, stretch in found if any(stretch is each for each in fetched))
        return b"".join(stretch.text for _, stretch in found).split(), in_windows

    return read


# Spells of so many entries, so many seconds apart
@pytest.mark.parametrize(
    "spells",
    [
        pytest.param([(1500, 1)], id="steady"),
        pytest.param([(300, 1), (1200, 0.0001), (300, 1)], id="a burst"),
        pytest.param([(500, 0.01), (3, 10**5), (700, 10)], id="a lull"),
        pytest.param([(400, 1), (700, 0), (400, 1)], id="many at one moment"),
        pytest.param([(700, 1), (1, -350.5), (700, 1)], id="the clock is set back"),
        pytest.param([(700, 1), (1, -(10**5)), (700, 1)], id="the clock is set back before the start"),
        pytest.param([(700, 1), (1, 10**5), (1, -(10**5)), (700, 1)], id="one stamp is far ahead"),
    ],
)
def test_windows_of_time_give_each_message_once_and_in_order(story, scan, spells):
    steps = [seconds for count, seconds in spells for _ in range(count)]
    for number, seconds in enumerate(steps):
        story.plain(f"{number}\n", seconds=seconds)
    messages, in_windows = scan()
    assert messages == [b"%d" % number for number in range(len(steps))]
    assert in_windows > 300 or sum(steps) < 0


def test_windows_are_not_used_where_an_entry_may_have_several_lines(story, scan):
    story.plain("x\n", 300).journal.says("sent", _TRANSPORT="journal")
    assert scan() == ([b"x"] * 300 + [b"sent"], 0)


def test_a_death_is_read_while_the_scan_goes_on(story, backend, counts, monkeypatch):
    story.start().idle(1500).die().idle(9000).journal.write()
    scanned, take = [], scout.Scout._take
    monkeypatch.setattr(scout.Scout, "_take", lambda *given: scanned.append(counts["read"]) or take(*given))
    assert phaselog.parse(unit="llm", directory=story.journal.folder).runs[-1].failure.kind == "cuda_error"
    assert scanned[-1] > scanned[1] + 2 * scout.AROUND_AN_ENDING


def test_after_late_work_the_middle_is_not_even_scanned(story, both_ways, monkeypatch):
    story.start().work(9000).idle(50)
    whole, skims = both_ways()
    for run, note, counted in skims:
        assert run == whole
        assert "which line numbers leave out" in note
        assert counted["read"] + counted["scanned"] < 3500


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "state"), [(lambda story: story, "serving"), (Story.die, "failed")])
def test_the_work_before_a_long_idle_time_is_passed_over_too(story, both_ways, ending, state):
    ending(story.start().work(6000)).idle(1500)
    whole, skims = both_ways()
    assert whole["state"] == state
    for run, note, _ in skims:
        assert "passed over" in note
        failure = whole["failure"] and whole["failure"] | {"line": run["failure"]["line"]}
        assert run == whole | {"failure": failure}


@pytest.mark.parametrize("in_flight", [0, 1500])
def test_a_late_crash_has_its_cause_whatever_work_was_in_hand(story, both_ways, in_flight):
    story.start().work().die().plain(sg(LONG, DECODE), in_flight, 0.003).idle(1)
    whole, skims = both_ways()
    assert whole["failure"]["kind"] == "cuda_error"
    for run, note, _ in skims:
        assert "passed over" in note
        assert run["failure"]["line"] < whole["failure"]["line"]
        assert run == whole | {"failure": whole["failure"] | {"line": run["failure"]["line"]}}


def test_wait_check_and_follow_skim_too_and_go_on_from_the_end(story, backend, background):
    journal = story.start().idle(5000).journal.write()
    for command in ("wait", "check"):
        done = cli(command, *journal.args, *["--max-startup", "1h"] * (command == "check"))
        assert (done.returncode, done.stderr.count("were only searched")) == (0, 1)
    shown = background(*journal.args, "-f", "--format", "jsonl")
    eventually(lambda: "were only searched" in shown.err)
    story.die().journal.write()
    eventually(lambda: "failed" in shown.states())
    whole = json.loads(cli(*journal.args, "--all", "--format", "json").stdout)
    assert shown.events("state")[-1]["failure"]["line"] == whole["runs"][0]["failure"]["line"] > LONG
