"""What real ranks are doing, and whether that is a hang. The two minutes of proof are shortened by a pattern file."""

import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
from support import COMMAND, ROOT, arguments, cli, eventually, need

from phaselog.live.inside.hangs import Sighting, Waits, suspect
from phaselog.live.inside.stacks import read_stacks
from phaselog.render.processes import sentence
from phaselog.results import Process

PROOF_SECONDS = 6


class Server:
    def __init__(self, folder, acts, nodes):
        self.folder, self.log = folder, folder / "server.log"
        self.command = [sys.executable, str(ROOT / "tests/ranks.py"), str(folder), str(nodes), *acts]
        self.process, self._ranks = None, len(acts)

    def start(self):
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, start_new_session=True)
        eventually(lambda: self.log.read_text().count("local_rank") == self._ranks, 120)
        return self

    def wait(self, seconds):
        """The status of `phaselog wait`, and its run."""
        args = "--pid", self.process.pid, "--patterns", self.folder / "quick.toml", "--timeout", seconds
        done = cli("wait", self.log, *args, "--format", "json", timeout=150)
        assert "the-value-of-a-variable" not in done.stdout + done.stderr
        return done.returncode, json.loads(done.stdout)["runs"][-1]


@pytest.fixture
def server(tmp_path):
    if not find_spec("torch"):
        pytest.skip("needs torch (the ranks extra)")
    limit = f'[[limit]]\nid = "hang"\nsymptom = "hang"\nstall_after = "{PROOF_SECONDS}s"\n'
    (tmp_path / "quick.toml").write_text(limit)
    (tmp_path / "fused.cpp").touch()
    (tmp_path / "fused").mkdir()
    (tmp_path / "fused/lock").touch()
    made = []
    yield lambda *acts, nodes=1: made.append(Server(tmp_path, acts, nodes)) or made[-1]
    for each in made:
        if each.process:
            for process in [*psutil.Process(each.process.pid).children(recursive=True), each.process]:
                with suppress(psutil.Error):
                    process.kill()
            each.process.wait()


