"""Estimates, previews, waiting and cancelling."""

import threading
from datetime import UTC, datetime

import pytest
from sqlalchemy import func, select

from tests.claiming import innocent
from tests.servers import wait_until
from tests.verifier.conftest import make_leak
from wvprompt.audit.suspect import Suspect
from wvprompt.errors import (
    ConflictError,
    ForbiddenError,
    InvalidInputError,
    NotFoundError,
    RateLimitedError,
)
from wvprompt_verifier.tables import AuditRow, ClaimRow, ExchangeRow

LATER = (429, {}, {"Retry-After": "1800"})


def waiting_for(client, audit, reason):
    def found():
        waiting = client.audit(audit.id).waiting
        return waiting and waiting.reason == reason and waiting

    return wait_until(found)


def test_an_estimate_gives_the_queries_of_a_copy_and_of_clearing(verifier, owner, suspects, leak):
    api = suspects.serving(leak.copy)
    cost = owner.estimate(leak.id, api.url)
    assert (cost.least, cost.to_clear, cost.most, cost.refusal) == (96, 384, 384, None)
    assert (api.seen, "96 to 384 queries" in cost.summary) == ([], True)
    short = owner.estimate(leak.id, budget=100)
    assert (short.most, "more than the limits allow" in short.summary) == (100, True)
    assert owner.estimate(leak.id, m=1).least == 96 - 15
    tensors = Suspect(url=f"{api.url}/v2/models/m/infer", protocol="v2")
    assert owner.estimate(leak.id, tensors).most == 4 * 384

    with verifier.context.db.write() as session:  # As the first release left it.
        session.get_one(ClaimRow, leak.id).sizes = None
    assert owner.estimate(leak.id, api.url) == cost


def test_limits_that_cannot_decide_are_refused_and_use_no_try(owner, suspects):
    leak = make_leak(owner)
    api = suspects.serving(leak.copy)
    for limits, cause in (({"budget": 95}, "budget of 95"), ({"rate": 1, "deadline": 60}, "rate")):
        for start in (owner.start_audit, owner.start_task_audit):
            with pytest.raises(InvalidInputError, match=rf"{cause}.* takes \d+ queries"):
                start(leak.id, api.url, **limits)
    assert (api.seen, list(owner.audits(leak.id))) == ([], [])
    part = owner.verify(leak.id, api.url, budget=5, partial=True)
    assert (part.verdict, part.queries) == ("inconclusive", 5)
    assert owner.verify(leak.id, api.url, budget=96, rate=1000).verdict == "copy"


def test_a_preview_shows_what_was_read_and_uses_no_try(owner, new_account, suspects):
    leak, key = make_leak(owner), "sk-0123456789"
    api = suspects.add(lambda seen: {"top": leak.copy.label(seen.image), "you": key})
    wrong = Suspect(url=api.url, protocol="json", label="class", headers={"X-Key": key})
    mistaken = owner.preview(leak.id, wrong)
    assert (mistaken.ok, '"top"' in mistaken.rows[0].reply) == (False, True)
    assert len(api.seen) <= 10
    assert key not in mistaken.model_dump_json()

    right, firm = wrong.model_copy(update={"label": "top"}), new_account("auditor")
    owner.grant(leak.id, firm.whoami().account, [api.url])
    tried = firm.preview(leak.id, right)
    assert tried.ok
    assert [row.label for row in tried.rows] == [row.expected for row in tried.rows]
    assert list(owner.audits(leak.id)) == []
    with pytest.raises(ForbiddenError, match="not approved"):
        firm.preview(leak.id, f"{api.url}/other")


def test_an_account_has_one_preview_at_a_time(verifier, owner, suspects, leak):
    release = threading.Event()
    api = suspects.add(lambda _: release.wait() and (401, {}, {}))
    first = threading.Thread(target=owner.preview, args=(leak.id, api.url))
    first.start()
    try:
        wait_until(lambda: api.seen)
        body = {"claim": leak.id, "suspect": {"url": api.url}}
        assert verifier.http.post("/preview", json=body).status_code == RateLimitedError.status
    finally:
        release.set()
        first.join()


