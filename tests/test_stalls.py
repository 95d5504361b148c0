"""Silences, hangs, wedges and time left."""

import pytest
from support import READY, arguments, at, only_run, sg, shard_bar, start, track, vl

import phaselog
from phaselog.render import words

NCCL = arguments() + sg(10, "Init torch distributed begin.")
LOADED = arguments() + sg(10, "Load weight begin.") + shard_bar(0, 8, 0) + shard_bar(8, 8, 5)
HEALTH_FAILED = "Health check failed. Server couldn't get a response from detokenizer for last 20 seconds."
DECODE = "Decode batch, #running-req: 3, #token: 9, gen throughput (token/s): 99.00, #queue-req: 0,"
PROBE = 'INFO:     1.2.3.4:5 - "GET /health HTTP/1.1" {} x'


def levels(run):
    return [(stall.kind, stall.level, stall.resolved) for stall in run.stalls]


@pytest.mark.parametrize(
    ("log", "since", "limit"),
    [
        (NCCL, 10, 300),
        (arguments() + sg(10, "Load weight begin."), 10, 2700),
        (LOADED, 15, 1800),
        (arguments(), 0, 1200),
    ],
)
def test_a_gap_is_quiet_after_a_minute_and_stalled_past_its_phases_limit(log, since, limit):
    assert levels(only_run(log, at(since + 60))) == []
    assert (
        levels(only_run(log, at(since + 61)))
        == levels(only_run(log, at(since + limit)))
        == [("silence", "quiet", False)]
    )
    run = only_run(log, at(since + limit + 1))
    assert (run.state, levels(run), run.stalls[0].limit_seconds) == ("stalled", [("silence", "stalled", False)], limit)


def test_a_small_model_has_a_shorter_limit():
    assert only_run(LOADED.replace("/8 ", "/2 ").replace("8/2", "2/2"), at(1000)).state == "stalled"


def test_stall_after_replaces_the_limits():
    assert only_run(LOADED, at(21), stall_after=5).state == "stalled"
    assert only_run(NCCL, at(3000), stall_after="1h").state == "starting"


def test_a_stall_that_ended_is_resolved():
    run = only_run(NCCL + sg(400, "Init torch distributed ends.") + sg(401, READY))
    assert (run.state, levels(run), run.stalls[0].phase, run.stalls[0].hint) == (
        "serving",
        [("silence", "stalled", True)],
        "distributed_init",
        None,
    )


def test_a_gap_that_ends_in_death_is_not_resolved():
    assert levels(only_run(NCCL + sg(400, "SIGQUIT received."))) == [("silence", "stalled", False)]


def test_a_download_hidden_before_an_unstamped_bar_is_allowed_for():
    assert levels(only_run(LOADED + sg(2500, "Load weight end."))) == [("silence", "quiet", True)]


def test_heartbeats_are_not_progress():
    run = only_run(NCCL + "".join(sg(second, PROBE.format(503)) for second in range(20, 400, 10)))
    assert (run.state, levels(run), run.stalls[0].since_line) == ("stalled", [("no_progress", "stalled", False)], 2)


def test_a_bar_is_progress_only_while_its_count_moves():
    begun = arguments() + sg(10, "Load weight begin.") + shard_bar(0, 99, 0)
    assert only_run(begun + "".join(shard_bar(n, 99, 50 * n) for n in range(1, 60))).stalls == []
    assert levels(only_run(begun + "".join(shard_bar(1, 99, 50 * n) for n in range(1, 60)))) == [
        ("no_progress", "stalled", False)
    ]


def test_live_the_flag_comes_while_no_line_arrives_and_only_once():
    tracker = phaselog.Tracker()
    tracker.feed(NCCL, at(0))
    told = [
        [(event.event, getattr(event, "level", None)) for event in tracker.tick(at(second))]
        for second in (60, 61, 200, 301, 400)
    ]
    assert told == [[], [("stall", "quiet")], [], [("stall", "stalled"), ("state", None)], []]
    events = tracker.feed(sg(420, "Init torch distributed ends."), at(410))
    assert [event.state for event in events if event.event == "state"] == ["starting"]


def test_the_rank_that_never_finished_is_named_with_its_phase():
    ranks = [f"TP{rank}" for rank in range(8)]
    log = arguments(tp=8) + "".join(sg(5, "Load weight begin.", rank) for rank in ranks) + shard_bar(8, 8, 5)
    log += "".join(
        sg(20, "Load weight end.", rank) + sg(21, "Memory pool end.", rank) for rank in ranks if rank != "TP3"
    )
    run = only_run(log + sg(22, "Capture cuda graph begin.", "TP0"), at(4000))
    assert (run.phase, run.stalls[0].phase) == ("weight_processing", "weight_processing")
    assert words.ranks_behind(run.stalls[0], run) == "TP3 never finished weight_processing; the other 7 did"


