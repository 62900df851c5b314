"""Reads the forms of `templates/licence_editor.html`, which two services show."""

from typing import TypeVar

from wvprompt.schemas.verifier import LicenceChange
from wvprompt.server.web.forms import lines, parse

Change = TypeVar("Change", bound=LicenceChange)


def parse_change(model: type[Change], fields: dict[str, str]) -> Change:
    """Parse only the fields that were edited, so that a stale page undoes nobody's later change."""
    edited = dict(fields)
    for name, cleared in (("expires_at", "never"), ("reference", "")):
        if (shown := edited.pop(f"{name}_shown", "")) == edited.get(name, ""):
            edited.pop(name, None)
        elif shown:
            edited.setdefault(name, cleared)
    urls = {name: lines(edited.get(name, "")) for name in ("add_urls", "withdraw_urls")}
    return parse(model, {**edited, **urls})
