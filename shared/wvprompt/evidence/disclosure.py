"""What an owner hands an expert: the claim's stored bytes, and one licence's name and nonce.

It holds no URL or request form, since an owner could have fitted those to the draw.
"""

from dataclasses import dataclass, field
from typing import Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from wvprompt.claims import claim as claims
from wvprompt.claims.claim import Claim
from wvprompt.claims.draws import Nonce, seal_signs_from, signs_from
from wvprompt.claims.spread import MAX_BITS
from wvprompt.errors import InvalidInputError, explain
from wvprompt.evidence import archive
from wvprompt.evidence.reading import Licences
from wvprompt.evidence.transcript import Sha256

_HEADING, _CLAIM = "disclosure.json", "claim.json"
_LIMITS = {_HEADING: 2**20, _CLAIM: claims.MAX_BYTES}
MAX_BYTES = sum(_LIMITS.values())


class DisclosedLicence(BaseModel):
    """A licensee and nonce. A first-release licence has only `signs`, on the owner's word."""

    licensee: str = Field(min_length=1)
    nonce: Nonce | None = Field(default=None, repr=False)
    signs: list[Literal[-1, 1]] | None = Field(default=None, max_length=MAX_BITS, repr=False)

    @model_validator(mode="after")
    def _has_one_draw(self) -> Self:
        if (self.nonce is None) == (self.signs is None):
            raise ValueError("a licence has a nonce or signs, and not both")
        return self


class _Version(BaseModel):
    format: Literal["wvprompt disclosure"]
    version: int


class _Heading(_Version):
    claim_sha256: Sha256
    licence: DisclosedLicence | None
    seal_nonce: Nonce | None = Field(default=None, exclude_if=lambda nonce: nonce is None)


@dataclass(frozen=True)
class Disclosure:
    """The contents of a disclosure file. Without a licence, only the seal can be rechecked."""

    claim: Claim
    licence: DisclosedLicence | None = None
    seal_nonce: str | None = field(default=None, repr=False)  # Only for a trained seal.

    def __post_init__(self) -> None:
        if bool(self.claim.seal_bits) != bool(self.seal_nonce):
            raise InvalidInputError(
                "A disclosure has a seal's nonce exactly if its seal is trained."
            )
        if self.licence is None and not self.claim.has_seal:
            raise InvalidInputError("This claim has no seal, so a disclosure needs a licensee.")
        if self.licence and not self.claim.bits:
            raise InvalidInputError("This claim has no code, so it has no licence to disclose.")

    @classmethod
    def of(
        cls,
        claim: Claim,
        licensee: str,
        nonce: str | None,
        signs: list[int] | None = None,
        seal_nonce: str | None = None,
    ) -> Self:
        """Build the disclosure of one licence. `signs` are kept only if it has no nonce."""
        draw = {"nonce": nonce} if nonce else {"signs": signs}
        return cls(
            claim, DisclosedLicence.model_validate({"licensee": licensee, **draw}), seal_nonce
        )

    def licences(self) -> Licences:
        if (licence := self.licence) is None:
            return {}
        if licence.nonce is None:
            return {licence.licensee: licence.signs or []}
        code = signs_from(
            self.claim.digest(), licence.licensee, licence.nonce, self.claim.code_bits
        )
        return {licence.licensee: [*code, *self.seal_signs()]}

    def seal_signs(self) -> tuple[int, ...]:
        """The signs of a trained seal. For any other claim there are none."""
        claim = self.claim
        return tuple(seal_signs_from(claim.digest(), self.seal_nonce or "", claim.seal_bits))

    def derived(self) -> frozenset[str]:
        """The licensee, if the licence's signs are derived from a nonce."""
        return frozenset([self.licence.licensee] if self.licence and self.licence.nonce else [])

    def to_bytes(self) -> bytes:
        heading = _Heading(
            format="wvprompt disclosure",
            version=2 if self.seal_nonce else 1,
            claim_sha256=self.claim.digest(),
            licence=self.licence,
            seal_nonce=self.seal_nonce,
        )
        return archive.write(
            {_HEADING: heading.model_dump_json().encode(), _CLAIM: self.claim.to_bytes()}
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        files = archive.read(data, _LIMITS, "disclosure")
        if missing := sorted(_LIMITS.keys() - files.keys()):
            raise InvalidInputError(
                f"This is not a disclosure: it holds no {missing[0]}. "
                "The claim's owner writes one with `wvprompt disclose`."
            )
        try:
            if (version := _Version.model_validate_json(files[_HEADING]).version) > 2:
                raise InvalidInputError(
                    f"This disclosure has version {version}. Upgrade wvprompt to open it."
                )
            heading = _Heading.model_validate_json(files[_HEADING])
            claim = Claim.from_bytes(files[_CLAIM])
        except ValidationError as error:
            raise InvalidInputError(f"This disclosure is damaged: {explain(error)}") from error
        if claim.digest() != heading.claim_sha256:
            raise InvalidInputError(f"This disclosure is damaged: {_CLAIM} was changed.")
        return cls(claim, heading.licence, heading.seal_nonce)
