"""What a real S3 server cannot be made to do: be slow, stall or refuse."""

import threading
import time
from contextlib import suppress
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.servers import free_port
from wvprompt.errors import OutageError
from wvprompt.server.store import storage


class Bucket(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.rpartition("/")[2]
        self.send_response(int(name) if name.isdecimal() else 200)
        self.send_header("Content-Length", "10")
        self.end_headers()
        with suppress(OSError):
            for _ in range(10):
                self.wfile.write(b"x")
                time.sleep({"slow": 0.05, "stalled": 2}.get(name, 0))

    do_PUT = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    """Opens the storage, under the environment as it is by then."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        for name, value in {
            "ALLOW_HTTP": "true",
            "ACCESS_KEY_ID": "a",
            "SECRET_ACCESS_KEY": "b",
        }.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield lambda: storage.S3Storage("s3://bucket/toy", tmp_path)
        server.shutdown()


def test_a_download_may_outlast_the_default_limit_but_not_stall(bucket, monkeypatch):
    monkeypatch.setenv("AWS_TIMEOUT", "200ms")  # Stands in for obstore's default of 30 s.
    assert bucket().get("slow") == b"x" * 10
    monkeypatch.setattr(storage, "STALL", timedelta(seconds=0.2))
    with pytest.raises(OutageError):
        bucket().get("stalled")


def test_a_server_on_this_machine_is_not_reached_through_a_proxy(bucket, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    assert bucket().get("file") == b"x" * 10


@pytest.mark.parametrize(("status", "cause"), [("403", "credentials"), ("404", "bucket")])
def test_a_refusal_names_its_cause(bucket, status, cause):
    with pytest.raises(OutageError, match=cause):
        bucket().put(status, b"")
