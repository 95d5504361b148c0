"""A real llama-server on loopback, under `run`, `wait` and `probe`."""

import signal
import socket
from pathlib import Path

import psutil
import pytest
from support import cli, eventually, free_port


@pytest.fixture
def launch(llama, background, tmp_path):
    """Starts the server under `run`, with `wait` already watching the log that is yet to be written."""

    def start(*more, port=None):
        port, log = port or free_port(), tmp_path / "server.log"
        waiting = background("wait", log, "--timeout", "25")
        running = background("run", "--log", log, "--", *llama, port, *more)
        return running, waiting, f"http://127.0.0.1:{port}", log

    return start


def test_a_good_start_a_freeze_and_a_kill(launch):
    running, waiting, url, log = launch()
    assert (waiting.status(), "llama.cpp" in waiting.out) == (0, True)
    eventually(lambda: "READY in" in running.err)
    assert cli("probe", url).returncode == cli("wait", log, "--probe", url).returncode == 0
    assert "it offers tiny.gguf" in cli("probe", url, "--model", "other").stdout

    (server,) = psutil.Process(running.process.pid).children()
    server.send_signal(signal.SIGSTOP)
    assert cli("probe", url, "--timeout", "1").returncode == 3
    server.send_signal(signal.SIGCONT)
    assert cli("probe", url).returncode == 0

    server.kill()
    assert (running.status(), "CRASHED" in running.err, "killed by SIGKILL" in running.err) == (137, True, True)
    assert (cli("wait", log).returncode, cli("probe", url).returncode) == (1, 4)


def test_a_key_and_a_clean_stop(launch):
    running, waiting, url, log = launch("--api-key", "right-key")
    assert waiting.status() == 0
    assert [cli("probe", url, env={"PHASELOG_API_KEY": key}).returncode for key in ("", "wrong-key", "right-key")] == [
        1,
        1,
        0,
    ]
    running.process.terminate()
    assert (running.status(), "STOPPED" in cli(log).stdout, cli(log).returncode) == (0, True, 0)


def test_a_port_in_use(launch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for _ in range(20):  # on a busy machine the server often exits before its logger has written why
            running, waiting, _, log = launch(port=taken.getsockname()[1])
            if running.status() and "couldn't bind" in running.err:
                break
            log.unlink()
        assert (running.status(), waiting.status()) == (1, 1)
    assert "port_in_use" in running.err and "port_in_use" in waiting.out


@pytest.mark.parametrize(
    ("length", "kind"), [(50_000, "bad_checkpoint"), (100, "bad_checkpoint"), (None, "model_not_found")]
)
def test_a_cut_off_or_missing_model(launch, llama, tmp_path, length, kind):
    if length:
        (tmp_path / "cut.gguf").write_bytes(Path(llama[2]).read_bytes()[:length])
    running, waiting, _, _ = launch("-m", tmp_path / "cut.gguf")
    assert (running.status(), waiting.status()) == (1, 1)
    assert kind in running.err and kind in waiting.out