def test_a_rank_whose_end_line_was_lost_is_not_behind():
    log = (
        arguments(tp=2)
        + sg(5, "Load weight begin.", "TP0")
        + sg(5, "Load weight begin.", "TP1")
        + sg(20, "Load weight end.", "TP0")
    )
    run = only_run(log + sg(21, "Memory pool end.", "TP1"), at(4000))
    assert (run.phase, run.stalls[0].ranks_behind) == ("kv_cache", [])


@pytest.mark.parametrize(("nodes", "behind"), [(1, ["TP1"]), (2, [])])
def test_a_rank_that_never_spoke_is_known_from_the_parallel_size(nodes, behind):
    log = arguments(tp=2, more=f", nnodes={nodes}") + sg(5, "Init torch distributed begin.", "TP0")
    assert only_run(log, at(999)).stalls[0].ranks_behind == behind


def test_an_idle_server_is_not_stalled():
    assert (only_run(start(), at(10**6)).state, only_run(start(), at(10**6)).stalls) == ("serving", [])


def test_failing_health_checks_are_a_wedge_after_two_minutes_and_it_can_recover():
    failing = start() + sg(100, HEALTH_FAILED) + sg(219, HEALTH_FAILED)
    assert only_run(failing, at(9999)).state == "serving"
    assert only_run(failing + sg(220, HEALTH_FAILED)).state == "wedged"
    for recovery in (DECODE, PROBE.format(200)):
        run = only_run(failing + sg(220, HEALTH_FAILED) + sg(300, recovery) + sg(400, HEALTH_FAILED))
        assert (run.state, levels(run), run.stalls[0].seconds) == ("serving", [("wedged", "stalled", True)], 200)


def test_aborted_requests_alone_are_no_wedge():
    aborts = (
        sg(second, "Decode transfer failed for request rank=0 with exception KVTransferError(1): Aborted by AbortReq.")
        for second in range(100, 900, 30)
    )
    assert only_run(start() + "".join(aborts)).state == "serving"


def test_requests_that_run_at_zero_throughput_are_a_wedge():
    def stats(second, running):
        return vl(
            second,
            f"Engine 000: Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 0.0 tokens/s, Running: {running} reqs",
        )

    def request(second):
        return vl(second, 'x - "POST /v1/completions HTTP/1.1" 200 OK')

    up = (
        vl(0, "vLLM API server version 0.11.0")
        + vl(9, "Available routes are:")
        + "INFO:     Application startup complete.\n"
    )
    assert only_run(up + stats(100, 0) + stats(300, 0)).state == "serving"
    assert only_run(up + stats(100, 5) + stats(300, 5)).state == "wedged"
    assert only_run(up + stats(100, 5) + stats(300, 5) + stats(310, 0)).state == "serving"
    assert only_run(up + stats(100, 1) + request(5000)).state == "serving"
    assert only_run(up + stats(100, 1) + request(5000) + request(5200)).state == "wedged"


def test_health_checks_are_told_from_traffic():
    run = only_run(
        start() + sg(60, 'INFO:     1.2.3.4:5 - "POST /v1/completions HTTP/1.1" 200 OK') + sg(900, PROBE.format(200))
    )
    assert (run.last_request_at, run.last_health_at) == (at(60), at(900))
    assert words.traffic(run) == "idle: health checks only since 12:01:00"


def loading(offset, model="/m/x"):
    return start(offset, model=model).partition("Load weight end")[0].rpartition("\n")[0] + "\n"


def test_time_left_is_judged_by_the_median_of_like_starts():
    history = start(0, 100) + start(1000, 373) + start(2000, 900) + start(3000, 5, model="/m/other")
    run = track(history + loading(4000), at(4325)).runs[-1]
    assert words.time_left(run) == "weight_processing 5m10s, usually 6m08s; about 1m08s left"
    assert (run.estimate.starts, run.estimate.seconds_left) == (3, 68)


def test_with_no_history_only_a_bar_gives_time_left():
    assert only_run(LOADED, at(100)).estimate is None
    estimate = only_run(arguments() + sg(10, "Load weight begin.") + shard_bar(0, 8, 0) + shard_bar(2, 8, 20)).estimate
    assert (estimate.seconds_left, estimate.phase_seconds_left, estimate.starts) == (None, 60, 0)


def test_earlier_starts_widen_a_limit_and_never_tighten_it():
    slow, quick = track(start(load=1505)), track(start(load=6))
    assert only_run(LOADED, at(2900), baseline=slow).state == "starting"
    assert only_run(LOADED, at(3100), baseline=slow).state == "stalled"
    assert only_run(LOADED, at(1700), baseline=quick).state == "starting"
    assert track(start(-9000, load=1505) + LOADED, at(2900)).runs[-1].state == "starting"
    assert track(start(-9000, load=1505, model="/m/other") + LOADED, at(2900)).runs[-1].state == "stalled"
