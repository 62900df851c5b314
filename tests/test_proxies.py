"""Every proxy here is the test's own. The remote names are never looked up."""

import socketserver
import threading

import pytest

from tests.servers import free_port
from wvprompt.client.base import BaseClient
from wvprompt.errors import UnavailableError
from wvprompt.proxies import is_local

REMOTE = "http://verifier.example"


class Recorder(socketserver.StreamRequestHandler):
    """Answers HTTP, as a server, as a proxy, or after a SOCKS5 handshake."""

    def handle(self):
        if self.rfile.peek(1)[:1] == b"\x05":
            self.rfile.read(3)
            self.wfile.write(b"\x05\x00" if self.server.speaks_socks else b"HTTP/1.1 400 Bad\r\n")
            if not self.server.speaks_socks:
                return
            self.server.asked.append(self.rfile.read(self.rfile.read(5)[-1] + 2)[:-2].decode())
            self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        self.server.asked.append(self.rfile.readline().split()[1].decode())
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")


@pytest.fixture
def server(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with socketserver.TCPServer(("127.0.0.1", 0), Recorder) as server:
        server.asked, server.speaks_socks = [], True
        server.place = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def ask(url):
    with BaseClient(url, "key", retries=0) as client:
        client.send("GET", "/tasks")


def test_this_machine_is_known_by_any_spelling():
    local = ["localhost", "a.localhost.", "127.9.9.9", "127.1", "0.0.0.0", "::1", "::ffff:7f00:1"]
    remote = ["localhost.example", "notlocalhost", "127.0.0.1.example", "192.0.2.1", "2001:db8::1"]
    assert [host for host in local + remote if is_local(host)] == local


@pytest.mark.parametrize("name", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
@pytest.mark.parametrize("scheme", ["http://", "", "socks5://", "socks://"])
def test_a_request_to_loopback_meets_no_proxy(server, monkeypatch, name, scheme):
    monkeypatch.setenv(name, scheme + server.place)
    ask(f"http://{server.place}")
    assert server.asked == ["/tasks"]


@pytest.mark.parametrize(
    ("name", "scheme", "asked"),
    [
        ("HTTP_PROXY", "http://", [f"{REMOTE}/tasks"]),
        ("http_proxy", "", [f"{REMOTE}/tasks"]),
        ("ALL_PROXY", "socks5://", ["verifier.example", "/tasks"]),
    ],
)
def test_a_remote_service_is_reached_through_the_proxy(server, monkeypatch, name, scheme, asked):
    monkeypatch.setenv("ALL_PROXY", "socks4://unused.example")
    monkeypatch.setenv(name, scheme + server.place)
    ask(REMOTE)
    assert server.asked == asked


def test_no_proxy_is_obeyed(server, monkeypatch):
    monkeypatch.setattr("wvprompt.proxies.is_local", lambda _: False)
    monkeypatch.setenv("HTTP_PROXY", f"http://{server.place}")
    monkeypatch.setenv("NO_PROXY", "other.example, 127.0.0.1")
    ask(f"http://{server.place}")
    assert server.asked == ["/tasks"]


@pytest.mark.parametrize("proxy", ["socks4://{open}", "socks5://{open}", "http://me:hush@{closed}"])
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(server, monkeypatch, proxy):
    server.speaks_socks = False
    places = {"open": server.place, "closed": f"127.0.0.1:{free_port()}"}
    monkeypatch.setenv("ALL_PROXY", proxy.format(**places))
    with pytest.raises(UnavailableError, match="proxy in ALL_PROXY failed") as refusal:
        ask(REMOTE)
    assert "hush" not in str(refusal.value)
