"""Writes the benchmark's logs from a seed."""

import random
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path

ZERO = datetime(2026, 2, 19, 20, 40)
READY_SECONDS = 440
READY = "The server is fired up and ready to roll!"
CAUSE = "torch.AcceleratorError: CUDA error: an illegal memory access was encountered"
WRAPPERS = {
    "plain": "",
    "journalctl": "{:%b %d %H:%M:%S} gpu1 python3[4242]: ",
    "kubectl": "{:%Y-%m-%dT%H:%M:%S}.123456789Z ",
}
# What journald adds to each line of a service's output
JOURNALD_FIELDS = f"""\
PRIORITY=6
SYSLOG_FACILITY=3
SYSLOG_IDENTIFIER=python3
_TRANSPORT=stdout
_PID=4242
_UID=999
_GID=999
_COMM=python3
_EXE=/usr/bin/python3.11
_CMDLINE=python3 -m sglang.launch_server --model-path /m/big --tp-size 8
_CAP_EFFECTIVE=0
_SYSTEMD_CGROUP=/system.slice/llm.service
_SYSTEMD_UNIT=llm.service
_SYSTEMD_SLICE=system.slice
_MACHINE_ID={"a" * 32}
_HOSTNAME=gpu1
_RUNTIME_SCOPE=system
"""

Entry = tuple[int, str]  # seconds after ZERO, and the line with {stamp} where the engine puts one


def start(ranks: int = 8, shards: int = 83) -> Iterator[Entry]:
    """An SGLang start of 440 s."""

    def each(second: int, message: str) -> Iterator[Entry]:
        return ((second, f"[{{stamp}} TP{rank}] {message}") for rank in range(ranks))

    unused = ", ".join(f"option_{number}=None" for number in range(300))
    yield (
        0,
        f"[{{stamp}}] server_args=ServerArgs(model_path='/m/big', kv_cache_dtype='auto', tp_size={ranks}, {unused})",
    )
    yield from each(9, "Init torch distributed begin.")
    yield from each(13, "Init torch distributed ends. mem usage=1.05 GB")
    yield from each(14, "Load weight begin. avail mem=93.10 GB")
    yield from each(15, "Using CompressedTensorsWNA16MarlinMoEMethod")
    for done in range(shards + 1):
        took = 72 * done // shards
        bar = f"{100 * done // shards:3}% Completed | {done}/{shards} [{took // 60:02}:{took % 60:02}<00:00,  1.14it/s]"
        yield 15 + took, f"\rLoading safetensors checkpoint shards: {bar}"
    yield from each(410, "Load weight end. type=BigForCausalLM, dtype=torch.bfloat16, avail mem=30.1 GB")
    yield from each(411, "KV Cache is allocated. #tokens: 780820, K size: 9.1 GB, V size: 9.1 GB")
    yield from each(411, "Memory pool end. avail mem=9.95 GB")
    yield from each(412, "Capture cuda graph begin. This can take up to several minutes.")
    yield from each(434, "Capture cuda graph end. Time elapsed: 22.10 s.")
    yield 435, "[{stamp} TP0] max_total_num_tokens=780820, chunked_prefill_size=8192, context_len=40960, x=1"
    yield 436, "[{stamp}] INFO:     Uvicorn running on http://0.0.0.0:30000 (Press CTRL+C to quit)"
    yield READY_SECONDS, f"[{{stamp}}] {READY}"


def crash(second: int) -> Iterator[Entry]:
    yield second, "[{stamp} TP3] Scheduler hit an exception: Traceback (most recent call last):"
    yield second, '  File "/opt/sglang/srt/managers/scheduler.py", line 2700, in run_scheduler_process'
    yield second, CAUSE
    yield second, "[{stamp}] SIGQUIT received. signum=None, frame=None. It usually means one child failed."


