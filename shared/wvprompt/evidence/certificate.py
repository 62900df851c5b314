"""An audit's certificate: an in-toto statement in a DSSE envelope, and its offline check."""

import hashlib
import json
import math
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

from bs4 import UnicodeDammit
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError

from wvprompt.claims.claim import MAX_LICENCE_CAP
from wvprompt.claims.views import VIEWS
from wvprompt.errors import InvalidInputError, TooLargeError, explain
from wvprompt.evidence import version_1
from wvprompt.evidence.outcome import StatedOutcome, Verdict
from wvprompt.evidence.request import RequestForm
from wvprompt.evidence.signing import Signer, signed_payload
from wvprompt.evidence.statistics import ALPHA, code_p_value
from wvprompt.evidence.timestamps import stamped_at

PAYLOAD_TYPE = "application/vnd.in-toto+json"
MAX_BYTES = 32 * 2**20
CAVEATS = [
    "The p-value is a bound for one claim and one audit, and assumes an honest verifier. Weigh it "
    "against the number of this owner's claims and of this claim's audits.",
    "It assumes that the URL, headers and options are an ordinary way to call the API, and were "
    "not searched for after the licence was drawn.",
    "`copy` shows that the answers derive from the licensee's copy, not that the licensee leaked "
    "it: the owner can make every copy, and a suspect can relay a licensee's API.",
    "`no_evidence` never proves that an API is independent.",
]

