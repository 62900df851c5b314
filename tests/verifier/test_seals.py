"""Seals, spreads and the lifetime bound, at a real verifier."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.claiming import make_claim
from tests.marking import CLASSES, Simulated, copy_margins, make_marked, make_seal, make_spread
from tests.servers import Server, wait_until
from tests.trained import make_trained
from tests.witnessing import earlier_draw
from wvprompt.claims.seal import SealDraw
from wvprompt.client.verifier import VerifierClient
from wvprompt.evidence.certificate import check

SEAL = make_seal(CLASSES[:4], triggers=56, carriers=1, per_class=3)


@pytest.fixture
def account(new_account):
    return new_account("developer")


def checked(client, audit):
    return check(client.certificate(audit.id), client.public_key())


def test_a_seal_is_witnessed_only_with_the_nonce_drawn_for_that_digest_and_account(
    verifier, account, owner
):
    draw, other = (
        earlier_draw(verifier, account, SEAL),
        SEAL.model_copy(update={"among": [3, 2, 1, 0]}),
    )
    assert account.register(make_marked(SEAL, draw=draw)).witnessed
    for client, seal, given in [
        (owner, SEAL, draw),
        (account, other, draw),
        (account, SEAL, SealDraw(nonce="00" * 32, receipt=draw.receipt)),
        (account, SEAL, SealDraw(nonce="00", receipt={"payload": 1})),
        (account, SEAL, SealDraw()),
    ]:
        info = client.register(make_marked(seal, draw=given))
        assert (info.has_seal, info.witnessed) == (True, False)


def test_no_two_tries_share_an_ordinal(account, suspects):
    def register(seed):
        return account.register(make_trained(code_bits=8, seal_bits=8, seed=seed))

    url = suspects.add(lambda _: {}).url
    with ThreadPoolExecutor(6) as pool:
        infos = list(pool.map(register, range(6)))
        account.license(infos[0].id, "north")
        audits = list(
            pool.map(lambda _: account.verify(infos[0].id, url, budget=1, partial=True), range(4))
        )
    assert len({info.ordinal for info in infos}) == 6
    assert account.register(make_claim(bits=1)).ordinal == 13
    counts = [audit.tests[1].counts for audit in audits]
    assert sorted(each["audit_ordinal"] for each in counts) == [1, 2, 3, 4]


def test_a_seal_alone_gives_copy_and_says_whether_a_licence_lists_the_url(
    verifier, account, suspects
):
    draw = earlier_draw(verifier, account, SEAL)
    claim, coded = (
        make_marked(SEAL, code, draw) for code in (None, make_spread(4, probes=8, bits=4))
    )
    api = suspects.serving(Simulated(claim, firing=1))
    first = account.verify(account.register(claim).id, api.url, m=1, rate=1000)
    assert (first.verdict, first.licensee, first.authorised) == ("copy", None, None)
    assert (first.listed, first.queries, first.code_p_value) == (False, 12 + 1 + 56, None)
    assert checked(account, first).findings.seal_drawn_at is not None

    # Another claim of the same seal holds the licence, and its audits count as the seal's too.
    coded_id = account.register(coded).id
    account.license(coded_id, "north", [api.url])
    account.verify(coded_id, api.url, budget=1, partial=True)
    again = account.verify(first.claim, api.url, m=1, rate=1000)
    assert (again.listed, again.authorised, checked(account, again).listed) == (True, None, True)
    assert "a licence lists this URL" in again.summary
    assert again.p_value == pytest.approx(first.p_value * 12 / 2, rel=1e-12, abs=0)

    chosen = make_marked(SEAL, draw=SealDraw())
    api = suspects.serving(Simulated(chosen, firing=1))
    alone = account.verify(account.register(chosen).id, api.url, m=1, rate=1000)
    assert (alone.verdict, "2^80" in alone.summary) == ("copy", True)
    assert checked(account, alone).findings.seal_drawn_at is None


def test_an_audit_in_steps_outlives_a_kill_and_the_next_sends_other_probes(tmp_path, suspects):
    settings = {"allow_outgoing": "127.0.0.1/32"}
    with (
        Server("verifier", tmp_path, **settings) as server,
        VerifierClient(server.url, server.key) as client,
    ):
        spread = make_spread(4, probes=300, bits=256)
        spread = spread.model_copy(update={"margins": np.divide(spread.margins, 40).tolist()})
        claim = make_marked(SEAL, spread, earlier_draw(server, client, SEAL), licence_cap=1)
        claim_id, killed = client.register(claim).id, threading.Event()
        copy = Simulated(claim, copy_margins(claim, client.license(claim_id, "north").signs))

        def answer(seen):
            if len(api.seen) == 300:
                killed.wait()
                return None
            return {"label": copy.label(seen.image)}

        api = suspects.add(answer)
        # The first set, of 150 probes, cannot get this far, and the second is under way at 300.
        audit = client.start_audit(claim_id, api.url, m=1, rate=1000, budget=370, until="2^-200")
        wait_until(lambda: len(api.seen) == 300)
        server.kill()
        killed.set()
        server.start()
        audit = client.wait(audit.id)
        assert (audit.licensee, checked(client, audit).p_value) == ("north", audit.p_value)
        assert (audit.tests[0].counts["answered"], audit.queries) == (300, 12 + 1 + 56 + 300 + 1)

        def probes_of_next():
            started = client.verify(claim_id, api.url, m=1, rate=1000, budget=30, partial=True)
            return {query.item for query in client.queries(started.id) if query.kind == "probe"}

        first, second = probes_of_next(), probes_of_next()
        assert first and second and not first & second


def test_receipts_give_back_lost_draws_with_their_ordinals(account, verifier):
    claim = make_marked(
        SEAL, make_spread(4, probes=8, bits=4), earlier_draw(verifier, account, SEAL, 4)
    )
    for seed in range(5):
        account.register(make_claim(bits=1, seed=seed))
    info = account.register(claim)
    licence = account.license(info.id, "north")
    with verifier.context.db.write() as session:
        run = session.connection().exec_driver_sql
        owner = run(f"SELECT account_id FROM claims WHERE id = '{info.id}'").scalar()
        run(f"DELETE FROM licences WHERE claim_id = '{info.id}'")
        for table in ("claims", "seals"):
            run(f"DELETE FROM {table} WHERE account_id = '{owner}'")

    again = account.register(claim)
    assert (info.ordinal, again.ordinal, again.witnessed) == (7, 5, True)
    assert account.restore(info.id, licence.receipt).receipt == licence.receipt
    assert account.claim(info.id).ordinal == 7
