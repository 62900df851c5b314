"""The verifier's client: claims, licences, audits and certificates."""

import time
from collections.abc import Iterator, Sequence
from datetime import date
from typing import Any

from wvprompt.audit.preview import Preview
from wvprompt.audit.suspect import Suspect
from wvprompt.claims.claim import Claim
from wvprompt.client.base import BaseClient, segment
from wvprompt.progress import Progress, Update, silent
from wvprompt.schemas.common import Page
from wvprompt.schemas.schedules import FullSchedule, Schedule
from wvprompt.schemas.verifier import (
    Audit,
    ClaimInfo,
    Estimate,
    Grant,
    Licence,
    RecordInfo,
    Reissue,
    StoredQuery,
    TaskAudit,
)

_POLL_SECONDS = 0.25


class VerifierClient(BaseClient):
    def register(self, claim: Claim) -> ClaimInfo:
        """Register a claim. Registering the same one again gives the same id."""
        sent = {"content": claim.to_bytes(), "headers": {"Content-Type": "application/json"}}
        return self.call(ClaimInfo, "POST", "/claims", params={"verbatim": True}, **sent)

    def claim(self, claim_id: str) -> ClaimInfo:
        return self.call(ClaimInfo, "GET", _claim(claim_id))

    def claims(self) -> Iterator[ClaimInfo]:
        return self.pages(ClaimInfo, "/claims")

    def name_claim(self, claim_id: str, name: str) -> ClaimInfo:
        return self.call(ClaimInfo, "POST", f"{_claim(claim_id)}/name", json={"name": name})

    def license(
        self,
        claim_id: str,
        licensee: str,
        urls: Sequence[str] = (),
        *,
        distinct: bool = False,
        reference: str | None = None,
        expires_at: date | str | None = None,
        confirm: bool = False,
    ) -> Licence:
        """Draw a licence, or add to one that exists. Overwriting its terms needs `confirm`."""
        body = {"licensee": licensee, "urls": list(urls), "distinct": distinct, "confirm": confirm}
        terms = {"reference": reference, "expires_at": expires_at}
        return self.call(Licence, "POST", f"{_claim(claim_id)}/licences", json=body | terms)

    def change_licence(self, claim_id: str, licensee: str, **changes: object) -> Licence:
        """Apply `changes` (see `schemas.verifier.Amendment`), such as `revoked=True`."""
        body = {"licensee": licensee, **changes}
        return self.call(Licence, "POST", f"{_claim(claim_id)}/licences/changes", json=body)

    def withdraw_url(
        self, url: str, *, note: str | None = None, except_licensee: str | None = None
    ) -> list[Licence]:
        """Take a URL off your licences, under every claim, and return those that listed it."""
        body = {"url": url, "note": note, "except_licensee": except_licensee}
        return self.call(Page[Licence], "POST", "/licences/withdrawals", json=body).items

    def reissue(self, claim_id: str, previous: str) -> Reissue:
        """Draw a licence for each active licensee of the claim `previous` who has none yet."""
        return self.call(
            Reissue, "POST", f"{_claim(claim_id)}/reissue", json={"previous": previous}
        )

    def licences(self, claim_id: str) -> Iterator[Licence]:
        return self.pages(Licence, f"{_claim(claim_id)}/licences")

    def restore(self, claim_id: str, receipt: dict[str, Any], urls: Sequence[str] = ()) -> Licence:
        """Import a receipt. A receipt of the first release holds no URLs, so give its `urls`."""
        body = {"receipt": receipt, "urls": list(urls)}
        return self.call(Licence, "POST", f"{_claim(claim_id)}/receipts", json=body)

    def record(self) -> RecordInfo:
        return self.call(RecordInfo, "GET", "/record")

    def confirm_record(self, revision: str | None) -> RecordInfo:
        """After a restore, confirm that your licences are complete as of `record().revision`."""
        return self.call(RecordInfo, "POST", "/record/confirm", json={"revision": revision})

    def grant(self, claim_id: str, auditor: str, urls: Sequence[str]) -> Grant:
        body = {"auditor": auditor, "urls": list(urls)}
        return self.call(Grant, "POST", f"{_claim(claim_id)}/grants", json=body)

    def grants(self, claim_id: str) -> Iterator[Grant]:
        return self.pages(Grant, f"{_claim(claim_id)}/grants")

    def revoke_grant(self, claim_id: str, grant_id: str) -> None:
        self.send("DELETE", f"{_claim(claim_id)}/grants/{segment(grant_id)}")

    def disclosure(
        self, claim_id: str, licensee: str | None = None, serial: int | None = None
    ) -> bytes:
        """The file with which an expert repeats an audit. It holds the claim's secret images."""
        params = {"licensee": licensee, "serial": serial}
        return self.send("GET", f"{_claim(claim_id)}/disclosure", params=params).content

    def estimate(
        self,
        claim_id: str,
        suspect: Suspect | str | None = None,
        *,
        all_claims: bool = False,
        **limits: float | str,
    ) -> Estimate:
        """The fewest and the most queries that an audit may take. None is sent to the suspect."""
        body = _body(claim_id, suspect, all_claims=all_claims, **limits)
        return self.call(Estimate, "POST", "/estimate", json=body)

    def preview(self, claim_id: str, suspect: Suspect | str) -> Preview:
        """Send the suspect a few ordinary images, and return the labels read from its replies."""
        return self.call(Preview, "POST", "/preview", json=_body(claim_id, suspect))

    def start_audit(self, claim_id: str, suspect: Suspect | str, **limits: float | str) -> Audit:
        """Start an audit of a `Suspect` or a URL. For `limits`, see `schemas.verifier.Limits`."""
        body = _body(claim_id, suspect, **limits)
        return self.call(Audit, "POST", "/verify", params={"wait": 0}, json=body)

    def verify(
        self,
        claim_id: str,
        suspect: Suspect | str,
        *,
        progress: Progress = silent,
        **limits: float | str,
    ) -> Audit:
        """Start an audit, and wait for it to end."""
        return self.wait(self.start_audit(claim_id, suspect, **limits).id, progress)

    def wait(self, audit_id: str, progress: Progress = silent) -> Audit:
        while (audit := self.audit(audit_id)).finished_at is None:
            _report(audit, progress)
            time.sleep(_POLL_SECONDS)
        return audit

    def cancel(self, audit_id: str) -> Audit:
        """Cancel an audit. It gets no verdict, but still counts as an attempt."""
        return self.call(Audit, "POST", f"{_audit(audit_id)}/cancel")

    def start_task_audit(
        self, claim_id: str, suspect: Suspect | str, **limits: float | str
    ) -> TaskAudit:
        """Start an audit, within `limits`, for each of the owner's claims with the same classes."""
        body = _body(claim_id, suspect, **limits)
        return self.call(TaskAudit, "POST", "/task-audits", params={"wait": 0}, json=body)

    def verify_task(
        self,
        claim_id: str,
        suspect: Suspect | str,
        *,
        progress: Progress = silent,
        **limits: float | str,
    ) -> TaskAudit:
        """Start a task audit, and wait for it to end."""
        return self.wait_for_task(self.start_task_audit(claim_id, suspect, **limits).id, progress)

    def wait_for_task(self, task_audit_id: str, progress: Progress = silent) -> TaskAudit:
        while (whole := self.task_audit(task_audit_id)).finished_at is None:
            _report(next(audit for audit in whole.audits if audit.finished_at is None), progress)
            time.sleep(_POLL_SECONDS)
        return whole

    def task_audit(self, task_audit_id: str) -> TaskAudit:
        return self.call(TaskAudit, "GET", f"/task-audits/{segment(task_audit_id)}")

    def cancel_task_audit(self, task_audit_id: str) -> TaskAudit:
        return self.call(TaskAudit, "POST", f"/task-audits/{segment(task_audit_id)}/cancel")

    def add_schedule(
        self,
        claim_id: str,
        suspect: Suspect | str,
        every: int | str,
        *,
        webhook: str | None = None,
        all_claims: bool = False,
        **limits: float | str,
    ) -> FullSchedule:
        """Audit now, and repeat at the interval `every`: seconds, or a text such as "6h"."""
        options = {"every": every, "webhook": webhook, "all_claims": all_claims}
        body = _body(claim_id, suspect, **options, **limits)
        return self.call(FullSchedule, "POST", "/schedules", json=body)

    def schedule(self, schedule_id: str) -> FullSchedule:
        return self.call(FullSchedule, "GET", f"/schedules/{segment(schedule_id)}")

    def schedules(self) -> Iterator[Schedule]:
        return self.pages(Schedule, "/schedules")

    def delete_schedule(self, schedule_id: str) -> None:
        """Delete a schedule and its credentials, and cancel any run under way. Its audits stay."""
        self.send("DELETE", f"/schedules/{segment(schedule_id)}")

    def audit(self, audit_id: str) -> Audit:
        return self.call(Audit, "GET", _audit(audit_id))

    def audits(self, claim_id: str | None = None) -> Iterator[Audit]:
        return self.pages(Audit, "/audits", claim=claim_id or None)

    def queries(self, audit_id: str) -> Iterator[StoredQuery]:
        return self.pages(StoredQuery, f"{_audit(audit_id)}/queries")

    def query_image(self, audit_id: str, query_id: str) -> bytes:
        return self.send("GET", f"{_audit(audit_id)}/queries/{segment(query_id)}/image").content

    def certificate(self, audit_id: str) -> bytes:
        """The file that `wvprompt.evidence.certificate.check` takes."""
        return self.send("GET", f"{_audit(audit_id)}/certificate").content

    def evidence(self, audit_id: str) -> bytes:
        """A zip of the report, the certificate, the public key and the transcript."""
        return self.send("GET", f"{_audit(audit_id)}/evidence").content

    def public_key(self) -> bytes:
        return self.send("GET", "/public-key").content


def _body(claim_id: str, suspect: Suspect | str | None, **fields: object) -> dict[str, Any]:
    if isinstance(suspect, Suspect):
        return {"claim": claim_id, "suspect": suspect.model_dump(exclude_none=True), **fields}
    return {"claim": claim_id, "suspect": None if suspect is None else {"url": suspect}, **fields}


def _report(audit: Audit, progress: Progress) -> None:
    stage = f"audit ({audit.view})" if audit.queries_per_view else "audit"
    if waiting := audit.waiting:
        # Rate and poll waits are short and frequent, and each end time would start a new bar.
        shows_end = waiting.until and waiting.reason not in ("rate", "poll")
        until = f" until {waiting.until:%H:%M:%S} UTC" if shows_end else ""
        stage = f"waiting{until}, because {waiting.message}"
    if per_view := audit.queries_per_view:
        done, total = audit.queries % per_view, per_view
    else:
        done, total = audit.queries, audit.budget or 1
    if audit.view or audit.waiting:
        progress(Update(stage, done, total))


def _claim(claim_id: str) -> str:
    return f"/claims/{segment(claim_id)}"


def _audit(audit_id: str) -> str:
    return f"/audits/{segment(audit_id)}"
