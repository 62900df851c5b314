"""The verifier's requests and replies. A claim's own model is `wvprompt.claims.claim.Claim`."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    Field,
    computed_field,
)

from wvprompt.audit.journal import WaitKind
from wvprompt.audit.suspect import Suspect
from wvprompt.audit.urls import Url, check_listable, separate, to_list
from wvprompt.claims.plan import Kind
from wvprompt.errors import ConflictError, InvalidInputError
from wvprompt.evidence.outcome import Figures, Level, Method, Statistic, Verdict
from wvprompt.evidence.paper import PaperTest
from wvprompt.evidence.request import RequestForm
from wvprompt.evidence.standing import Lapse, moment
from wvprompt.evidence.statistics import ALPHA, UNTIL
from wvprompt.schemas.common import Confirm, Name, Request

MAX_URLS = 1000
LONGEST_WAIT = 60  # Seconds for which `POST /verify` waits for its audit.

Draw = tuple[str, str, tuple[int, ...]]  # A licence's claim, licensee and signs.
Status = Literal["queued", "running", "done", "failed", "cancelled"]
ClaimId = Annotated[str, Field(pattern=r"^[\w-]{1,64}$", examples=["9f2c41d07be35a68c1e04d7b"])]
# An accent can be typed in two ways, and both must find the same licence.
Licensee = Annotated[Name, AfterValidator(lambda name: unicodedata.normalize("NFC", name))]
Distinct = Annotated[
    bool, Field(description="Insist on a new licensee whose name is much like one that exists.")
]
AllClaims = Annotated[
    bool, Field(description="Also audit the owner's other claims that have the same class names.")
]


def _separate(urls: object) -> object:
    texts = isinstance(urls, list | tuple) and all(isinstance(url, str) for url in urls)
    return separate(urls) if texts else urls  # type: ignore[arg-type]


# URLs that may already be on a licence. They skip the checks that `Urls` makes of new ones.
_StoredUrls = Annotated[
    list[Url],
    Field(max_length=MAX_URLS, examples=[["https://api.example.com/classify?task=land"]]),
    BeforeValidator(_separate),
]
Urls = Annotated[_StoredUrls, AfterValidator(lambda urls: list(map(check_listable, urls)))]


def _expiry(value: object) -> object:
    """Parse an expiry. A day means its last second. Only ISO is read: 01/02/2030 is ambiguous."""
    if isinstance(value, str):
        if (text := value.strip()).lower() == "never":
            return "never"
        with suppress(ValueError):
            if re.match(r"\d{4}-\d\d-\d\d", text):
                value = (date if len(text) == 10 else datetime).fromisoformat(text)
    if isinstance(value, date) and not isinstance(value, datetime):
        value = datetime.combine(value, time(23, 59, 59), UTC)
    if not isinstance(value, datetime) or value.tzinfo is None or not 1 < value.year < 9999:
        raise ValueError(
            "must be a day such as 2030-12-31, a time with its zone such as 2030-12-31T17:00Z, "
            'or "never"'
        )
    return value.astimezone(UTC)


Expiry = Annotated[
    Annotated[AwareDatetime | Literal["never"], BeforeValidator(_expiry)] | None,
    Field(
        description='A day (to its end, in UTC), a time or "never". Null leaves it as it is.',
        examples=[None],
    ),
]
Reference = Annotated[
    Name | Literal[""] | None,
    Field(description="Your own, such as a customer's number. Audits never show it."),
]
Note = Annotated[Name | None, Field(description="Why, for your own record.")]


def require_future(expires_at: datetime | str | None, now: datetime) -> None:
    if isinstance(expires_at, datetime) and expires_at <= now:
        raise InvalidInputError(
            f"The expiry, {moment(expires_at)}, has passed, and a licence cannot end in the past. "
            "To end it now, revoke it."
        )


def refuse_lookalike(licensee: str, others: Iterable[str]) -> None:
    """Refuse a name that differs from another only in case, spacing, punctuation or accents.

    A draw is permanent, so a typing slip must not cause one.
    """
    folded = folded_name(licensee)
    if twin := next((other for other in others if folded_name(other) == folded), None):
        raise ConflictError(
            f'"{twin}" already has a licence. Use that name or, if "{licensee}" is someone else, '
            'set distinct (--distinct, or "Someone else" on a page).'
        )


def folded_name(name: str) -> str:
    """The name without case, accents, spaces or punctuation, by which lookalikes are found."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name).casefold())
    return "".join(char for char in plain if unicodedata.category(char)[0] in "LMN") or name


