"""A bucket in fake-gcs-server, and a gateway to it that fails on demand.

As a program, this is scp-jax with shorter waits.
"""

import asyncio
import contextlib
import http.client
import http.server
import json
import sys
import threading
import types
import uuid
from unittest import mock
from urllib.parse import quote, unquote

from scp_jax.main import main
from tests.support import servers

# As Cloud Storage words them. An expired token gets the first.
MESSAGES = {
    401: "Invalid Credentials",
    403: "The caller does not have storage.objects.get access to the object.",
    400: "The request has an invalid argument.",
    429: "The object exceeded the rate limit for object mutation operations.",
    503: "We encountered an internal error. Please try again.",
}


@contextlib.contextmanager
def emulator(folder):
    program, port = servers.installed("fake-gcs-server"), servers.free_port()
    options = ["-scheme=http", "-host=127.0.0.1", f"-port={port}", "-backend=memory"]
    options += [f"-public-host=127.0.0.1:{port}", "-log-level=error"]
    with servers.serving([program, *options], folder / "log", lambda: servers.listens(port)):
        yield port


def _ask(port, method, path, body=None, headers=()):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path, body, dict(headers))
        answer = connection.getresponse()
        return answer.status, dict(answer.getheaders()), answer.read()


class Bucket:
    """A new bucket. The tests see it through the JSON API, and so without gcsfs."""

    def __init__(self, port):
        self.port, self.name = port, f"b{uuid.uuid4().hex}"
        self.address = f"gs://{self.name}"
        self._ask("POST", "/storage/v1/b", json.dumps({"name": self.name}))

    def _ask(self, *request):
        status, _, body = _ask(self.port, *request)
        assert status < 300, body
        return body

    def _object(self, name):
        return f"/storage/v1/b/{self.name}/o/{quote(name, safe='')}"

    def names(self):
        listing = json.loads(self._ask("GET", f"/storage/v1/b/{self.name}/o"))
        return [item["name"] for item in listing.get("items", [])]

    def __getitem__(self, name):
        return self._ask("GET", f"{self._object(name)}?alt=media")

    def __setitem__(self, name, data):
        place = f"/upload/storage/v1/b/{self.name}/o?uploadType=media&name={quote(name, safe='')}"
        self._ask("POST", place, data)

    def copy(self, prefix, folder):
        for name in self.names():
            if name.startswith(f"{prefix}/"):
                (file := folder / name.removeprefix(f"{prefix}/")).parent.mkdir(0o777, True, True)
                file.write_bytes(self[name])
        return folder


class Gateway(http.server.ThreadingHTTPServer):
    """Passes requests on, unless `fault(request)` gives a status to answer with.

    A request reads "METHOD PATH", and for an upload "PUT NAME". A 503 comes after the work is done.
    """

    request_queue_size = 256

    def __init__(self, bucket):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.bucket, self.fault = bucket, lambda request: None
        self.address = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *arguments):
        if not isinstance(sys.exception(), ConnectionError):  # The client may have been killed.
            super().handle_error(*arguments)


class _Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = f"{self.command} {unquote(self.path)}"
        if "uploadType=multipart" in self.path:
            request = f"PUT {json.loads(body.splitlines()[3])['name']}"
        if (fault := self.server.fault(request)) in (None, 503):
            passed = self.command, self.path, body, self.headers
            status, headers, body = _ask(self.server.bucket.port, *passed)
        if fault:
            error = {"error": {"code": fault, "message": MESSAGES[fault]}}
            status, headers, body = fault, {}, json.dumps(error).encode()
        self.send_response_only(status)
        headers.pop("Transfer-Encoding", None)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = answer


def without_pauses():
    """gcsfs tries six times as ever, but does not spend half a minute on that."""
    hurried = types.SimpleNamespace(sleep=lambda _: asyncio.sleep(0))
    return mock.patch("gcsfs.retry.asyncio", hurried)


if __name__ == "__main__":
    with without_pauses(), mock.patch("scp_jax.runtime.locks.EXPIRY_SECONDS", 2.0):
        sys.exit(main())
