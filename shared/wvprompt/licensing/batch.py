"""What is checked before a licence is drawn or changed. These are pure functions.

A draw cannot be undone, so every licence of a batch is checked before the first is drawn.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from wvprompt.audit.urls import to_list
from wvprompt.errors import InvalidInputError, WvpromptError, unconfirmed
from wvprompt.evidence.standing import moment
from wvprompt.schemas.verifier import (
    MAX_URLS,
    ClaimInfo,
    Licence,
    LicenceRequest,
    LicenceTerms,
    folded_name,
    require_future,
)

_MOST_LINES = 200


@dataclass(frozen=True)
class Table:
    """The requests of a table's valid rows, and what is wrong with its other rows."""

    requests: list[LicenceRequest]
    faults: Sequence[str] = ()
    unread: Sequence[str] = ()  # The headings of filled columns that are neither read nor ignored.
    ignored: Collection[str] = ()

    def checked(
        self, held: dict[str, Licence], claim: ClaimInfo | None, confirm: bool, keep_existing: bool
    ) -> list[LicenceRequest]:
        """Return the requests to send, given the licences `held`, or raise with every fault listed.

        With `keep_existing`, a licensee's row changes nothing, or is dropped if the licence ended.
        """
        requests = []
        for request in self.requests:
            if not (keep_existing and (licence := held.get(request.licensee))):
                requests.append(request.model_copy(update={"confirm": confirm}))
            elif licence.status == "active":
                requests.append(LicenceRequest(licensee=request.licensee))
        self.require_valid(_faults(requests, held, claim))
        changes = [line for each in requests for line in _changes(each, held.get(each.licensee))]
        if changes:
            raise unconfirmed(
                _listed("This would change licences that exist.", changes)
                + "\nTo leave those licences as they are, set keep_existing "
                '(--keep-existing, or "Only new licensees" on a page).'
            )
        return requests

    def require_valid(self, other_faults: Sequence[str] = ()) -> None:
        """Raise on a fault, or on an unknown column that is not ignored: it may hold terms."""
        faults = [*self.faults, *other_faults]
        unread = [
            f'The column "{heading}" would not be read. Head it "expires", "urls" or "reference" '
            'if it is that. To leave it out, name it in ignore (--ignore, or "Go ahead" on a page).'
            for heading in self.unread
        ]
        if faults or unread:
            message = _listed("No licence was issued.", [*unread, *faults])
            ignoring = {"ignore": "\n".join([*self.ignored, *self.unread])}
            raise InvalidInputError(message, go_ahead=None if faults else ignoring)


def require_confirmed(request: LicenceRequest, held: LicenceTerms | None) -> None:
    """Refuse a request that would overwrite terms of the licence `held` and lacks `confirm`."""
    if changes := _changes(request, held):
        raise unconfirmed(_listed("This licensee has a licence already.", changes))


def _faults(
    requests: Sequence[LicenceRequest], held: dict[str, Licence], claim: ClaimInfo | None
) -> list[str]:
    """List the requests' faults. If `claim` is None (unregistered), its cap is not checked."""
    names, faults = {folded_name(name): name for name in held}, []
    for request in requests:
        name = request.licensee
        lookalike = names.setdefault(folded_name(name), name)
        if lookalike != name and name not in held and not request.distinct:
            faults.append(
                f'"{name}" is much like "{lookalike}". Use one name or, if it is someone else, set '
                'distinct (in a table, "yes" in a column of that name).'
            )
        try:
            check_terms(request, held.get(name))
        except WvpromptError as error:
            faults.append(f'"{name}": {error}')
    if claim is None:
        return faults
    drawn = {name for name, licence in held.items() if licence.claim == claim.id}
    new = len({request.licensee for request in requests} - drawn)
    if new > (left := claim.licence_cap - claim.licences):
        faults.append(f"{new:,} licensees are new, and the claim has {left:,} licences left.")
    return faults


def _listed(heading: str, lines: Sequence[str]) -> str:
    more = [f"And {len(lines) - _MOST_LINES:,} more."] if len(lines) > _MOST_LINES else []
    return "\n".join([heading, *lines[:_MOST_LINES], *more])


def check_terms(request: LicenceRequest, licence: Licence | None) -> None:
    """Raise what the verifier would for this request. `licence` is None for a new licensee."""
    require_future(request.expires_at, datetime.now(UTC))
    if licence is None:
        return
    if licence.revoked_at or request.expires_at is None:
        licence.require_active()
    ever_listed = [entry.url for entry in licence.history if entry.url]
    if len({*to_list(request.urls, ever_listed), *ever_listed}) > MAX_URLS:
        raise InvalidInputError(f"A licence lists at most {MAX_URLS:,} URLs.")


def _changes(request: LicenceRequest, held: LicenceTerms | None) -> list[str]:
    """Describe the changes that need confirming. A new URL or a first reference is not one."""
    if held is None or request.confirm or held.revoked_at:  # A revoked one is refused anyway.
        return []
    changes = []
    end = request.expires_at if isinstance(request.expires_at, datetime) else None
    if request.expires_at is not None and end != held.expires_at:
        old, new = (moment(time) if time else "never" for time in (held.expires_at, end))
        changes.append(f"the expiry would change from {old} to {new}, for all their versions.")
    has_had_reference = any(entry.kind == "reference" for entry in held.history)
    if has_had_reference and request.reference not in (None, held.reference or ""):
        old, new = (f'"{text}"' if text else "none" for text in (held.reference, request.reference))
        changes.append(f"the reference would change from {old} to {new}.")
    withdrawn = {entry.url for entry in held.history if entry.kind == "withdrawn"} - {*held.urls}
    asked = to_list(request.urls, [url for url in (*held.urls, *withdrawn) if url])
    relisted = [url for url in asked if url in withdrawn]
    changes += [f"{url} was withdrawn, and would be listed again." for url in relisted]
    return [f'"{held.licensee}": {change}' for change in changes]