def traffic(rng: random.Random) -> str:
    roll, number = rng.random(), rng.randrange
    if roll < 0.35:
        return f"[{{stamp}} TP0] Decode batch, #running-req: {number(1, 64)}, #token: {number(10**6)}, token usage: 0.{number(99):02}, cuda graph: True, gen throughput (token/s): {number(20, 4000)}.{number(99):02}, #queue-req: 0,"
    if roll < 0.65:
        return f"[{{stamp}} TP0] Prefill batch, #new-seq: {number(1, 8)}, #new-token: {number(65, 8192)}, #cached-token: {number(4096)}, token usage: 0.{number(99):02}, #running-req: {number(64)}, #queue-req: 0,"
    if roll < 0.95:
        return f'[{{stamp}}] INFO:     10.0.{number(9)}.{number(255)}:{number(30000, 60000)} - "POST /v1/chat/completions HTTP/1.1" 200 OK'
    if roll < 0.99:
        return f'[{{stamp}}] INFO:     10.0.0.1:{number(30000, 60000)} - "GET /health HTTP/1.1" 200 OK'
    return rng.choice(
        [
            "[{stamp}] WARNING:  Invalid HTTP request received.",
            "[{stamp} TP0] KV cache pool is full. Retract requests. #retracted_reqs: 1, #new_token_ratio: 0.09 -> 0.51",
            "[{stamp}] Error in request: The input is longer than the context length of the model.",
        ]
    )


def nccl(rng: random.Random) -> str:
    rank, pid = rng.randrange(8), rng.randrange(4000, 4100)
    return f"gpu1:{pid}:{pid + 200} [{rank}] NCCL INFO Channel {rng.randrange(32):02}/0 : {rank}[{rank}] -> {(rank + 1) % 8}[{(rank + 1) % 8}] via P2P/CUMEM"


def something_else(rng: random.Random) -> str:
    if rng.random() < 0.5:
        return f"{{stamp}},{rng.randrange(999):03} INFO [train.loop] step {rng.randrange(10**6)} loss {rng.random():.4f} lr 3e-05 grad_norm {rng.random():.3f}"
    return f'10.0.{rng.randrange(9)}.{rng.randrange(255)} - - [{{stamp}}] "GET /static/{rng.getrandbits(48):x}.js HTTP/1.1" 200 {rng.randrange(99999)} "-" "Mozilla/5.0"'


def render(entries: Iterator[Entry], wrapper: str = "plain", offset: int = 0) -> str:
    lines = []
    for second, line in entries:
        moment = ZERO + timedelta(seconds=second + offset)
        lines.append(WRAPPERS[wrapper].format(moment) + line.replace("{stamp}", f"{moment:%F %T}") + "\n")
    return "".join(lines)


def flood(kind: object, size: int, wrapper: str, second: int, seed: int) -> Iterator[tuple[int, bytes]]:
    """About `size` bytes of one kind of line, a second's worth at a time."""
    rng = random.Random(seed)
    pool = ["".join(f"{{prefix}}{kind(rng)}\n" for _ in range(200)) for _ in range(256)]
    while size > 0:
        second += 1
        moment = ZERO + timedelta(seconds=second)
        text = rng.choice(pool).replace("{prefix}", WRAPPERS[wrapper].format(moment))
        data = text.replace("{stamp}", f"{moment:%F %T}").encode()
        size -= len(data)
        yield second, data


def serving(size: int, wrapper: str = "plain", seed: int = 1) -> Iterator[bytes]:
    """A start, mixed traffic and a late crash."""
    yield render(start(), wrapper).encode()
    second = READY_SECONDS
    for second, data in flood(traffic, size, wrapper, READY_SECONDS, seed):  # noqa: B007
        yield data
    yield render(crash(second), wrapper).encode()


def never_ready(size: int, wrapper: str = "plain") -> Iterator[bytes]:
    yield render((entry for entry in start() if entry[0] <= 9), wrapper).encode()
    yield from (data for _, data in flood(nccl, size, wrapper, 9, 2))


def foreign(size: int) -> Iterator[bytes]:
    return (data for _, data in flood(something_else, size, "plain", 0, 3))


def restart_loop(starts: int) -> Iterator[bytes]:
    failing = [*(entry for entry in start(ranks=1) if entry[0] <= 14), *crash(15)]
    return (render(iter(failing), offset=30 * number).encode() for number in range(starts))


