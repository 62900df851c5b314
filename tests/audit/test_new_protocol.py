import os
import shutil
from pathlib import Path

import pytest

import wvprompt
from tests.claiming import NAMES, Model, make_claim
from tests.servers import Spawned
from tests.suspects import Suspects
from wvprompt.client.verifier import VerifierClient

pytestmark = pytest.mark.slow

NEW_FILE = """
from wvprompt.audit.protocols.base import Adapter
from wvprompt.audit.protocols.labels import as_label


class Guess(Adapter):
    name, title = "guess", "A guessing API"
    options = ("output",)

    def label(self, reply):
        return as_label(reply[self.suspect.output])


ADAPTER = Guess
"""


def test_a_new_protocol_takes_one_new_file(tmp_path, monkeypatch):
    library = shutil.copytree(Path(wvprompt.__file__).parent, tmp_path / "source" / "wvprompt")
    (library / "audit" / "protocols" / "guess.py").write_text(NEW_FILE)
    monkeypatch.setenv("PYTHONPATH", str(library.parent), prepend=os.pathsep)
    claim = make_claim(NAMES[:3], bits=40)
    with (
        Spawned("verifier", tmp_path, allow_outgoing="127.0.0.1/32") as server,
        VerifierClient(server.url, server.key) as owner,
        Suspects() as suspects,
    ):
        claim_id = owner.register(claim).id
        copy = Model(claim, owner.license(claim_id, "Northwind").signs)
        api = suspects.add(lambda seen: {"best": copy.label(seen.image)})
        suspect = {"url": api.url, "protocol": "guess", "output": "best"}
        reply = server.http.post("/verify", json={"claim": claim_id, "suspect": suspect})
        audit = owner.wait(reply.raise_for_status().json()["id"])
    assert (audit.suspect.protocol, audit.licensee) == ("guess", "Northwind")
