"""Against an authority made of `openssl ts`."""

import json
import subprocess
from datetime import timedelta

import pytest

from tests.claiming import make_claim
from tests.servers import Server
from tests.verifier.conftest import make_leak
from wvprompt.client.verifier import VerifierClient
from wvprompt.errors import InvalidInputError, UnavailableError
from wvprompt.evidence.certificate import certify, check
from wvprompt_verifier.context import signer

CONFIG = """
[tsa]
default_tsa = ours
[ours]
serial = serial
signer_cert = tsa.pem
signer_key = tsa.key
signer_digest = sha256
default_policy = 1.2.3.4
digests = sha256
ess_cert_id_alg = sha256
[req]
distinguished_name = name
[name]
"""


def test_a_claim_is_stamped_before_it_is_accepted(tmp_path, suspects):
    def openssl(arguments, given=b""):
        command = ["openssl", *arguments.split(), "-config", "config"]
        return subprocess.run(command, cwd=tmp_path, input=given, capture_output=True, check=True)

    (tmp_path / "config").write_text(CONFIG)
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    for name in ("root", "other"):
        constraints = "-addext basicConstraints=critical,CA:TRUE"
        openssl(f"{new} -subj /CN={name} -keyout {name}.key -out {name}.pem {constraints}")
    usage = "-addext extendedKeyUsage=critical,timeStamping"
    openssl(
        f"{new} -subj /CN=tsa -keyout tsa.key -out tsa.pem -CA root.pem -CAkey root.key {usage}"
    )

    def reply(seen):
        (tmp_path / "query").write_bytes(seen.body)
        return 200, openssl("ts -reply -queryfile query").stdout, {}

    authority = suspects.add(reply)
    settings = {"time_stamp_url": authority.url, "time_stamp_roots": tmp_path / "root.pem"}
    with Server("verifier", tmp_path, allow_outgoing="127.0.0.1/32", **settings) as server:
        client = VerifierClient(server.url, server.key, retries=0)
        leak = make_leak(client)
        audit = client.verify(leak.id, suspects.serving(leak.copy).url, rate=1000)
        files = client.certificate(audit.id), client.public_key()

        key = signer(server.context)
        replayed = reply(authority.seen[0])
        for answer in (replayed, (200, b"junk", {}), (500, {}, {})):
            authority.answer = lambda _, answer=answer: answer
            with pytest.raises(UnavailableError, match="time-stamping authority"):
                client.register(make_claim())
        assert [claim.time_stamped for claim in client.claims()] == [True]

    checked = check(*files, (tmp_path / "root.pem").read_bytes())
    claim = checked.findings.claim
    assert timedelta(0) <= claim.registered_at - checked.time_stamped_at < timedelta(minutes=10)
    assert check(*files).time_stamped_at is None
    with pytest.raises(InvalidInputError, match="time stamp does not hold"):
        check(*files, (tmp_path / "other.pem").read_bytes())
    (tmp_path / "token").write_bytes(claim.time_stamp)
    verified = openssl(f"ts -verify -in token -CAfile root.pem -digest {leak.claim.digest()}")
    assert b"Verification: OK" in verified.stdout

    # A verifier that dates the claim and the draw back cannot date the stamp back.
    claim.registered_at -= timedelta(days=1)
    checked.findings.licence_drawn_at -= timedelta(days=1)
    backdated = json.dumps(certify(checked.findings, key)).encode()
    with pytest.raises(InvalidInputError, match="too late"):
        check(backdated, key.public_key, (tmp_path / "root.pem").read_bytes())