_MAX_VIEWS = 1000
_CLOCK_SKEW = timedelta(minutes=5)
_Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class ClaimFacts(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    id: str
    sha256: _Sha256
    owner: str
    registered_at: AwareDatetime
    time_stamp: bytes | None = Field(repr=False)  # An RFC 3161 reply, in DER.
    licence_cap: int = Field(ge=1, le=MAX_LICENCE_CAP)
    owners_claims: int
    audits: int


class Findings(BaseModel):
    """The statement's predicate."""

    audit: str
    claim: ClaimFacts
    suspect: RequestForm
    started_at: AwareDatetime
    finished_at: AwareDatetime
    licence_drawn_at: AwareDatetime | None
    outcome: StatedOutcome
    caveats: list[str] = CAVEATS
    replaces: _Sha256 | None = None  # Of the version 1 certificate that this one restates.


class _Subject(BaseModel):
    name: str
    digest: dict[Literal["sha256"], _Sha256]


class _Statement(BaseModel):
    type: Literal["https://in-toto.io/Statement/v1"] = Field(
        default="https://in-toto.io/Statement/v1", alias="_type"
    )
    subject: tuple[_Subject]
    predicateType: Literal["urn:wvprompt:audit:v1", "urn:wvprompt:audit:v2"]
    predicate: Findings


class Checked(BaseModel):
    """A certificate that holds. Its p-value is recomputed from its counts."""

    verdict: Verdict
    p_value: float
    licensee: str | None
    authorised: bool | None
    matches: int | None
    bits: int
    summary: str
    time_stamped_at: datetime | None = Field(description="Set only if the stamp was verified.")
    findings: Findings = Field(repr=False)


def certify(findings: Findings, signer: Signer) -> dict[str, Any]:
    subject = _Subject(name=f"claim/{findings.claim.id}", digest={"sha256": findings.claim.sha256})
    statement = _Statement(
        subject=(subject,), predicateType="urn:wvprompt:audit:v2", predicate=findings
    )
    return signer.sign(statement.model_dump_json(by_alias=True).encode(), PAYLOAD_TYPE)


def current(certificate: bytes, signer: Signer, shown_url: str) -> bytes:
    """One of the signer's own certificates, fit to hand out.

    Version 1 gives a licence's code away, so its findings are signed again without the answers.
    Its URL may hold a credential, so `shown_url` takes its place.
    """
    findings, answers = _signed_findings(certificate, signer.public_key)
    if answers is None:
        return certificate
    version_1.restate(findings.outcome, answers)
    findings.suspect = findings.suspect.model_copy(update={"url": shown_url})
    findings.replaces = hashlib.sha256(certificate).hexdigest()
    return json.dumps(certify(findings, signer)).encode()


def check(certificate: bytes, public_key: bytes, time_stamp_roots: bytes | None = None) -> Checked:
    """Takes the files' contents, and raises `InvalidInputError` unless all of these hold:

    1. The key signed this in-toto statement, and its subject is the claim.
    2. The matches are among the answered probes. In version 1, its answers give them.
    3. The matches, the licence cap and the views give the stated p-value.
    4. The verdict is `copy`, and names a licensee, exactly if that is at most 1e-6.
    5. The claim came before the draw, and the draw before the audit.
    6. Given an authority's roots, it stamped the claim's digest before the draw.
    """
    findings, answers = _signed_findings(certificate, public_key)  # 1
    claim, outcome = findings.claim, findings.outcome

    counts, matches = outcome.counts("licence_code"), outcome.matches or 0  # 2
    answered = counts.get("answered", 0)
    _require(0 <= matches == counts.get("matches", 0) <= answered <= outcome.bits, "matches")
    if answers:
        _require((answers.matches(), len(answers.probes)) == (matches, outcome.bits), "matches")

    views = counts.get("views", 0)  # 3
    _require(len(VIEWS) <= views <= _MAX_VIEWS, "views")
    p_value = code_p_value(matches, outcome.bits, claim.licence_cap, views)
    _require(math.isclose(p_value, outcome.p_value), "p-value")

    is_copy = p_value <= ALPHA  # 4
    _require(is_copy == (outcome.verdict == "copy") == (outcome.licensee is not None), "verdict")

    if is_copy:  # 5
        drawn_at = findings.licence_drawn_at
        _require(bool(drawn_at and claim.registered_at <= drawn_at <= findings.started_at), "times")

    time_stamped_at = None
    if time_stamp_roots is not None:  # 6
        if claim.time_stamp is None:
            raise InvalidInputError("The certificate's claim has no time stamp.")
        digest = bytes.fromhex(claim.sha256)
        time_stamped_at = stamped_at(claim.time_stamp, digest, _as_utf8(time_stamp_roots))
        if time_stamped_at - _CLOCK_SKEW > (findings.licence_drawn_at or findings.started_at):
            raise InvalidInputError(
                "The claim's time stamp is too late to show that it came first."
            )

    stated = outcome.model_dump(include={"verdict", "licensee", "authorised", "bits", "summary"})
    return Checked(
        p_value=p_value,
        matches=outcome.matches,
        time_stamped_at=time_stamped_at,
        findings=findings,
        **stated,
    )


def _signed_findings(
    certificate: bytes, public_key: bytes
) -> tuple[Findings, version_1.Answers | None]:
    if len(certificate) > MAX_BYTES:
        raise TooLargeError(f"A certificate is at most {MAX_BYTES:,} bytes.")
    try:
        envelope = json.loads(certificate)
    except (ValueError, RecursionError):
        raise InvalidInputError("The certificate is not JSON.") from None
    payload = signed_payload(envelope, PAYLOAD_TYPE, _as_utf8(public_key))
    try:
        statement = _Statement.model_validate_json(payload)
        is_old = statement.predicateType == "urn:wvprompt:audit:v1"
        answers = version_1.Statement.model_validate_json(payload).answers if is_old else None
    except ValidationError as error:
        raise InvalidInputError(
            f"This version cannot read the signed statement. {explain(error)}"
        ) from error
    _require(statement.subject[0].digest == {"sha256": statement.predicate.claim.sha256}, "subject")
    return statement.predicate, answers


def _as_utf8(text: bytes) -> bytes:
    """PowerShell and Notepad save UTF-16, or add a byte-order mark."""
    return (UnicodeDammit(text).unicode_markup or "").encode(errors="replace")


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise InvalidInputError(f"The certificate is signed, but is inconsistent in its {what}.")