class ClaimInfo(BaseModel):
    id: str
    name: str | None = Field(default=None, description="Changing it changes no digest or id.")
    replaces: str | None = Field(default=None, description="The claim of the version before.")
    versions: list[str] = Field(
        default=[], description="The other versions' claims, for the owner. Empty in lists."
    )
    owner: str
    digest: str = Field(description="SHA-256 of the claim's JSON.")
    classes: list[str]
    bits: int = Field(
        description="The length of each licence's code. A trained seal's signs come after these."
    )
    has_trigger: bool
    has_seal: bool = False
    witnessed: bool = Field(default=False, description="This verifier drew its seal.")
    ordinal: int = Field(default=1, description="Its place among its owner's claims and seals.")
    licence_cap: int
    licences: int
    time_stamped: bool
    registered_at: datetime
    lost: bool = Field(
        default=False, description="Its file is gone, so register it again. Lists do not check."
    )
    revision: int = Field(default=0, description="Rises with each new licence, entry or name.")
    restored_at: datetime | None = Field(
        default=None, description="When a restore may last have lost some of its owner's data."
    )
    confirmed: bool = Field(
        default=True, description="The same as `confirmed` in its owner's `GET /record`."
    )


class RecordInfo(BaseModel):
    """Whether the verifier is sure that it holds all of an account's licences and their changes."""

    revision: str | None = Field(default=None, description="It changes with each write.")
    gap_at: datetime | None = Field(
        default=None, description="When a restore or a receipt last showed that some may be lost."
    )
    confirmed_at: datetime | None = Field(default=None, description="When its owner confirmed.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def confirmed(self) -> bool:
        return self.gap_at is None or self.confirmed_at is not None

    def vouches_for(self, drawn_at: datetime) -> bool:
        """Whether a licence drawn at this time is known to have its whole history."""
        return self.gap_at is None or self.confirmed or drawn_at > self.gap_at


class RecordConfirmation(Request):
    revision: str | None = Field(description="The `revision` of the record that you checked.")


class NameRequest(Request):
    name: Name = Field(
        description="Auditors who have a grant see this name too.", examples=["Land use, version 2"]
    )


class RequestedTerms(Request):
    urls: Urls = Field(default=[], description="Added to those that the licence already lists.")
    distinct: Distinct = False
    reference: Reference = None
    expires_at: Expiry = None
    confirm: Confirm = False


class LicenceRequest(RequestedTerms):
    licensee: Licensee = Field(examples=["Northwind Imaging"])


class Amendment(Request):
    """A field that is left out stays as it is. Each change is added to the licence's history."""

    revoked: bool | None = Field(default=None, description="False reinstates the licence.")
    expires_at: Expiry = None
    reference: Reference = None
    add_urls: Urls = Field(default=[])
    withdraw_urls: _StoredUrls = Field(
        default=[],
        description="Give each URL as you typed it, or as the licence lists it.",
        examples=[[]],
    )
    note: Note = None
    this_version: bool = Field(
        default=False, description="Leave the licensee's other versions of the prompt as they are."
    )


class LicenceChange(Amendment):
    licensee: Licensee = Field(examples=["Northwind Imaging"])


class Withdrawal(Request):
    url: Url = Field(examples=["https://api.example.com/classify?task=land"])
    except_licensee: Licensee | None = Field(
        default=None, description="A licensee who keeps the URL.", examples=[None]
    )
    note: Note = None


class RestoreRequest(Request):
    receipt: dict[str, Any]
    urls: _StoredUrls = Field(
        default=[], description="URLs to add. One that the licence has ever listed is skipped."
    )


class Imported(BaseModel):
    licences: int = Field(default=0, description="How many were missing or incomplete.")
    problems: list[str] = Field(default=[], description="Why any prompt could not be imported.")


class HistoryEntry(BaseModel):
    """One line of a licence's history."""

    id: str
    at: datetime = Field(description="By the verifier's clock.")
    kind: Literal["listed", "withdrawn", "expiry", "revoked", "reinstated", "reference"]
    url: str | None = None
    expires_at: datetime | None = None
    reference: str | None = None
    note: str | None = None

    def in_words(self) -> str:
        expiry = f"Set to expire on {moment(self.expires_at)}" if self.expires_at else None
        return {
            "listed": f"Listed {self.url}",
            "withdrawn": f"Withdrew {self.url}",
            "expiry": expiry or "Set never to expire",
            "revoked": "Revoked",
            "reinstated": "Reinstated",
            "reference": f"Reference set to {self.reference}" if self.reference else "No reference",
        }[self.kind]


class LicenceTerms(BaseModel):
    """What a licence allows, and its history, without the secret signs."""

    licensee: str
    urls: list[str] = Field(description="Without those that were withdrawn.")
    reference: str | None = None
    expires_at: datetime | None = None
    revoked_at: datetime | None = None
    history: list[HistoryEntry] = Field(default=[], repr=False, description="Oldest first.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> Literal["active", "expired", "revoked"]:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= datetime.now(UTC) else "active"

    def require_active(self) -> None:
        """Refuse a revoked or expired licence. Call it before a copy is handed out or served."""
        whose = f'The licence of "{self.licensee}"'
        if self.revoked_at:
            raise ConflictError(f"{whose} was revoked on {moment(self.revoked_at)}. Reinstate it.")
        if self.expires_at and self.status == "expired":
            raise ConflictError(f"{whose} expired on {moment(self.expires_at)}. Renew it.")


class Licence(LicenceTerms):
    claim: str
    serial: int
    signs: list[int] = Field(repr=False)
    nonce: str | None = Field(
        default=None,
        repr=False,
        description="The signs are derived from it. Null if the first release drew them.",
    )
    drawn_at: datetime
    confirmed: bool = Field(
        default=True, description="False while a restore may have lost some of its history."
    )
    also_changed: list[str] = Field(
        default=[],
        description="In the reply to a change: the other versions' claims that it reached.",
    )
    receipt: dict[str, Any] = Field(
        repr=False, description="Signed. It restores this draw and history to a verifier."
    )

    @property
    def draw(self) -> Draw:
        return self.claim, self.licensee, tuple(self.signs)

    def supersedes(self, kept: "Licence") -> bool:
        """Whether this is the same draw, with all of `kept`'s history, and so may replace it."""
        ids = {entry.id for entry in self.history}
        if self.draw != kept.draw or not all(entry.id in ids for entry in kept.history):
            return False
        # A licence of the first release has URLs, but no history.
        listed = [entry.url for entry in self.history if entry.url]
        return bool(kept.history) or set(to_list(kept.urls, listed)) <= set(listed)


class ReissueRequest(Request):
    previous: ClaimId = Field(description="The claim of the version before.")


class Reissue(BaseModel):
    """Which licensees of the previous version got a licence for this one, and which did not."""

    claim: str
    previous: str
    issued: list[str] = []
    existing: list[str] = Field(
        default=[], description="The licensees who already had a licence for this version."
    )
    skipped: dict[str, Literal["revoked", "expired", "unconfirmed", "lookalike"]] = {}


class GrantRequest(Request):
    auditor: Name = Field(description="An account at this verifier.", examples=["law-firm"])
    urls: Urls = Field(min_length=1, description="These replace the auditor's earlier ones.")


class Grant(BaseModel):
    id: str
    claim: str
    auditor: str
    urls: list[str]


def _power_of_two(value: object) -> object:
    power = isinstance(value, str) and re.fullmatch(r"2\^-(\d{1,3})", value.strip())
    return 0.5 ** int(power[1]) if power else value


class Limits(Request):
    method: Method = Field(
        default="marks",
        description="`paper` sends only the triggered samples, and never gives `copy`.",
    )
    m: int = Field(default=100, ge=0, le=10_000, description="Triggered samples. 0 sends none.")
    budget: int | None = Field(
        default=None,
        ge=1,
        le=1_000_000,
        description="Requests, with retries. By default 4,096, or more for older marks.",
    )
    until: Annotated[
        float,
        Field(ge=1e-200, le=ALPHA, description='Stop at this p-value, such as "2^-100".'),
        BeforeValidator(_power_of_two),
    ] = UNTIL
    rate: float = Field(default=100, ge=0.01, le=1000, description="Requests a second, at most.")
    deadline: float = Field(default=3600, gt=0, le=86_400, description="Seconds from its start.")
    partial: bool = Field(
        default=False, description="Run even if the limits are too low to decide."
    )


class VerifyRequest(Limits):
    claim: ClaimId
    suspect: Suspect


class EstimateRequest(Limits):
    claim: ClaimId
    suspect: Suspect | None = Field(default=None, description="Nothing is sent to it.")
    all_claims: AllClaims = False


class Estimate(BaseModel):
    """An audit's cost in requests, summed over the claims. Retries add more, up to `budget`."""

    claims: int
    least: int = Field(
        description="The queries of the first round, which recognises an unchanged copy."
    )
    to_clear: int = Field(description="A budget of this much can clear an independent API.")
    most: int = Field(description="The most queries that the audit may send within its limits.")
    budget: int
    summary: str
    refusal: str | None = Field(description="Why an audit with these limits would be refused.")
    suspect: RequestForm | None = Field(
        default=None, description="The request to the suspect, as a report would show it."
    )


class PreviewRequest(Request):
    claim: ClaimId
    suspect: Suspect


class Waiting(BaseModel):
    reason: Literal["queue", WaitKind]
    until: datetime | None = Field(description="Null while it waits for other audits.")
    message: str = Field(description='The words that follow "Waiting, because".')


class _Run(BaseModel):
    """The fields that an audit and a task audit share."""

    id: str
    status: Status
    created_at: datetime
    finished_at: datetime | None
    queries: int = Field(description="Requests sent so far, with retries.")
    summary: str | None = Field(description="The verdict in words, or why it failed.")
    verdict: Verdict | None = None
    p_value: float | None = None
    licensee: str | None = None
    authorised: bool | None = None


class Audit(Figures, _Run):
    """The verdict and its figures are set once the status is `done`."""

    claim: str
    suspect: RequestForm
    auditor: str | None = Field(default=None, description="The account that asked for it.")
    task_audit: str | None = Field(default=None, description="The task audit that includes it.")
    waiting: Waiting | None = None
    budget: int | None = None
    queries_per_view: int | None = Field(description="Null where the audit grows in steps.")
    view: str | None = Field(description="The view being sent, or at the end the best match.")
    matches: int | None = None
    bits: int | None = None
    tests: list[Statistic] = []


class TaskAudit(_Run):
    """One audit for each claim, and their combined verdict. Its figures are those of `leading`."""

    leading: str | None = Field(default=None, description="The audit that the verdict rests on.")
    listed: bool | None = None
    lapsed: Lapse | None = None
    level: Level | None = None
    paper: PaperTest | None = None
    audits: list[Audit]


class StoredQuery(BaseModel):
    id: str
    view: str
    kind: Kind
    item: int = Field(description="Its place among the images of its kind.")
    label: str | None
    problem: str | None
