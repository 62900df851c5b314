"""The three services as real processes, connected to one another."""

import json
import os
import socket
import sys
import tempfile
from contextlib import ExitStack
from functools import partial

from tests.developer.deep import DEEP
from tests.developer.tiny import TINY
from tests.servers import Server
from wvprompt.client.developer import DeveloperClient
from wvprompt.client.provider import ProviderClient
from wvprompt.client.verifier import VerifierClient

TINY_JOB = TINY | {"licence_cap": 100_000}
DEEP_JOB = DEEP | {"licence_cap": 100_000}


def _prepare(temporary, ports):
    tempfile.tempdir = str(temporary)
    if ports:
        _fence(ports)


def _fence(ports):
    """Whatever URL a request holds, no name is looked up and only these ports are called."""

    def refuse(event, arguments):
        if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
            raise socket.gaierror(socket.EAI_NONAME, "This run resolves no names.")
        if event == "socket.connect" and arguments[1][:2] not in [("127.0.0.1", p) for p in ports]:
            raise ConnectionRefusedError("This run calls only its own servers.")

    sys.addaudithook(refuse)


class Watched(Server):
    """A service whose log and temporary files a run can search for faults afterwards."""

    def __init__(self, service, home, logs=None, **settings):
        super().__init__(service, home, **settings)
        self.log = (logs or home) / self.log.name
        self.only_ports = []
        self.temporary = home / "tmp"
        self.temporary.mkdir(exist_ok=True)

    @property
    def prepare(self):
        return partial(_prepare, self.temporary, self.only_ports)

    def logged_faults(self):
        lines = [json.loads(line) for line in self.log.read_text().splitlines() if line[:1] == "{"]
        return [line["error"] for line in lines if "met a fault" in line["message"]]


class Fleet(ExitStack):
    """The services, connected for the account "owner", with training left to one worker."""

    def __init__(self, home, logs, suspects, *, fenced=False):
        super().__init__()
        common = {"takeover_seconds": 5, "secret_key": os.urandom(16).hex()}
        # A service answers 503 for an allowed backbone that it cannot download, and a fenced one
        # can download nothing. So only the backbones that the runs use are allowed.
        backbones = f"{TINY['backbone']},{DEEP['backbone']}"
        self.provider = Watched("provider", home, logs, backbones=backbones, **common)
        common["allow_outgoing"] = f"127.0.0.1:{suspects.server_port}"
        self.verifier = Watched("verifier", home, logs, **common)
        peers = [server.settings["port"] for server in (self.provider, self.verifier)]
        common["allow_outgoing"] = ",".join(f"127.0.0.1:{port}" for port in peers)
        common |= {"backbones": backbones, "job_slots": 0}
        self.developer = Watched("developer", home, logs, **common)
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
