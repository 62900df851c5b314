"""An audit's job, run in this process, with settings and states that a shared server lacks."""

import pytest

from tests.claiming import NAMES, innocent, make_claim
from tests.servers import Server
from wvprompt.errors import WvpromptError
from wvprompt.evidence import pack, transcript
from wvprompt.schemas.verifier import VerifyRequest
from wvprompt.server.http.idempotency import IdempotencyKey
from wvprompt.server.store.keys import find_caller
from wvprompt_verifier import audits, claims, handouts, job, starting
from wvprompt_verifier.tables import AnswerRow, AuditRow

CLAIM = make_claim(NAMES[:3], bits=56)


@pytest.fixture
def started(tmp_path, suspects):
    settings = {"allow_outgoing": "127.0.0.1/32", "max_transcript_bytes": 10_000}
    server = Server("verifier", tmp_path, operator="Escrow & Co", **settings)
    context, caller = server.context, find_caller(server.context.db, server.key)
    suspect = {"url": suspects.serving(innocent(CLAIM)).url}
    asked = VerifyRequest(claim=claims.register(context, caller, CLAIM).id, suspect=suspect)
    audit_id = starting.start(context, caller, asked, IdempotencyKey(context.db, None), False)
    yield context, caller, audits.get(context, caller, audit_id)
    server.http.close()
    context.db.engine.dispose()


def test_a_full_transcript_stops_an_audit_and_misses_no_request(started):
    context, caller, audit = started
    list(job.run(context, audit.id, 0))
    checked = pack.check(handouts.evidence(context, caller, audit.id))
    assert (checked.verdict, checked.findings.verifier.operator) == ("inconclusive", "Escrow & Co")
    assert "filled the audit's transcript" in checked.summary
    entries = list(transcript.read(checked.transcript)[1])
    assert len(entries) == checked.findings.outcome.queries < 96
    assert (entries[0].reply is not None, entries[-1].reply) == (True, None)
    assert all(entry.label and entry.whole_reply and entry.server == 0 for entry in entries)


def test_a_job_of_another_stretch_changes_nothing(started):
    context, caller, audit = started
    list(job.run(context, audit.id, 1))
    job.fail(context, audit.id, 1, "It lost its worker.")
    assert audits.get(context, caller, audit.id) == audit


def test_an_audit_whose_labels_an_earlier_release_renamed_is_not_resumed(started):
    context, _, audit = started
    with context.db.write() as session:
        row = session.get_one(AuditRow, audit.id)
        row.form = row.form | {"version": 2}
        answer = {"view": "plain", "kind": "probe", "item": 0}
        label = context.vault.encrypt(b"REDACTED-7")
        session.add(AnswerRow(audit_id=audit.id, sealed_label=label, **answer))
    with pytest.raises(WvpromptError, match="Ask for the audit again"):
        list(job.run(context, audit.id, 0))
