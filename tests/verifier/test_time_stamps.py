"""Against an authority made of `openssl ts`."""

import json
import subprocess
from contextlib import suppress
from datetime import timedelta

import pytest
from asn1crypto import tsp
from rfc3161_client import decode_timestamp_response

from tests.claiming import make_claim
from tests.servers import Server
from tests.verifier.conftest import make_leak
from wvprompt.client.verifier import VerifierClient
from wvprompt.errors import InvalidInputError, UnavailableError
from wvprompt.evidence.certificate import certify, check
from wvprompt.evidence.timestamps import stamped_at
from wvprompt_verifier.context import signer

CONFIG = """
[tsa]
default_tsa = ours
[ours]
serial = serial
signer_cert = tsa.pem
certs = middle.pem
signer_key = tsa.key
signer_digest = sha256
default_policy = 1.2.3.4
digests = sha256
ess_cert_id_alg = sha256
[req]
distinguished_name = name
[name]
"""


@pytest.fixture
def openssl(tmp_path):
    """Runs beside an authority's keys. Its chain is `tsa`, `middle` and `root`."""

    def run(arguments):
        command = ["openssl", *arguments.split(), "-config", "config"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout

    def issue(name, extension, issuer=None):
        run(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
            f"-subj /CN={name} -keyout {name}.key -out {name}.pem -addext {extension} "
            + (f"-CA {issuer}.pem -CAkey {issuer}.key" if issuer else "")
        )

    (tmp_path / "config").write_text(CONFIG)
    for name, issuer in (("root", None), ("other", None), ("middle", "root")):
        issue(name, "basicConstraints=critical,CA:TRUE", issuer)
    issue("tsa", "extendedKeyUsage=critical,timeStamping", "middle")
    return run


def unsorted(reply):
    """As DigiCert's and Sectigo's are: the set of certificates is out of DER's order."""
    signed = tsp.TimeStampResp.load(reply)["time_stamp_token"]["content"]
    chain = [certificate.dump() for certificate in signed["certificates"]]
    return reply.replace(b"".join(chain), b"".join(sorted(chain, reverse=True)))


def test_an_unsorted_chain_is_read_and_nothing_signed_can_change(tmp_path, openssl):
    digest, roots = bytes(range(32)), (tmp_path / "root.pem").read_bytes()
    openssl(f"ts -query -sha256 -cert -digest {digest.hex()} -out query")
    token = unsorted(openssl("ts -reply -queryfile query"))
    with pytest.raises(ValueError, match="InvalidSetOrdering"):
        decode_timestamp_response(token)
    when = stamped_at(token, digest, roots)

    time = f"{when:%Y%m%d%H%M%SZ}".encode()
    later = f"{when + timedelta(hours=1):%Y%m%d%H%M%SZ}".encode()
    for forged, of in [
        (token, bytes(32)),
        (token.replace(digest, bytes(32)), bytes(32)),
        (token.replace(time, later), digest),
        (token[:-1] + bytes([token[-1] ^ 1]), digest),
        (b"\x30\x05\x30\x03\x02\x01\x02", digest),  # A refusal, which holds no token.
    ]:
        with pytest.raises(InvalidInputError, match="does not hold"):
            stamped_at(forged, of, roots)
    for place in range(len(token)):
        with suppress(InvalidInputError):
            damaged = token[:place] + bytes([token[place] ^ 1 << place % 8]) + token[place + 1 :]
            assert stamped_at(damaged, digest, roots) == when


def test_a_claim_is_stamped_before_it_is_accepted(tmp_path, openssl, suspects):
    def reply(seen):
        (tmp_path / "query").write_bytes(seen.body)
        return 200, unsorted(openssl("ts -reply -queryfile query")), {}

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
    assert b"Verification: OK" in verified

    # A verifier that dates the claim and the draw back cannot date the stamp back.
    claim.registered_at -= timedelta(days=1)
    checked.findings.licence_drawn_at -= timedelta(days=1)
    backdated = json.dumps(certify(checked.findings, key)).encode()
    with pytest.raises(InvalidInputError, match="too late"):
        check(backdated, key.public_key, (tmp_path / "root.pem").read_bytes())
