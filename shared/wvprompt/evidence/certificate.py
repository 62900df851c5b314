"""An audit's certificate: an in-toto statement in a DSSE envelope, and its offline check."""

import hashlib
import json
import math
from datetime import datetime, timedelta
from importlib.metadata import version
from typing import Any, Literal

from bs4 import UnicodeDammit
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError

from wvprompt.claims.claim import MAX_LICENCE_CAP
from wvprompt.claims.seal import MAX_TRIGGERS
from wvprompt.claims.trained import MAX_TRAINED_PROBES
from wvprompt.claims.views import VIEWS
from wvprompt.errors import InvalidInputError, TooLargeError, explain
from wvprompt.evidence import bounds, levels, renamed_labels, version_1
from wvprompt.evidence.outcome import Level, StatedOutcome, Statistic, Verdict
from wvprompt.evidence.request import RequestForm
from wvprompt.evidence.signing import Signer, fingerprint, signed_payload
from wvprompt.evidence.standing import Lapse
from wvprompt.evidence.statistics import ALPHA
from wvprompt.evidence.timestamps import stamped_at
from wvprompt.evidence.transcript import Sha256, TranscriptFacts

PAYLOAD_TYPE = "application/vnd.in-toto+json"
MAX_BYTES = 32 * 2**20
CAVEATS = [
    "The p-value allows for every try that this verifier recorded: all of this account's claims "
    "and seals, and all their audits at this host, but no other account, verifier or host.",
    "The level `honest_verifier` takes the verifier's word for that record and for the draw. The "
    "level `any_verifier` does not: 2^80 tries at the draw would not explain the result, which "
    "anyone can confirm from the transcript and the owner's disclosure. That the API gave these "
    "answers, to an ordinary request, is shown only by a recheck.",
    "It assumes that the URL, headers and options are an ordinary way to call the API, and were "
    "not searched for after the draw or made to carry it, and that the API did not learn from "
    "images that the owner planted after it.",
    "`copy` shows that the answers derive from the owner's prompt, or from a named licensee's "
    "copy. It does not show who leaked it: the owner can make every copy, and a suspect can relay "
    "a licensee's API.",
    "`no_evidence` never proves that an API is independent.",
]

_MAX_COUNT = 10**15
_LEAST_CELLS = 2  # The least `cells`: that of the plain view, for a mark with one probe set.
_CLOCK_SKEW = timedelta(minutes=5)


