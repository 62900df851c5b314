"""The three services as real processes, forked from one that has done their imports.

A restart then costs a fraction of a second, where importing torch costs several.
"""

import json
import multiprocessing
import os
import socket
import sys
import tempfile
from contextlib import ExitStack

from tests.developer.deep import DEEP
from tests.developer.tiny import TINY
from tests.servers import Server
from wvprompt.client.developer import DeveloperClient
from wvprompt.client.provider import ProviderClient
from wvprompt.client.verifier import VerifierClient
from wvprompt_cli import services

TINY_JOB = TINY | {"licence_cap": 100_000}
DEEP_JOB = DEEP | {"licence_cap": 100_000}

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    [__name__, "wvprompt.pipeline.stages", *(f"wvprompt_{name}.app" for name in services.Service)]
)


class _Process(_forks.Process):
    """As much of `Popen` as `Server` uses."""

    def poll(self):
        return self.exitcode

    def wait(self):
        self.join()
        return self.exitcode


def _become(verb, service, settings, log, temporary, ports):
    with log.open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    tempfile.tempdir = str(temporary)
    if ports:
        _fence(ports)
    {"serve": services.serve, "worker": services.work}[verb](service, **settings)


def _fence(ports):
    """Whatever URL a request holds, no name is looked up and only these ports are called."""

    def refuse(event, arguments):
        if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
            raise socket.gaierror(socket.EAI_NONAME, "This run resolves no names.")
        if event == "socket.connect" and arguments[1][:2] not in [("127.0.0.1", p) for p in ports]:
            raise ConnectionRefusedError("This run calls only its own servers.")

    sys.addaudithook(refuse)


class Forked(Server):
    def __init__(self, service, home, logs=None, **settings):
        super().__init__(service, home, **settings)
        self.log = (logs or home) / self.log.name
        self.only_ports = []
        self.temporary = home / "tmp"
        self.temporary.mkdir(exist_ok=True)

    def _spawn(self, verb, settings):
        settings = self.settings | settings
        where = (self.log, self.temporary, self.only_ports)
        # No daemon, which could not start the process that exports.
        process = _Process(target=_become, args=(verb, self.service, settings, *where))
        process.start()
        return process

    def logged_faults(self):
        lines = [json.loads(line) for line in self.log.read_text().splitlines() if line[:1] == "{"]
        return [line["error"] for line in lines if "met a fault" in line["message"]]


class Fleet(ExitStack):
    """The services, connected for the account "owner", with training left to one worker."""

    def __init__(self, home, logs, suspects, *, fenced=False):
        super().__init__()
        common = {"takeover_seconds": 5, "secret_key": os.urandom(16).hex()}
        self.provider = Forked("provider", home, logs, **common)
        common["allow_outgoing"] = f"127.0.0.1:{suspects.server_port}"
        self.verifier = Forked("verifier", home, logs, **common)
        peers = [server.settings["port"] for server in (self.provider, self.verifier)]
        common["allow_outgoing"] = ",".join(f"127.0.0.1:{port}" for port in peers)
        common["backbones"] = f"{TINY['backbone']},{DEEP['backbone']}"
        self.developer = Forked("developer", home, logs, job_slots=0, **common)
        self.servers = (self.provider, self.verifier, self.developer)
        for server in self.servers:
            server.only_ports = [*peers, suspects.server_port] if fenced else []
            self.enter_context(server)
        self.worker = self.developer.start_worker(job_slots=1)
        self.serving = ProviderClient(self.provider.url, self.provider.key)
        self.verifying = VerifierClient(self.verifier.url, self.verifier.key)
        self.developing = DeveloperClient(self.developer.url, self.developer.key)
        for peer in (self.provider, self.verifier):
            self.developing.connect(peer.service, peer.url, peer.key)
