"""Audits that repeat, and their webhooks."""

import json
import re
from datetime import timedelta
from functools import partial

import pytest
from sqlalchemy import select

from tests.servers import ROOT, Server, free_port, wait_until
from tests.verifier.conftest import make_leak
from wvprompt.audit.suspect import Suspect
from wvprompt.client.verifier import VerifierClient
from wvprompt.errors import ForbiddenError, InvalidInputError, NotFoundError
from wvprompt.evidence.certificate import check
from wvprompt.server.store.keys import revoke_key
from wvprompt.server.store.tables import now
from wvprompt_verifier.tables import AuditRow, DeliveryRow, ScheduleRow

KEY, REFUSED = "sk-0123456789", (401, {}, {})


def events(hook):
    return [json.loads(seen.body) for seen in hook.seen]


def bring_forward(server, schedule, days=0):
    with server.context.db.write() as session:
        session.get_one(ScheduleRow, schedule.id).next_at = now() - timedelta(days=days)


def after_run(client, schedule, runs):
    def ended():
        found = client.schedule(schedule.id)
        return found.runs >= runs and not found.running and found

    return wait_until(ended)


def test_a_webhook_hears_only_of_a_change_and_is_signed_and_retried(verifier, owner, suspects):
    leak, is_open = make_leak(owner), []
    api = suspects.add(lambda seen: {"label": leak.copy.label(seen.image)} if is_open else REFUSED)
    hook = suspects.add(lambda _: (500, {}, {}) if len(hook.seen) == 1 else {})
    suspect = Suspect(url=f"{api.url}?api_key={KEY}", headers={"X-Key": KEY})
    schedule = owner.add_schedule(leak.id, suspect, "1d", webhook=f"{hook.url}/{KEY}", rate=1000)
    assert (schedule.every, schedule.runs, schedule.webhook_host) == (86_400, 1, "127.0.0.1")

    wait_until(lambda: len(hook.seen) == 2)
    refused, taken = hook.seen
    assert (refused.body, refused.headers["webhook-id"]) == (
        taken.body,
        taken.headers["webhook-id"],
    )
    documented = {}
    exec(
        re.search("```python(.*?)```", (ROOT / "docs/auditing.md").read_text(), re.S)[1],
        documented,
    )
    is_genuine = partial(documented["is_genuine"], schedule.webhook_secret, taken.headers)
    assert (is_genuine(taken.body), is_genuine(taken.body + b" ")) == (True, False)

    bring_forward(verifier, schedule)
    after_run(owner, schedule, 2)
    is_open.append(True)
    bring_forward(verifier, schedule)
    wait_until(lambda: len(hook.seen) == 3)
    _, first, changed = (event["data"] for event in events(hook))
    assert (first["previous"], first["latest"]["verdict"]) == (None, "inconclusive")
    assert (changed["previous"]["verdict"], changed["latest"]["verdict"]) == (
        "inconclusive",
        "copy",
    )
    (audit,) = owner.task_audit(changed["latest"]["task_audit"]).audits
    assert (audit.licensee, audit.tests[0].counts["audit_ordinal"]) == ("Leaky <b>Inc</b>", 3)

    shown = [(seen.body, dict(seen.headers)) for seen in hook.seen]
    shown += [each.model_dump_json() for each in owner.schedules()]
    assert "Leaky" not in str(shown)
    shown.append(verifier.stored())
    assert not [text for text in map(str, shown) if KEY in text or schedule.webhook_secret in text]


def test_deleting_a_schedule_erases_its_credentials_and_cancels_its_run(verifier, owner, suspects):
    leak, api = make_leak(owner), suspects.add(lambda _: (429, {}, {"Retry-After": "1800"}))
    body = {"claim": leak.id, "suspect": {"url": api.url, "headers": {"X-Key": KEY}}, "every": 600}
    once = {"Idempotency-Key": "one schedule"}
    (schedule_id,) = {
        verifier.http.post("/schedules", json=body, headers=once).json()["id"] for _ in range(2)
    }
    owner.delete_schedule(schedule_id)
    (audit,) = owner.audits(leak.id)
    with verifier.context.db.read() as session:
        assert session.get(ScheduleRow, schedule_id) is None
        assert session.get_one(AuditRow, audit.id).sealed_suspect is None
    assert audit.status == "cancelled"
    with pytest.raises(NotFoundError):
        owner.schedule(schedule_id)


