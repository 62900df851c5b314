"""Licences and their copies, as JSON and in words."""

import unicodedata
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeVar

from wvprompt_cli.output import note, p_text, when

if TYPE_CHECKING:
    from wvprompt.formats.report import CopyCheck
    from wvprompt.schemas.developer import LicenceInfo
    from wvprompt.schemas.verifier import Licence

    AnyLicence = Licence | LicenceInfo

L = TypeVar("L", bound="AnyLicence")
_SHOWN = {"claim", "licensee", "serial", "urls", "drawn_at", "confirmed", "also_changed"}
_SHOWN |= {"status", "reference", "expires_at", "revoked_at", "history"}


def held_by(licensee: str, licences: Iterable[L]) -> L | None:
    """Find a licensee's licence, normalising the name as the verifier does."""
    name = unicodedata.normalize("NFC", licensee.strip())
    return next((each for each in licences if each.licensee == name), None)


def facts(licence: "AnyLicence", **more: object) -> dict[str, object]:
    """A licence as JSON fields, without its secrets: the signs, the nonce and the receipt."""
    return licence.model_dump(mode="json", include=_SHOWN) | more


def status(licence: "AnyLicence") -> str:
    if (end := licence.revoked_at or licence.expires_at) is None:
        return licence.status
    return f"{licence.status} {'until' if licence.status == 'active' else 'since'} {when(end)}"


def whose(licence: "AnyLicence") -> str:
    return f'the copy licensed to "{licence.licensee}" under the claim {licence.claim}'


def check_in_words(check: "CopyCheck") -> str:
    said = f"An audit of the copy gave p ≤ {p_text(check.p_value)} in {check.queries:,} queries."
    if not check.labelled:
        return f"{said} It answers {check.dacc:.1%} of {check.images:,} images as your model does."
    return (
        f"{said} Its DAcc is {check.dacc:.1%} on {check.images:,} test images, and its marks cost "
        f"{check.cost:.1f} points."
    )


def warn_unless(protected: bool) -> None:
    if not protected:
        note("Warning: this prompt's rehearsed audit failed, so a leak may not be traceable.")
