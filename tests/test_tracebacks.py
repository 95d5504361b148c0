"""A failure read whole: its message, its frames, its rank, what explains it, and how it is shown."""

import json

import pytest
from support import arguments, cli, only_run, sg, start, unit, vl

from phaselog.library.conditions import holds
from phaselog.library.schema import Variant
from phaselog.library.templates import captured, fill

LOADING = arguments(tp=2) + sg(10, "Load weight begin.")
SIGQUIT = sg(21, "Received sigquit from a child process.")
FRAMES = [
    '  File "/v/site-packages/sglang/srt/managers/scheduler.py", line 7, in run',
    "    model.load()",
    '  File "/v/site-packages/sglang/srt/models/deepseek_v2.py", line 2010, in forward',
    "    a, b = metadata",
    "    ^^^^",
]


def traceback(*lines, rank="TP1"):
    heading = sg(20, "Scheduler hit an exception: Traceback (most recent call last):", rank)
    return heading + "".join(f"{line}\n" for line in [*FRAMES, *lines])


WRAPPERS = {
    "plain": lambda line: line,
    "journal": lambda line: unit(20, "python3", line or " "),
    "kubectl": lambda line: f"[pod/llm-0/server] 2026-03-01T12:00:20.5Z {line}\n",
    "docker": lambda line: json.dumps({"log": line, "stream": "stderr", "time": "2026-03-01T12:00:20Z"}) + "\n",
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_message_is_whole_and_has_its_place_under_any_prefix(wrapper):
    log = LOADING + traceback("ValueError: ", "The first part", "", "  and the second.") + SIGQUIT
    failure = only_run("".join(WRAPPERS[wrapper](line).rstrip("\n") + "\n" for line in log.splitlines(True))).failure
    assert (failure.message, failure.line) == ("ValueError: The first part and the second.", 9)
    assert (failure.where, failure.rank, failure.at.second) == ("deepseek_v2.py:2010 in forward", "TP1", 20)
    assert failure.detail == [
        "sglang/srt/managers/scheduler.py:7 in run",
        "sglang/srt/models/deepseek_v2.py:2010 in forward",
    ]


def test_pytorch_is_not_blamed_for_an_error_that_it_only_passes_on():
    frame = '  File "/v/site-packages/torch/nn/modules/module.py", line 9, in __getattr__'
    log = LOADING + traceback(frame, "AttributeError: 'Wren' object has no attribute 'gate'") + SIGQUIT
    assert "a bug in SGLang, at deepseek_v2.py:2010" in only_run(log).failure.hint


def test_the_tracebacks_of_two_ranks_are_told_apart_line_by_line():
    def of(rank):
        frame = f'  File "/v/site-packages/vllm/rank{rank}.py", line 1, in load'
        lines = [
            "WorkerProc failed to start.",
            "Traceback (most recent call last):",
            frame,
            f"TypeError: of {rank}",
            f"and {rank}",
        ]
        return [vl(20, line, f"Worker_TP{rank} pid=1{rank}", "ERROR") for line in lines]

    log = vl(0, "vLLM API server version 0.35.0") + "".join(a + b for a, b in zip(of(1), of(0), strict=True))
    failure = only_run(log).failure
    assert (failure.message, failure.where, failure.rank) == ("TypeError: of 1 and 1", "rank1.py:1 in load", "TP1")


@pytest.mark.parametrize(
    "later",
    [
        sg(20, "Please install something", "TP0"),
        "/v/resource_tracker.py:254: UserWarning: Please install something\n",
        "RuntimeError: CUDA error: driver shutting down\n",
    ],
)
def test_another_message_is_no_part_of_it(later):
    failure = only_run(LOADING + traceback("TypeError: no") + later + SIGQUIT).failure
    assert (failure.kind, failure.message) == ("other", "TypeError: no")


def test_a_compilers_line_leads_however_far_down_it_stands():
    steps = [f"[{n}/300] nvcc {'-O3 ' * 50} k{n}.cu" for n in range(300)]
    error = "k.cu:1:10: fatal error: cuda_fp8.h: No such file or directory"
    for output in (steps[:1], steps):
        failure = only_run(
            LOADING + traceback("RuntimeError: Ninja build failed. Ninja output:", *output, error) + SIGQUIT
        ).failure
        assert (failure.kind, failure.message, failure.line) == ("kernel_build", error, 10 + len(output))
        assert len(failure.detail) <= 12


def test_a_traceback_deep_in_a_long_log_is_read_as_in_a_short_one():
    flood = "".join(sg(11, f"chatter {n}") for n in range(5000))
    message = ["ValueError: first", *(f"part {n} {'x' * 200}" for n in range(30))]
    short, long = (only_run(LOADING + noise + traceback(*message) + noise + SIGQUIT).failure for noise in ("", flood))
    assert (long.message, long.where, long.detail) == (short.message, short.where, short.detail)


@pytest.mark.parametrize(("level", "is_the_cause"), [("ERROR", True), ("WARNING", False)])
def test_an_unknown_error_just_before_a_crash_explains_it(level, is_the_cause):
    log = vl(0, "vLLM API server version 0.35.0") + vl(5, "the widget failed to open", level=level) + "Killed\n"
    assert (only_run(log).failure.message == "the widget failed to open") == is_the_cause


def test_an_earlier_warning_is_shown_only_with_the_error_that_it_explains():
    warning = "Failed to import from vllm._C with ImportError('libcuda.so.1: cannot open shared object file: No such file or directory')"
    log = (
        vl(0, warning, level="WARNING")
        + vl(1, "vLLM API server version 0.11.0")
        + vl(2, "EngineCore failed to start.", level="ERROR")
    )
    explained = only_run(log + "AttributeError: '_OpNamespace' '_C' object has no attribute 'silu_and_mul'\n").failure
    assert (explained.detail[0], "libcuda" in explained.hint) == (warning, True)
    assert only_run(log + "TypeError: no\n").failure.detail == []


def test_only_a_silent_death_sends_the_user_to_the_kernels_log():
    bug = only_run(LOADING + traceback("TypeError: cannot unpack") + SIGQUIT).failure.hint
    assert "deepseek_v2.py:2010" in bug and "journalctl" not in bug
    assert "journalctl -k" in only_run(LOADING + "Killed\n").failure.hint


@pytest.mark.parametrize(
    ("when", "is_so"),
    [
        ({"version": ">=0.5.9"}, True),
        ({"version": "<0.5.23"}, False),
        ({"version": ">=0.5.23", "nodes": ">1"}, True),
        ({"nodes": ["<2", 4]}, False),
        ({"platform": "container"}, True),
        ({"platform": ["wsl", "windows"]}, False),
        ({"arg.mem_fraction": ">0.85", "arg.tp": 8}, True),
        ({"accelerator": "*"}, False),
        ({"model": ">1"}, False),
    ],
)
def test_conditions(when, is_so):
    known = {"version": "0.5.23.post1", "nodes": 2, "platform": {"systemd", "container"}, "model": "m"}
    known |= {"arg.mem_fraction": "0.9", "arg.tp": "8"}
    assert holds(Variant(text="", when=when), known) == is_so


def test_a_build_from_source_has_no_age():
    assert not holds(Variant(text="", when={"version": "<0.30"}), {"version": "0.0.0"})


def test_a_hint_is_filled_with_the_logs_numbers_or_passed_over():
    known = captured({"free": "4.2", "total": "44.60", "url": "https://me:hunter2@hub/x", "absent": None})
    assert fill("{{ (total - free)|round(1) }} of {{ total }}", known) == "40.4 of 44.60"
    assert "hunter2" not in fill("see {{ url }}", known)
    assert [fill(text, known) for text in ("{{ absent }}", "{{ url.__class__ }}", "{{ free / 0 }}")] == [None] * 3
    assert fill("docker inspect -f '{{.State}}'", known) == "docker inspect -f '{{.State}}'"


def test_the_text_shows_the_place_and_with_v_the_lines_around_a_gap():
    log = LOADING + sg(11, "the last thing it said") + sg(200, "and the next") + traceback("TypeError: no") + SIGQUIT
    plain, verbose = cli(stdin=log).stdout, cli("-v", stdin=log).stdout
    assert "where     deepseek_v2.py:2010 in forward, on TP1" in plain
    assert "the last thing" not in plain
    assert all(line in verbose for line in ("3 │ the last thing it said", "4 │ and the next", "2 │ Load weight begin."))


def test_a_restart_loop_shows_the_error_that_repeats_and_start_shows_any():
    failed = LOADING + traceback("TypeError: again") + SIGQUIT
    log = start(-900) + failed + failed + arguments(60)
    assert "last time other, line 25: TypeError: again" in cli(stdin=log).stdout
    first, third = cli("--start", "1", stdin=log), cli("--start", "-2", "--format", "json", stdin=log)
    assert (first.returncode, "was ready in 50s" in first.stdout) == (0, True)
    assert (third.returncode, [run["failure"]["line"] for run in json.loads(third.stdout)["runs"]]) == (1, [25])
    beyond = cli("--start", "5", stdin=log)
    assert (beyond.returncode, "holds 4 starts" in beyond.stderr) == (2, True)


def test_a_threads_error_that_two_patterns_match_ends_no_start():
    error = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
    thread = (
        'Exception in thread Thread-1 (watch):\nTraceback (most recent call last):\n  File "/x.py", line 1, in watch\n'
    )
    run = only_run(f"{LOADING}{thread}{error}\n")
    assert (run.state, run.failure) == ("starting", None)


@pytest.mark.parametrize("text", ["{{ a }} " + "{" * 300, "{{ a" + "+a" * 300 + " }}"], ids=["braces", "a long sum"])
@pytest.mark.slow
def test_a_text_that_nests_too_deeply_for_a_template_is_plain_text(text):
    assert fill(text, {"a": 1}) == text


@pytest.mark.parametrize("text", ["{{ '%(x)s' % {} }}", "{{ a|dictsort }}", "{{ 'a'|truncate(1) }}"])
def test_a_hint_whose_template_fails_is_passed_over(text):
    assert fill(text, {"a": 1}) is None


UNCAUGHT = ["Traceback (most recent call last):", *FRAMES, "OSError: [Errno 28] No space left on device"]
ANSWERED = 'INFO:     10.0.0.2:40000 - "POST /v1/chat/completions HTTP/1.1" 200 OK'
EXIT = "llm.service: Main process exited, code=exited, status=1/FAILURE"


def served_then(lines, death, seconds_later=1):
    served = [*start().splitlines(), *[ANSWERED] * 3000, *lines]
    program = "systemd" if death.startswith("llm.service") else "python3"
    log = unit(0, "systemd", "Started llm.service - LLM.") + "".join(unit(50, "python3", line) for line in served)
    return only_run(log + unit(50 + seconds_later, program, death)).failure


@pytest.mark.parametrize("before", [[], ["filler"] * 300, [ANSWERED]])
def test_an_uncaught_exception_explains_the_exit_of_a_server_that_was_serving(before):
    failure = served_then([*before, *UNCAUGHT, "a warning on the way out"], EXIT)
    assert (failure.kind, failure.where) == ("disk_full", "deepseek_v2.py:2010 in forward")
    assert failure.line == 1 + len(start().splitlines()) + 3000 + len(before) + len(UNCAUGHT)


@pytest.mark.parametrize(
    ("lines", "death", "seconds_later"),
    [
        pytest.param([*UNCAUGHT, ANSWERED], EXIT, 1, id="work followed it"),
        pytest.param(UNCAUGHT, EXIT, 600, id="it was long before"),
        pytest.param(["Exception ignored in: <function f>", *UNCAUGHT], EXIT, 1, id="it was ignored"),
        pytest.param(UNCAUGHT[-1:], EXIT, 1, id="it was only logged"),
        pytest.param(UNCAUGHT, "llm.service: Main process exited, code=killed, status=9/KILL", 1, id="a kill"),
        pytest.param(UNCAUGHT, "llm.service: Main process exited, code=dumped, status=11/SEGV", 1, id="a crash"),
        pytest.param(UNCAUGHT, "Killed", 1, id="a shell's word of a kill"),
    ],
)
def test_an_exception_is_not_blamed_for_a_death_that_it_did_not_bring(lines, death, seconds_later):
    assert served_then(lines, death, seconds_later).message == death


@pytest.mark.parametrize(("recovers", "kind"), [(False, "disk_full"), (True, "other")])
def test_an_error_in_a_spell_of_trouble_counts_only_while_that_lasts(recovers, kind):
    trouble = "Health check failed. Server couldn't get a response from detokenizer for last 20 seconds."
    recovery = ['INFO:     10.0.0.1:40000 - "GET /health HTTP/1.1" 200 OK'] * recovers
    assert served_then([trouble, UNCAUGHT[-1], *recovery], EXIT).kind == kind
