import itertools
import math
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from tests.claiming import NAMES, Model, make_claim
from tests.servers import Server
from tests.suspects import Suspects
from wvprompt.claims.claim import Claim
from wvprompt.client.verifier import VerifierClient

_seeds, _accounts = itertools.count(1), itertools.count()


@dataclass
class Leak:
    """A registered claim with two licences, of which the second has leaked."""

    id: str
    claim: Claim
    copy: Model
    per_view: int = 56 + 24 + 16


def lifetime_of(audit):
    counts = audit.tests[0].counts
    return math.prod(k * (k + 1) for k in (counts["ordinal"], counts["audit_ordinal"]))


def make_leak(client, **fields):
    claim = make_claim(NAMES[:3], bits=56, seed=next(_seeds), **fields)
    claim_id = client.register(claim).id
    client.license(claim_id, "Honest Ltd")
    return Leak(claim_id, claim, Model(claim, client.license(claim_id, "Leaky <b>Inc</b>").signs))


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    """Most audits here are over in half a second, so the client's usual pause would show."""
    monkeypatch.setattr("wvprompt.client.verifier._POLL_SECONDS", 0.08)


@pytest.fixture(scope="package")
def verifier(tmp_path_factory):
    home = tmp_path_factory.mktemp("verifier")
    settings = {"allow_outgoing": "127.0.0.1/32", "max_reply_bytes": 50_000, "hold_seconds": 1}
    with Server("verifier", home, **settings) as server:
        yield server


@pytest.fixture(scope="package")
def owner(verifier):
    with VerifierClient(verifier.url, verifier.key) as client:
        yield client


@pytest.fixture
def new_account(verifier):
    """Takes roles, and gives the client of an account that has had no try."""
    with ExitStack() as clients:

        def new(*roles):
            key = verifier.new_key(f"new {next(_accounts)}", *roles)
            return clients.enter_context(VerifierClient(verifier.url, key))

        yield new


@pytest.fixture(scope="package")
def suspects():
    with Suspects() as server:
        yield server


@pytest.fixture(scope="package")
def leak(owner):
    return make_leak(owner)
