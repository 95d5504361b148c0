"""`probe`, against stand-ins on loopback. tests/test_llama.py has a real server."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import append, cli, eventually, free_port, start

HANG = object()
TOKEN = (200, {"choices": [{"text": "x"}]})


def models(*names):
    return 200, {"data": [{"id": name} for name in names]}


class StandIn(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, routes):
        super().__init__(("127.0.0.1", 0), Handler)
        self.routes = {"/health": (200, ""), "/v1/models": models("big"), "/v1/completions": TOKEN} | routes
        self.asked, self.closing = [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def stop(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.asked.append((self.path, json.loads(body or "null"), self.headers.get("Authorization")))
        route = self.server.routes.get(self.path, (404, {"detail": "Not Found"}))
        with suppress(OSError):
            if route is HANG:
                self.server.closing.wait(30)
            elif callable(route):
                route(self)
            else:
                self.send_response(route[0])
                self.end_headers()
                self.wfile.write(json.dumps(route[1]).encode() if route[1] else b"")

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    servers = []
    yield lambda routes=None: servers.append(StandIn(routes or {})) or servers[-1]
    for server in servers:
        server.stop()


def probe(*servers, more=(), env=None):
    done = cli(
        "probe", *(getattr(each, "url", each) for each in servers), "--timeout", "1", "--format", "json", *more, env=env
    )
    return done.returncode, json.loads(done.stdout)


def test_it_finds_the_name_and_asks_for_one_token(serve):
    server = serve()
    assert probe(server.url + "/v1/")[0] == 0
    assert server.asked[-1] == ("/v1/completions", {"model": "big", "prompt": "Hello", "max_tokens": 1}, None)


def drips(handler):
    handler.send_response(200)
    handler.end_headers()
    while not handler.server.closing.wait(0.1):
        handler.wfile.write(b" ")


def floods(handler):
    handler.send_response(200)
    handler.end_headers()
    for _ in range(1000):
        handler.wfile.write(b" " * 1_000_000)


@pytest.mark.parametrize(
    ("routes", "state", "status"),
    [
        ({"/health": (503, {"error": {"message": "Loading model"}})}, "loading", 4),
        ({"/v1/completions": HANG}, "wedged", 3),
        ({"/v1/completions": drips}, "wedged", 3),
        ({"/v1/completions": floods}, "wedged", 3),
        ({"/v1/completions": (500, {"message": "EngineCore is dead"})}, "wedged", 3),
        ({"/v1/completions": (200, {})}, "wedged", 3),
        ({"/v1/completions": (500, {"error": {"message": "Failed to parse input at pos 0: ?"}})}, "serving", 0),
        ({"/v1/models": (401, "")}, "refused", 1),
        ({"/v1/completions": (404, {"message": "The model `big` does not exist."})}, "unknown_model", 1),
        (
            {
                "/v1/completions": (400, {"message": "The model does not support Completions API"}),
                "/v1/embeddings": (200, {"data": [1]}),
            },
            "serving",
            0,
        ),
        ({"/v1/models": (404, ""), "/v1/completions": (404, "")}, "unrecognised", 5),
    ],
)
def test_it_tells_the_states_apart(serve, routes, state, status):
    got, report = probe(serve(routes))
    assert (got, report["answers"][0]["state"]) == (status, state)


def test_a_closed_port_is_down_and_a_bad_url_is_bad_usage():
    assert probe(f"127.0.0.1:{free_port()}")[0] == 4
    assert [cli("probe", url).returncode for url in ("ftp://127.0.0.1", "http://127.0.0.1:x", "http://")] == [2, 2, 2]


def test_an_unknown_name_is_told_with_those_on_offer(serve):
    done = cli("probe", serve({"/v1/models": models("a", "b")}).url, "--model", "c")
    assert (done.returncode, "it offers a, b" in done.stdout) == (1, True)


def test_the_key_is_sent_and_never_printed(serve):
    server = serve({"/v1/completions": (500, {"message": "no quota for s3cr3t-value"})})
    done = cli("probe", server.url, env={"PHASELOG_API_KEY": "s3cr3t-value"})
    assert server.asked[-1][2] == "Bearer s3cr3t-value"
    assert "no quota" in done.stdout and "s3cr3t" not in done.stdout + done.stderr


def test_only_the_url_given_is_contacted(serve):
    other = serve()

    def redirects(handler):
        handler.send_response(307)
        handler.send_header("Location", other.url + handler.path)
        handler.end_headers()

    server = serve(dict.fromkeys(("/health", "/v1/models", "/v1/completions"), redirects))
    assert probe(server, env={"http_proxy": other.url, "HTTP_PROXY": other.url, "no_proxy": "", "NO_PROXY": ""})[0] == 5
    assert other.asked == []


def worker(serve, mode, healthy=True, name="big"):
    info = (200, {"disaggregation_mode": mode})
    return serve(
        {
            "/server_info": info,
            "/v1/models": models(name),
            "/health_generate": (200, "") if healthy else HANG,
            "/v1/completions": HANG,
        }
    )


def router(serve, completion, name="big"):
    """Like SGLang's, it passes on a worker's description as its own."""
    info = (200, {"disaggregation_mode": "prefill"})
    return serve(
        {
            "/server_info": info,
            "/workers": (200, {"workers": []}),
            "/v1/models": models(name),
            "/v1/completions": completion,
        }
    )


def test_incident_2_a_wedged_decode_worker_is_at_fault_and_not_the_router(serve):
    parts = router(serve, HANG), worker(serve, "prefill"), worker(serve, "decode", healthy=False)
    status, report = probe(*parts)
    assert (status, report["at_fault"]) == (3, [parts[2].url])
    assert [answer["role"] for answer in report["answers"]] == ["router", "prefill", "decode"]
    assert not any(path == "/v1/completions" for part in parts[1:] for path, _, _ in part.asked)


def test_incident_2_a_broken_transfer_is_not_hidden_by_healthy_workers(serve):
    status, report = probe(router(serve, HANG), worker(serve, "prefill"), worker(serve, "decode"))
    assert (status, "KV transfer between them" in report["summary"]) == (3, True)


def test_incident_2_a_name_mismatch_is_not_a_hang(serve):
    front = router(serve, (503, {"error": {"message": "No available workers for model big"}}))
    status, report = probe(front, worker(serve, "prefill", name="org/big"), worker(serve, "decode", name="org/big"))
    assert (status, report["at_fault"], "offers org/big" in report["summary"]) == (1, [front.url], True)


def test_wait_probes_once_the_log_is_ready(serve, tmp_path, background):
    append(tmp_path / "x.log", start())
    assert (
        cli("wait", tmp_path / "x.log", "--probe", serve({"/v1/completions": HANG}).url, "--timeout", "2").returncode
        == 3
    )
    server = serve({"/health": (503, "")})
    waiting = background("wait", tmp_path / "x.log", "--probe", server.url)
    eventually(lambda: "loading" in waiting.err)
    time.sleep(0.1)
    server.routes["/health"] = 200, ""
    assert waiting.status() == 0
