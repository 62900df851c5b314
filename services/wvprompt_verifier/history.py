"""A licence's history of dated, append-only entries, and the periods in which it allows a URL."""

import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from wvprompt.audit.urls import identity, is_licensed, to_list
from wvprompt.errors import ConflictError, InvalidInputError
from wvprompt.evidence.standing import MAX_PERIODS, Beginning, Lapse, Period, Standing
from wvprompt.schemas.verifier import MAX_URLS, Amendment, HistoryEntry, require_future

MAX_ENTRIES = 4000
TICK = timedelta(microseconds=1)
_BEGINS: dict[str, Beginning] = {"expiry": "renewed", "reinstated": "reinstated"}
_ENDS: dict[str, Lapse] = {"revoked": "revoked", "withdrawn": "withdrawn"}


@dataclass
class Terms:
    """A licence's terms after some entries of its history."""

    urls: dict[str, bool] = field(default_factory=dict)  # Whether each URL is still listed.
    revoked_at: datetime | None = None
    expires_at: datetime | None = None
    reference: str | None = None

    @classmethod
    def after(cls, entries: Sequence[HistoryEntry]) -> "Terms":
        terms = cls()
        for entry in entries:
            terms.apply(entry)
        return terms

    def apply(self, entry: HistoryEntry) -> None:
        if entry.url:
            self.urls[entry.url] = entry.kind == "listed"
        elif entry.kind == "expiry":
            self.expires_at = entry.expires_at
        elif entry.kind == "reference":
            self.reference = entry.reference
        else:
            self.revoked_at = (self.revoked_at or entry.at) if entry.kind == "revoked" else None

    def listed(self) -> list[str]:
        return [url for url, is_listed in self.urls.items() if is_listed]

    def spellings_of(self, urls: Sequence[str]) -> list[str]:
        """These URLs as the licence stores them. Earlier releases could store one URL twice."""
        wanted = set(map(identity, urls))
        return [url for url in self.urls if identity(url) in wanted] if wanted else []

    def ended_by(self, time: datetime) -> Lapse | None:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= time else None

    def is_unchanged_by(self, entry: HistoryEntry) -> bool:
        return {
            "listed": self.urls.get(entry.url or "") is True,
            "withdrawn": self.urls.get(entry.url or "") is False,
            "expiry": self.expires_at == entry.expires_at,
            "reference": self.reference == entry.reference,
            "revoked": self.revoked_at is not None,
            "reinstated": self.revoked_at is None,
        }[entry.kind]


def changed(entries: Sequence[HistoryEntry], change: Amendment, at: datetime) -> list[HistoryEntry]:
    """Return the history with the change appended, dated `at` but never before the last entry."""
    history, terms = list(entries), Terms.after(entries)
    for fields in _entries_for(change, terms):
        at = max(at, history[-1].at + TICK) if history else at
        entry = HistoryEntry(id=secrets.token_hex(8), at=at, note=change.note, **fields)
        if terms.is_unchanged_by(entry):
            continue
        require_future(entry.expires_at, at)
        if len(history) >= MAX_ENTRIES and (_may_narrow(entry) or entry.kind == "reference"):
            raise ConflictError(f"This licence has {MAX_ENTRIES:,} entries, and can only widen.")
        history.append(entry)
        terms.apply(entry)
    if change.add_urls and len(terms.urls) > MAX_URLS:
        raise InvalidInputError(f"A licence lists at most {MAX_URLS:,} URLs, with those withdrawn.")
    return history


def with_new_urls(
    entries: Sequence[HistoryEntry], urls: Sequence[str], at: datetime
) -> list[HistoryEntry]:
    """Add only URLs that the licence never had. `urls` may be stale, so withdrawals stand."""
    known = Terms.after(entries).urls
    new = [url for url in to_list(urls, known) if url not in known]
    return changed(entries, Amendment.model_construct(add_urls=new), at)


def merged(entries: Sequence[HistoryEntry], signed: Sequence[HistoryEntry]) -> list[HistoryEntry]:
    """Add the entries that only a receipt has. An old receipt removes and repeats nothing."""
    known = {entry.id for entry in entries}
    lost = [entry for entry in signed if entry.id not in known]
    return sorted([*entries, *lost], key=lambda entry: entry.at)


@dataclass(frozen=True)
class Permission:
    """What one licence says of an audited URL. `allowed` is None where that is not known."""

    allowed: bool | None
    standing: Standing

    @property
    def last_end(self) -> datetime | None:
        return self.standing.periods[-1].end if self.standing.periods else None


def permission(
    entries: Sequence[HistoryEntry], url: str, asked_at: datetime, ended_at: datetime
) -> Permission:
    """Whether the licence allowed the URL at any moment from an audit's request to its end."""

    def allow(periods: list[Period]) -> bool:
        return any(period.end is None or period.end > asked_at for period in periods)

    covers = {listed: is_licensed(url, listed) for listed in Terms.after(entries).urls}
    periods = _periods(entries, {listed for listed in covers if covers[listed]}, ended_at)
    standing = Standing(periods=periods[-MAX_PERIODS:])
    if allow(periods):
        return Permission(True, standing)
    may_cover = {listed for listed in covers if covers[listed] is not False}
    if allow(_periods(entries, may_cover, ended_at)):
        return Permission(None, Standing(periods=[], unknown="spelling"))
    return Permission(False, standing)


def _periods(
    entries: Sequence[HistoryEntry], urls: Collection[str], until: datetime
) -> list[Period]:
    """The periods in which the licence allowed any of these listed URLs."""
    terms, periods = Terms(), list[Period]()

    def is_open() -> bool:
        return bool(periods) and periods[-1].end is None

    def expire(by: datetime) -> None:
        if is_open() and terms.ended_by(by):
            periods[-1].end, periods[-1].ended = terms.expires_at, "expired"

    for entry in entries:
        if entry.url and entry.url not in urls:
            continue
        expire(entry.at)
        terms.apply(entry)
        allowed = any(terms.urls.values()) and not terms.ended_by(entry.at)
        if allowed and not is_open():
            periods.append(Period(start=entry.at, began=_BEGINS.get(entry.kind, "listed")))
        elif is_open() and not allowed:
            periods[-1].end, periods[-1].ended = entry.at, _ENDS[entry.kind]
    expire(until)
    return periods


def _entries_for(change: Amendment, terms: Terms) -> Iterator[Mapping[str, object]]:
    """The fields of each entry. Additions come first, so that replacing a URL leaves no gap."""
    if change.reference is not None:
        yield {"kind": "reference", "reference": change.reference or None}
    if (expiry := change.expires_at) is not None:
        yield {"kind": "expiry", "expires_at": None if expiry == "never" else expiry}
    if change.revoked is not None:
        yield {"kind": "revoked" if change.revoked else "reinstated"}
    yield from ({"kind": "listed", "url": url} for url in to_list(change.add_urls, terms.urls))
    yield from (
        {"kind": "withdrawn", "url": url} for url in terms.spellings_of(change.withdraw_urls)
    )


def _may_narrow(entry: HistoryEntry) -> bool:
    return entry.kind in _ENDS or entry.expires_at is not None
