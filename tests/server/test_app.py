"""The real command, on a free port of 127.0.0.1."""

import contextlib
import http.client
import json
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.browser import chromium_page
from tests.support.servers import PATIENCE, listens, wait_until

QUEUE = 6


@contextlib.contextmanager
def serve(model):
    command = [sys.executable, "-m", "scp_jax.main", "serve", f"--model={model}", "--port=0"]
    limits = [f"--queue={QUEUE}", "--max-megabytes=0.1"]
    with subprocess.Popen(command + limits, stderr=subprocess.PIPE, text=True) as server:
        try:
            ready = (re.match(r"Ready at http://127\.0\.0\.1:(\d+)", own) for own in server.stderr)
            yield server, int(next(filter(None, ready))[1])
        finally:
            server.kill()


@pytest.fixture(scope="module")
def port(finished_run):
    with serve(finished_run) as (_, port):
        yield port


@pytest.fixture(scope="module")
def image(finished_run):
    return finished_run / "scenes/images/scene-00009.png"


def connect(port):
    return http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)


def answer(connection):
    with contextlib.closing(connection):
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def ask(port, path, body=None, headers=()):
    (own := connect(port)).request("GET" if body is None else "POST", path, body, dict(headers))
    return answer(own)


def begin(port, size):
    """A request whose body the server has asked for, and waits for."""
    own = connect(port)
    own.request("POST", "/caption", headers={"Content-Length": size, "Expect": "100-continue"})
    assert own.sock.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL) == b"HTTP/1.1 100"
    return own


@pytest.mark.parametrize(
    ("query", "flags"),
    [
        ("", ""),
        (
            "with=red&without=blue&without=a&sentence=true&top=2",
            "--with=red --without=blue --without=a --sentence --top=2",
        ),
    ],
)
def test_it_gives_the_json_of_caption(cli, finished_run, port, image, query, flags):
    command = "caption", "--model", finished_run, image, "--json", *flags.split()
    (expected,) = cli.ok(*command).json_lines()
    assert ask(port, f"/caption?{query}", image.read_bytes()) == (
        200,
        expected | {"image": "image"},
    )


def test_each_of_many_clients_gets_its_own_answer(port, image):
    bodies = [file.read_bytes() for file in sorted(image.parent.iterdir())[:17]]
    bodies.insert(3, b"no image")

    def chance(body):
        return ask(port, "/caption", body)[1].get("log_probability")

    alone = [*map(chance, bodies)]
    assert len(set(alone)) == len(alone)
    assert alone[3] is None
    with ThreadPoolExecutor(QUEUE) as clients:
        assert [*clients.map(chance, bodies)] == pytest.approx(alone, abs=1e-4)


def test_a_wrong_request_is_told_what_to_do(port, image):
    good, form = image.read_bytes(), {"Content-Type": "multipart/form-data; boundary=x"}
    for request, status, message in [
        (("/caption", b""), 422, "--data-binary"),
        (("/caption", good, form), 415, "--data-binary"),
        (("/caption", bytes(image)), 422, "not in a known format"),  # A path is never opened.
        ((f"/caption?image={image}", good), 422, "The options are: with, without"),
        (("/caption?top=65", good), 422, "top: "),
        (("/caption?with=zebra", good), 422, "does not know 'zebra'"),
        (("/caption", b"", {"Content-Length": 10**12}), 413, "0.1 MB"),
        (("/caption", iter([bytes(40_000)] * 3)), 413, "0.1 MB"),
    ]:
        found, body = ask(port, *request)
        assert (found, message in body["error"]) == (status, True), body


def test_a_full_queue_refuses_and_health_still_answers(port, image):
    body = image.read_bytes()
    waiting = [begin(port, len(body)) for _ in range(QUEUE)]
    assert ask(port, "/caption", body)[0] == 503
    assert ask(port, "/health") == (200, {"status": "ready"})
    waiting.pop().close()
    wait_until(lambda: ask(port, "/caption", body)[0] == 200)
    for own in waiting:
        own.send(body)
    assert [answer(own)[0] for own in waiting] == [200] * (QUEUE - 1)


def test_it_describes_itself(port):
    paths = ask(port, "/openapi.json")[1]["paths"]
    assert [*paths] == ["/caption", "/health"]
    names = [own["name"] for own in paths["/caption"]["post"]["parameters"]]
    assert names == ["with", "without", "sentence", "top"]


def test_a_port_that_is_taken_is_named(cli, port):
    assert "Give another --port" in cli.error("serve", f"--port={port}")


def test_sigterm_finishes_what_has_begun(finished_run, image):
    with serve(finished_run) as (server, port):
        own = begin(port, len(body := image.read_bytes()))
        server.send_signal(signal.SIGTERM)
        wait_until(lambda: not listens(port))
        own.send(body)
        assert answer(own)[0] == 200
        assert (server.wait(PATIENCE), server.stderr.read()) == (0, "")


@pytest.mark.heavy
def test_the_front_page_captions_a_dropped_photo_and_steers(port, image):
    def words():
        page.wait_for_selector("main[aria-busy=false]", timeout=1000 * PATIENCE)
        return re.findall(r"\w+", page.inner_text(".caption").lower())

    with chromium_page() as (page, events):
        page.goto(home := f"http://127.0.0.1:{port}/")
        dropped = page.evaluate_handle(
            "bytes => { const data = new DataTransfer();"
            " data.items.add(new File([new Uint8Array(bytes)], 'a.png')); return data }",
            [*image.read_bytes()],
        )
        page.dispatch_event("h1", "drop", {"dataTransfer": dropped})
        plain, word = words(), page.locator(".node").first.get_attribute("data-word")
        page.locator(".node circle").first.click()
        assert (word in words()) != (word in plain)
        page.click("#steering button")
        assert words() == plain
        assert all(event.startswith(home) for event in events)

        page.set_input_files("input", {"name": "a.png", "mimeType": "image/png", "buffer": b"cut"})
        page.wait_for_selector("text=cannot be read as an image")
        assert page.locator("article").count() == 0