def said(run):
    return sentence([Process(**each) for each in run["activity"]["processes"]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("act", "words", "hint"),
    [
        ("builds", "TP1 waits for the lock {}/fused/lock, and no compiler is running; 2 ranks wait for it", "delete"),
        ("stops", ") is stopped; 2 ranks wait for it", "kill -CONT"),
        ("before:sleeps", "TP1 is idle (asleep in sleeps); 2 ranks wait for it", "never joined"),
        ("before:dies", "TP1 is gone (killed by SIGKILL); 2 ranks wait for it", "died without a word"),
    ],
)
def test_a_hang_is_a_stall_with_its_rank_named(server, tmp_path, act, words, hint):
    status, run = server("waits", act, "waits").start().wait(90)
    stall = run["stalls"][-1]
    assert (status, run["state"], stall["ranks_behind"]) == (3, "stalled", ["TP1"])
    assert words.format(tmp_path) in said(run)
    assert hint in stall["hint"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("act", "words"),
    [
        ("compiles", "TP1 is compiling (g++); TP0 waits for it"),
        ("computes", "TP1 is computing (computes); TP0 waits for it"),
        ("reads", "TP1 is reading (model-00001.safetensors); TP0 waits for it"),
        ("takes_steps", "TP1 is idle (asleep in takes_steps); TP0 waits for it"),
    ],
)
def test_a_rank_at_work_is_no_stall(server, act, words):
    need("g++", "a C++ compiler")
    status, run = server("waits", act).start().wait(30)
    assert (status, run["state"], said(run)) == (4, "starting", words)
    assert run["activity"]["working"] == (act in ("compiles", "reads"))


@pytest.mark.slow
def test_a_wait_for_a_slow_holder_of_a_lock_is_no_stall(server, tmp_path):
    with (tmp_path / "fused/lock").open():
        status, run = server("waits", "builds").start().wait(30)
    assert (status, said(run)) == (
        4,
        f"TP1 waits for the lock {tmp_path}/fused/lock, which pid {os.getpid()} holds; TP0 waits for it",
    )


@pytest.mark.slow
def test_a_wait_for_another_node_is_no_stall(server):
    status, run = server("waits", "waits", nodes=2).start().wait(30)
    assert (status, said(run)) == (4, "both ranks wait for other ranks (_new_process_group_helper)")


@pytest.mark.slow
def test_a_limit_of_the_users_leaves_no_room_for_proof(server):
    started = server("waits", "before:dies").start()
    args = "--pid", started.process.pid, "--patterns", started.folder / "quick.toml", "--stall-after", "1h"
    done = cli("wait", started.log, *args, "--timeout", 25)
    assert (done.returncode, "TP1 is gone" in done.stdout) == (4, True)


@pytest.mark.slow
def test_one_look_at_a_unit_proves_a_stale_lock(server, journal, tmp_path):
    started = server("waits", "builds").start()
    eventually(lambda: started.log.read_text().count("Starting to load") == 2)
    journal.boot, journal.pid = (
        Path("/proc/sys/kernel/random/boot_id").read_text().strip().replace("-", ""),
        started.process.pid,
    )
    journal.now().started(0).says(started.log.read_text(), 0.001).write()
    time.sleep(16)
    done = cli(*journal.args, "--patterns", tmp_path / "quick.toml", env={"COLUMNS": "120"})
    assert (done.returncode, "TP1 waits for the lock" in done.stdout) == (3, True), done.stdout


@pytest.mark.slow
def test_run_ends_a_start_whose_rank_is_stopped(server, tmp_path):
    done = cli(
        "run",
        "--stop-if-stalled",
        "--patterns",
        tmp_path / "quick.toml",
        "--",
        *server("waits", "stops").command,
        timeout=150,
    )
    assert done.returncode == 3
    assert "STALLED" in done.stderr
    assert "is stopped; TP0 waits for it" in " ".join(done.stderr.replace("phaselog:", "").split())


@pytest.fixture
def silent(tmp_path):
    """Starts a Python program, as the server of a log that has been silent for five minutes."""
    log, started = tmp_path / "server.log", []
    log.write_text(arguments())
    os.utime(log, (time.time() - 300,) * 2)

    def start(code):
        started.append(subprocess.Popen([sys.executable, "-c", f"{code}; input()"], stdin=subprocess.PIPE))
        time.sleep(1)
        return started[-1], ["wait", log, "--pid", started[-1].pid, "--timeout", 1, "--format", "json"]

    yield start
    for each in started:
        each.kill()
        each.communicate()


def processes(output):
    return [(each["doing"], each["detail"]) for each in json.loads(output)["runs"][0]["activity"]["processes"]]


def test_the_holder_of_a_lock_of_the_kernels_is_named(silent, tmp_path):
    with (tmp_path / "x.lock").open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        _, args = silent(f"import fcntl; f = open('{tmp_path}/x.lock'); fcntl.flock(f, fcntl.LOCK_EX)")
        assert processes(cli(*args).stdout) == [("lock", f"{tmp_path}/x.lock, which pid {os.getpid()} holds")]


def test_a_download_is_told_by_its_file(silent, tmp_path):
    _, args = silent(f"f = open('{tmp_path}/abc.incomplete', 'wb'); f.write(bytes(20_000_000)); f.flush()")
    assert processes(cli(*args).stdout) == [("downloading", "20 MB so far")]


def test_one_look_at_a_stopped_process_proves_nothing(silent):
    process, args = silent("pass")
    process.send_signal(signal.SIGSTOP)
    done = cli(*args)
    assert (done.returncode, processes(done.stdout)) == (4, [("stopped", None)])


def test_without_the_right_to_read_stacks_it_says_once_what_would_give_more(silent):
    if os.getuid():
        pytest.skip("needs root, to give up a capability")
    _, args = silent("pass")
    without = [need("setpriv", "util-linux"), "--bounding-set=-sys_ptrace", *COMMAND, *map(str, args)]
    done = subprocess.run(without, capture_output=True, text=True)
    assert (done.returncode, processes(done.stdout), done.stderr.count("SYS_PTRACE")) == (4, [("unknown", None)], 1)


def test_a_thread_without_frames_is_not_taken_for_one_that_sleeps():
    prompt = [sys.executable, "-qi"]
    with subprocess.Popen(prompt, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as python:
        assert python.stderr.read(4) == b">>> "
        assert read_stacks(python.pid) == []
        python.stdin.write(b"def waits(): input()\n\nwaits()\n")
        python.stdin.flush()
        eventually(lambda: [stack[0].function for stack in read_stacks(python.pid)] == ["waits"])


def seen(name, doing, waits, fault=None):
    return Sighting(Process(pid=1, name=name, doing=doing, detail=None), waits, is_rank=True, fault=fault)


COLLECTIVE, ON_THE_GPU = seen("TP0", "collective", Waits.YES), seen("TP1", "computing", Waits.PERHAPS)
STOPPED, IDLE = seen("TP2", "stopped", Waits.YES, "stopped"), seen("TP3", "idle", Waits.YES)


@pytest.mark.parametrize(
    ("sightings", "is_one_node", "symptom"),
    [
        ([COLLECTIVE, COLLECTIVE], True, "deadlock"),
        ([COLLECTIVE, COLLECTIVE], False, None),
        ([COLLECTIVE, ON_THE_GPU], True, None),
        ([IDLE, IDLE], True, None),
        ([ON_THE_GPU, STOPPED], False, "stopped"),
        ([seen("TP0", "compiling", Waits.NO), STOPPED], True, None),
    ],
)
def test_what_would_be_proof(sightings, is_one_node, symptom):
    suspicion = suspect(sightings, is_one_node)
    assert (suspicion and suspicion.symptom) == symptom


def test_the_sentences():
    def ranks(first, count, doing, detail=None):
        return [Process(pid=n, name=f"TP{n}", doing=doing, detail=detail) for n in range(first, first + count)]

    parent = [Process(pid=99, name="EngineCore", doing="idle", detail=None)]
    assert sentence(parent + ranks(0, 8, "computing", "repack")) == "all 8 ranks are computing (repack)"
    building = ranks(0, 1, "compiling", "nvcc, 14 jobs") + ranks(1, 7, "collective")
    assert sentence(parent + building) == "TP0 is compiling (nvcc, 14 jobs); 7 ranks wait for it"
    assert sentence(parent) is None
    twins = [
        Process(pid=n, name="Worker", doing=doing, detail=None) for n, doing in ((7, "stopped"), (8, "collective"))
    ]
    assert sentence(twins) == "Worker (pid 7) is stopped; Worker (pid 8) waits for it"