def uneven_restart_loop(starts: int) -> Iterator[bytes]:
    """As `journalctl -o short-iso-precise` shows it: no two starts take the same time, and systemd counts them."""
    rng, moment = random.Random(1), ZERO
    failing = [*(line for second, line in start(ranks=1) if second <= 14), *(line for _, line in crash(0))]
    for number in range(1, starts + 1):
        exit_lines = (
            "llm.service: Main process exited, code=exited, status=1/FAILURE",
            f"llm.service: Scheduled restart job, restart counter is at {number}.",
        )
        own = ((f"python3[{4000 + number}]", line) for line in failing)
        lines = [("systemd[1]", "Started llm.service - LLM."), *own, *(("systemd[1]", line) for line in exit_lines)]
        for writer, line in lines:
            moment += timedelta(seconds=rng.random())
            yield f"{moment:%FT%T.%f}+0000 gpu1 {writer}: {line}\n".replace("{stamp}", f"{moment:%F %T}").encode()


def many_sources(sources: int) -> Iterator[bytes]:
    lines = render(start(ranks=1, shards=4)).split("\n")[:-1]
    return ("".join(f"llm-{number}  | {line}\n" for number in range(sources)).encode() for line in lines)


def busy(count: int) -> list[str]:
    rng = random.Random(count)
    return rng.choices([traffic(rng) for _ in range(min(count, 5000))], k=count)


def crashing(count: int) -> list[str]:
    return [*busy(count - 4), *(line for _, line in crash(0))]


def only_health_checks(count: int) -> list[str]:
    return [
        f'[{{stamp}}] INFO:     10.0.0.1:{30000 + index % 30000} - "GET /health HTTP/1.1" 200 OK'
        for index in range(count)
    ]


def lately_idle(count: int) -> list[str]:
    return [*busy(count - count // 20), *only_health_checks(count // 20)]


def long_dead(count: int) -> list[str]:
    return [*crashing(count // 4), *only_health_checks(count - count // 4)]


def long_wedged(count: int) -> list[str]:
    failed = "[{stamp}] Health check failed. Server couldn't get a response from detokenizer for last 20 seconds."
    refused = '[{stamp}] INFO:     10.0.0.1:30000 - "GET /health HTTP/1.1" 503 Service Unavailable'
    return [*busy(count // 4), *(failed if index % 100 == 0 else refused for index in range(count - count // 4))]


def journal_export(starts: int, entries_each: int, after_ready: Callable[[int], list[str]]) -> Iterator[bytes]:
    """A unit's journal in the export format: `starts` starts, each followed by a hundred lines a second."""
    for number in range(starts):
        invocation, offset = f"{number + 1:032x}", number * (READY_SECONDS + entries_each // 100 + 60)
        manager = f"_PID=1\nUNIT=llm.service\nINVOCATION_ID={invocation}\nMESSAGE_ID=39f53479d3a045ac8e11786248231fbf\n"
        own = f"{JOURNALD_FIELDS}_STREAM_ID={invocation}\n_SYSTEMD_INVOCATION_ID={invocation}\n"
        begun = [(0, manager, "Started llm.service - LLM."), *((second, own, line) for second, line in start())]
        lines = after_ready(entries_each - len(begun))
        served = ((READY_SECONDS + index // 100, own, line) for index, line in enumerate(lines))
        for index, (second, fields, line) in enumerate([*begun, *served]):
            moment = ZERO + timedelta(seconds=second + offset)
            micros = int(moment.timestamp()) * 10**6 + index % 10**6
            message = line.replace("{stamp}", f"{moment:%F %T}").encode()
            head = f"__REALTIME_TIMESTAMP={micros}\n__MONOTONIC_TIMESTAMP={micros - 17 * 10**14}\n_BOOT_ID={'b' * 32}\n{fields}"
            yield head.encode() + b"MESSAGE\n" + len(message).to_bytes(8, "little") + message + b"\n\n"


def write(path: Path, pieces: Iterator[bytes]) -> Path:
    if not path.exists():
        with path.with_suffix(".part").open("wb") as file:
            file.writelines(pieces)
        path.with_suffix(".part").rename(path)
    return path