def test_a_cancelled_audit_has_no_verdict_and_has_used_its_try(verifier, owner, suspects):
    leak, cancelled = make_leak(owner), threading.Event()

    def answer(seen):
        if len(api.seen) == 95:  # What it has read would give `copy`.
            cancelled.wait()
        return {"label": leak.copy.label(seen.image)}

    api = suspects.add(answer)
    started = owner.start_audit(leak.id, api.url, rate=1000)
    wait_until(lambda: len(api.seen) == 95)
    audit = owner.cancel(started.id)
    cancelled.set()
    assert (audit.status, audit.verdict, audit.p_value) == ("cancelled", None, None)
    for handout in (owner.certificate, owner.evidence):
        with pytest.raises(ConflictError, match="cancelled"):
            handout(audit.id)

    following = owner.verify(leak.id, api.url, rate=1000)
    assert (following.tests[0].counts["audit_ordinal"], len(api.seen)) == (2, 95 + 96)
    assert owner.cancel(audit.id) == owner.wait(audit.id) == audit
    with pytest.raises(ConflictError, match="already ended"):
        owner.cancel(following.id)
    with verifier.context.db.read() as session:
        assert session.get_one(AuditRow, audit.id).sealed_suspect is None
        ended = ExchangeRow.audit_id.in_([audit.id, following.id])
        assert session.scalar(select(func.count()).where(ended)) == 0


def test_an_owner_cannot_cancel_a_grantees_audit(owner, new_account, suspects, leak):
    api, firm = suspects.add(lambda _: LATER), new_account("auditor")
    owner.grant(leak.id, name := firm.whoami().account, [api.url])
    audit = firm.start_audit(leak.id, api.url)
    assert owner.audit(audit.id).auditor == name
    with pytest.raises(ForbiddenError, match="asked for"):
        owner.cancel(audit.id)
    with pytest.raises(NotFoundError):
        new_account("auditor").cancel(audit.id)
    assert firm.cancel(audit.id).status == "cancelled"


def test_sleeping_audits_say_until_when_and_hold_no_slot(new_account, suspects):
    client = new_account("developer")
    leak, api = make_leak(client), suspects.add(lambda _: LATER)
    # More than the verifier's slots, and than one account may run.
    sleepers = [client.start_audit(leak.id, api.url) for _ in range(9)]
    waits = [waiting_for(client, audit, "retry_after") for audit in sleepers]
    assert all(1500 < (wait.until - datetime.now(UTC)).total_seconds() <= 1800 for wait in waits)
    assert client.verify(leak.id, suspects.serving(leak.copy).url, rate=1000).verdict == "copy"
    assert len(api.seen) == 9
    assert {client.cancel(audit.id).waiting for audit in sleepers} == {None}


def test_an_audit_wakes_and_goes_on_from_its_answers(verifier, owner, suspects, leak):
    def answer(seen):
        if len(api.seen) == 40:
            return 503, {}, {"Retry-After": "3"}
        return {"label": leak.copy.label(seen.image)}

    api, stages = suspects.add(answer), []
    audit = owner.verify(leak.id, api.url, rate=1000, progress=lambda u: stages.append(u.stage))
    assert (audit.verdict, audit.queries, audit.waiting) == ("copy", 97, None)
    assert len({seen.body for seen in api.seen}) == 96
    assert any(stage.startswith("waiting until") for stage in stages)
    with verifier.context.db.read() as session:
        assert session.get_one(AuditRow, audit.id).pauses == 1


def test_a_slow_rate_and_a_starting_api_are_named(owner, suspects, leak):
    slow = owner.start_audit(leak.id, suspects.serving(innocent(leak.claim)).url, rate=0.05)
    asleep = owner.start_audit(leak.id, suspects.add(lambda _: (503, {}, {})).url)
    for audit, reason in ((slow, "rate"), (asleep, "starting")):
        assert waiting_for(owner, audit, reason).until
        owner.cancel(audit.id)