class ClaimFacts(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    id: str
    sha256: Sha256
    # Certificates of earlier releases lack the name, `classes` and `owner_is_operator`.
    name: str | None = None  # The owner's own name for the prompt, when the audit ended.
    classes: int | None = None  # How many classes it has.
    owner: str  # The account's name.
    owner_is_operator: bool | None = None
    registered_at: AwareDatetime
    time_stamp: bytes | None = Field(repr=False)  # An RFC 3161 reply, in DER.
    licence_cap: int = Field(ge=1, le=MAX_LICENCE_CAP)
    owners_claims: int
    audits: int


class VerifierFacts(BaseModel):
    operator: str | None  # The name that the operator gave, which nobody has verified.
    version: str = Field(default_factory=lambda: version("wvprompt"))


class Findings(BaseModel):
    """The statement's predicate."""

    audit: str
    claim: ClaimFacts
    suspect: RequestForm
    started_at: AwareDatetime
    finished_at: AwareDatetime
    licence_drawn_at: AwareDatetime | None
    seal_drawn_at: AwareDatetime | None = None  # Only if this verifier drew it.
    outcome: StatedOutcome
    verifier: VerifierFacts | None = None  # The first release recorded neither of these.
    transcript: TranscriptFacts | None = None
    # False only in old certificates, whose labels may have been masked before they were scored.
    labels_as_answered: bool = False
    caveats: list[str] = CAVEATS
    replaces: Sha256 | None = None  # The version 1 certificate that this one restates.

    @property
    def may_have_renamed_labels(self) -> bool:
        """Whether masking may have changed labels. The first release (no transcript) did none."""
        is_affected = self.transcript is not None and not self.labels_as_answered
        return is_affected and renamed_labels.had_secrets(self.suspect)


class _Subject(BaseModel):
    name: str
    digest: dict[Literal["sha256"], Sha256]


class _Statement(BaseModel):
    type: Literal["https://in-toto.io/Statement/v1"] = Field(
        default="https://in-toto.io/Statement/v1", alias="_type"
    )
    subject: tuple[_Subject]
    predicateType: Literal["urn:wvprompt:audit:v1", "urn:wvprompt:audit:v2"]
    predicate: Findings


class Checked(BaseModel):
    """A certificate that passed `check`. Its p-value is recomputed from its counts and sums."""

    verdict: Verdict
    p_value: float
    licensee: str | None
    authorised: bool | None
    listed: bool | None
    lapsed: Lapse | None
    level: Level | None
    code_level: Level | None
    seal_level: Level | None
    matches: int | None
    bits: int
    summary: str
    warning: str | None = Field(description="Why this `copy` may be forged, though it is signed.")
    key_fingerprint: str
    time_stamped_at: datetime | None = Field(description="Set only if the stamp was verified.")
    findings: Findings = Field(repr=False)


def certify(findings: Findings, signer: Signer) -> dict[str, Any]:
    subject = _Subject(name=f"claim/{findings.claim.id}", digest={"sha256": findings.claim.sha256})
    statement = _Statement(
        subject=(subject,), predicateType="urn:wvprompt:audit:v2", predicate=findings
    )
    return signer.sign(statement.model_dump_json(by_alias=True).encode(), PAYLOAD_TYPE)


def current(certificate: bytes, signer: Signer, shown_url: str) -> bytes:
    """Return one of the signer's stored certificates in a version that is safe to hand out.

    Version 1 reveals a licence's code, so its findings are signed again without the answers. Its
    URL may hold a credential, so `shown_url` takes its place.
    """
    findings, answers = _signed_findings(certificate, signer.public_key)
    if answers is None:
        return certificate
    version_1.restate(findings.outcome, answers)
    findings.suspect = findings.suspect.model_copy(update={"url": shown_url})
    findings.replaces = hashlib.sha256(certificate).hexdigest()
    return json.dumps(certify(findings, signer)).encode()


def check(certificate: bytes, public_key: bytes, time_stamp_roots: bytes | None = None) -> Checked:
    """Verify a certificate, given the files' bytes. Raises `InvalidInputError` unless:

    1. The key signed this in-toto statement, and its subject is the claim.
    2. The matches are no more than the answered probes, or bits. Version 1's answers give them too.
    3. Each mark's counts and sums give its stated p-value, and the audit's is the smaller.
    4. The verdict is `copy` exactly if that is at most 1e-6, with a licensee if the code's is.
       Each mark's level is the one that its figures reach.
    5. The claim came before the licence's draw, and each draw before the audit. So did the end of
       every period in which the URL was licensed, if it is said not to be.
    6. Given an authority's roots, it stamped the claim's digest before the draw.
    """
    findings, answers = _signed_findings(certificate, public_key)  # 1
    claim, outcome = findings.claim, findings.outcome

    counts, matches = outcome.counts("licence_code"), outcome.matches or 0  # 2
    among = counts.get("answered", 0) if "views" in counts else outcome.bits
    _require(0 <= matches == counts.get("matches", 0) <= among <= outcome.bits, "matches")
    if answers:
        _require((answers.matches(), len(answers.probes)) == (matches, outcome.bits), "matches")

    code, seal = outcome.test("licence_code"), outcome.test("seal")  # 3
    is_first_release = bool(answers or findings.replaces)
    fixed = counts.get("bits"), counts.get("licence_cap")
    _require(fixed == (outcome.bits, claim.licence_cap), "p-value")
    _require(is_first_release or "ordinal" in counts, "tries")
    _require(not seal or ("ordinal" in seal.counts) == bool(findings.seal_drawn_at), "tries")
    code_p, seal_p = (_recomputed(test, is_first_release) for test in (code, seal))
    p_value = min(code_p, seal_p)
    stated_p = [outcome.p_value, outcome.code_p_value or code_p, outcome.seal_p_value or seal_p]
    _require(all(map(math.isclose, stated_p, [p_value, code_p, seal_p])), "p-value")

    _require((p_value <= ALPHA) == (outcome.verdict == "copy"), "verdict")  # 4
    _require((code_p <= ALPHA) == (outcome.licensee is not None), "verdict")
    _require(outcome.licensee is not None or outcome.authorised is None, "verdict")
    code_level, seal_level = levels.level_of(code), levels.level_of(seal)
    reached = {
        "level": code_level or seal_level,
        "code_level": code_level,
        "seal_level": seal_level,
    }
    stated_levels = outcome.model_dump(include=set(reached))
    _require(stated_levels == (dict.fromkeys(reached) if is_first_release else reached), "level")
    _require(not is_first_release or "any_verifier" not in reached.values(), "level")

    if outcome.licensee is not None:  # 5
        drawn_at = findings.licence_drawn_at
        _require(bool(drawn_at and claim.registered_at <= drawn_at <= findings.started_at), "times")
    _require((findings.seal_drawn_at or findings.started_at) <= findings.started_at, "times")
    periods = outcome.standing.periods if outcome.standing else []
    ended = periods if False in (outcome.authorised, outcome.listed) else []
    _require(all(period.end and period.end <= findings.started_at for period in ended), "times")
    _require(outcome.lapsed == (ended[-1].ended if ended else None), "verdict")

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

    stated = outcome.model_dump(include=set(Checked.model_fields) - {"p_value"})
    is_doubtful = outcome.verdict == "copy" and findings.may_have_renamed_labels
    return Checked(
        p_value=p_value,
        warning=renamed_labels.POSSIBLE if is_doubtful else None,
        key_fingerprint=fingerprint_of(public_key),
        time_stamped_at=time_stamped_at,
        findings=findings,
        **(stated | reached),
    )


def fingerprint_of(public_key: bytes) -> str:
    return fingerprint(_as_utf8(public_key))


def _recomputed(test: Statistic | None, is_first_release: bool) -> float:
    if test is None:
        return 1.0
    counts = test.counts
    _require(all(0 <= count <= _MAX_COUNT for count in counts.values()), "counts")
    _require(counts.get("views", len(VIEWS)) >= len(VIEWS), "views")
    _require(is_first_release or counts.get("audit_ordinal", 0) >= 1, "tries")
    _require(counts.get("ordinal", 1) >= 1 and counts.get("audit_ordinal", 1) >= 1, "tries")
    _require(counts.get("licence_cap", 1) >= 1, "tries")
    if test.name == "seal":
        sized = counts.get("classes", 0) >= 2 and 1 <= counts.get("triggers", 0) <= MAX_TRIGGERS
        is_trained = "triggers" not in counts and 1 <= counts.get("bits", 0) <= MAX_TRAINED_PROBES
        _require((sized or is_trained) and "views" not in counts, "counts")
    if test.sums:
        _require(len(test.sums) == 2 and counts.get("cells", 0) >= _LEAST_CELLS, "tries")
        _require(bounds.chance(test) >= bounds.least_chance(test), "sums")
    p_value = bounds.p_value(test)
    _require(test.p_value is not None and math.isclose(test.p_value, p_value), "p-value")
    return p_value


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
    """Re-encode as UTF-8, since PowerShell and Notepad save UTF-16 or add a byte-order mark."""
    return (UnicodeDammit(text).unicode_markup or "").encode(errors="replace")


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise InvalidInputError(f"The certificate is signed, but is inconsistent in its {what}.")