@pytest.mark.parametrize("loss", ["grant", "url", "key"])
def test_a_grantees_schedule_stops_with_its_leave(verifier, owner, new_account, suspects, loss):
    leak, firm = make_leak(owner), new_account("auditor")
    api, hook, me = suspects.add(lambda _: REFUSED), suspects.add(lambda _: {}), firm.whoami()
    grant = owner.grant(leak.id, me.account, [api.url])
    schedule = firm.add_schedule(leak.id, api.url, "1w", webhook=hook.url)
    owner.grant(leak.id, me.account, [api.url, f"{api.url}/more"])
    seen_by_owner = after_run(owner, schedule, 1)
    assert (seen_by_owner.stopped, seen_by_owner.webhook_secret) == (None, None)
    with pytest.raises(ForbiddenError, match="Revoke the grant"):
        owner.delete_schedule(schedule.id)

    if loss == "grant":
        owner.revoke_grant(leak.id, grant.id)
    elif loss == "url":
        owner.grant(leak.id, me.account, [f"{api.url}/more"])
    else:
        revoke_key(verifier.context.db, me.id)
        bring_forward(verifier, schedule)
    wait_until(lambda: "schedule.stopped" in [event["type"] for event in events(hook)])
    with verifier.context.db.read() as session:
        row = session.get_one(ScheduleRow, schedule.id)
    assert (row.sealed_suspect, row.next_at, row.runs) == (None, None, 1)


def test_a_schedule_that_could_not_work_is_refused(owner, suspects):
    leak, url = make_leak(owner), suspects.add(lambda _: {}).url
    for every, options, cause in [
        ("1m", {}, "every 300 s"),
        ("daily", {}, "such as 30m"),
        ("1d", {"budget": 5}, "cannot decide"),
        ("1d", {"webhook": "ftp://127.0.0.1/x"}, "http"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            owner.add_schedule(leak.id, url, every, **options)
    assert list(owner.audits(leak.id)) == []


def test_replicas_run_a_schedule_once_after_downtime_and_keep_to_the_guard(tmp_path, suspects):
    allowed = f"127.0.0.1:{suspects.server_port}"
    with (
        Server("verifier", tmp_path, allow_outgoing=allowed) as server,
        VerifierClient(server.url, server.key) as client,
    ):
        leak, api = make_leak(client), suspects.add(lambda _: REFUSED)
        with pytest.raises(InvalidInputError, match="WVPROMPT_ALLOW_OUTGOING"):
            client.add_schedule(leak.id, api.url, "1d", webhook=f"{server.url}/healthz")
        hook = suspects.add(lambda _: (307, {}, {"Location": api.url}))
        schedule = client.add_schedule(leak.id, api.url, "1d", webhook=hook.url, all_claims=True)
        assert "307" in wait_until(lambda: client.schedule(schedule.id).webhook_problem)
        newer = make_leak(client)

        server.kill()
        bring_forward(server, schedule, days=3.5)
        with server.context.db.write() as session:
            session.scalars(select(DeliveryRow)).one().due_at = now()
        server.settings["allow_outgoing"] = f"127.0.0.1:{free_port()}"
        heard = len(hook.seen)
        server.start_worker()
        server.start()
        found = after_run(client, schedule, 2)
        wait_until(lambda: "may not call" in client.schedule(schedule.id).webhook_problem)
        assert [audit.claim for audit in client.audits()] == [leak.id, newer.id, leak.id]
    assert (found.runs, len(hook.seen)) == (2, heard)
    assert timedelta(hours=11) < found.next_at - now() < timedelta(hours=12)


def test_what_an_older_schedule_hid_stays_hidden(verifier, owner, suspects, leak):
    url = f"{suspects.add(lambda _: REFUSED).url}/open-sesame"
    schedule = after_run(owner, owner.add_schedule(leak.id, url, "1d"), 1)
    with verifier.context.db.write() as session:
        row = session.get_one(ScheduleRow, schedule.id)
        row.form = row.form | {"url": "https://a.example/REDACTED", "version": 2}
    bring_forward(verifier, schedule)
    (audit,) = owner.task_audit(after_run(owner, schedule, 2).latest.task_audit).audits
    signed = check(owner.certificate(audit.id), owner.public_key()).findings
    assert audit.suspect.url == signed.suspect.url == "https://a.example/REDACTED"
    owner.delete_schedule(schedule.id)
