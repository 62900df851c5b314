"""The claim: the images and settings that an owner registers before any licence is drawn."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from wvprompt.claims.pictures import (
    MAX_CLEAN,
    ClaimPart,
    Classes,
    CleanImage,
    Index,
    InputSide,
    Picture,
    require_known,
    require_one_size,
)
from wvprompt.claims.seal import Seal, SealDraw
from wvprompt.claims.spread import Spread
from wvprompt.claims.trained import TrainedProbes
from wvprompt.claims.trigger import Trigger
from wvprompt.json_limits import require_few_values

MAX_PROBES = 1_000
MAX_LICENCE_CAP = 100_000
MAX_BYTES = 512 * 2**20  # As JSON.


class Probe(Picture):
    """An optimised probe. A copy answers `plus` if the probe's sign is +1, and `minus` if -1."""

    plus: Index
    minus: Index

    @model_validator(mode="after")
    def _has_two_classes(self) -> Self:
        if self.plus == self.minus:
            raise ValueError("needs two different classes, or one answer would match either sign")
        return self


def _version(fields: Mapping[str, Any]) -> int:
    if fields.get("trained"):
        return 3
    return 2 if any(fields.get(name) for name in ("seal", "spread", "code_digest")) else 1


def _is_unset(value: object) -> bool:
    return value is None


class Claim(ClaimPart):
    """The images that an audit may send. `trained` probes or optimised `probes` carry the marks.

    Claims of version 2 may have a `spread` code and a `seal` of triggers. These are no longer made,
    but can always be audited. All images are square RGB PNGs.
    """

    # The lowest version that has every field in use, so older claims keep their bytes and digest.
    version: Literal[1, 2, 3] = 1
    classes: Classes
    clean: list[CleanImage] = Field(min_length=1, max_length=MAX_CLEAN)
    trigger: Trigger | None = None
    probes: list[Probe] = Field(default=[], max_length=MAX_PROBES)
    licence_cap: int = Field(default=1024, ge=1, le=MAX_LICENCE_CAP)
    input_side: InputSide = None
    seal: Seal | None = Field(default=None, exclude_if=_is_unset)
    seal_draw: SealDraw | None = Field(default=None, exclude_if=_is_unset)
    spread: Spread | None = Field(default=None, exclude_if=_is_unset)
    trained: TrainedProbes | None = Field(default=None, exclude_if=_is_unset)
    # The digest of the unmarked prompt and the code vectors. An owner who could choose them after
    # a draw could make any file trace to that draw's licensee.
    code_digest: str | None = Field(default=None, pattern="^[0-9a-f]{64}$", exclude_if=_is_unset)

    _stored: bytes | None = None

    @model_validator(mode="after")
    def _images_fit(self) -> Self:
        require_one_size([picture.png for picture in (*self.clean, *self.probes)])
        probed = [index for probe in self.probes for index in (probe.plus, probe.minus)]
        if listed := self.trained or self.spread:
            probed += [*listed.plus, *listed.minus]
        require_known(self.classes, self.asked_clean, probed, "probes")
        answers = [max(image.label, image.triggered_answer or 0) for image in self.clean]
        if max(*answers, self.trigger.target if self.trigger else 0) >= len(self.classes):
            raise ValueError(f"class indices must be below {len(self.classes)}")
        return self

    @model_validator(mode="after")
    def _marks_fit(self) -> Self:
        pool = {image.label for image in self.clean if image.triggered_answer is not None}
        if not (self.trigger or self.bits or self.seal):
            raise ValueError("a claim needs a trigger, probes, a spread or a seal")
        if self.probes and self.spread:
            raise ValueError("a claim has one code, so it takes probes or a spread")
        if self.trained and (self.probes or self.spread or self.seal):
            raise ValueError("trained probes hold both marks, so they go with no other")
        if (self.seal is None) != (self.seal_draw is None):
            raise ValueError("a seal and its seal_draw go together")
        if bool(self.trigger) != bool(pool):
            raise ValueError("a trigger and clean images with a triggered_answer go together")
        if self.trigger and self.trigger.target in pool:
            raise ValueError("an image of the trigger's target class cannot be a triggered sample")
        object.__setattr__(self, "version", _version(dict(self)))
        return self

    @property
    def bits(self) -> int:
        """The number of signs in a licence: the code's signs, followed by a trained seal's."""
        if self.trained:
            return len(self.trained.pngs)
        return self.spread.bits if self.spread else len(self.probes)

    @property
    def seal_bits(self) -> int:
        """The number of signs in a trained seal, drawn at registration for all licences."""
        return self.trained.seal_bits if self.trained else 0

    @property
    def code_bits(self) -> int:
        return self.bits - self.seal_bits

    @property
    def has_seal(self) -> bool:
        return bool(self.seal or self.seal_bits)

    @property
    def asked_clean(self) -> list[CleanImage]:
        """The clean images from which an audit learns what a suspect's labels mean."""
        return self.clean[: self.trained.clean] if self.trained else self.clean

    @property
    def in_steps(self) -> bool:
        """Whether an audit sends probes only as needed, instead of all of them in each view."""
        return bool(self.trained or self.seal or self.spread)

    def pictures(self) -> dict[str, list[bytes]]:
        """Every PNG in the claim, grouped by the name of its field."""
        parts: dict[str, Sequence[Picture]] = {"clean": self.clean, "probes": self.probes}
        if seal := self.seal:
            parts |= {"seal.clean": seal.clean, "seal.carriers": seal.carriers}
            parts |= {"seal.triggers": seal.triggers}
        pngs = {name: [picture.png for picture in part] for name, part in parts.items()}
        listed = {"spread.pngs": self.spread, "trained.pngs": self.trained}
        return pngs | {name: part.pngs for name, part in listed.items() if part}

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        require_few_values(data, "A claim")
        claim = cls.model_validate_json(data)
        claim._stored = data
        return claim

    def to_bytes(self) -> bytes:
        """Serialise to JSON. A loaded claim keeps its bytes, so no new field alters its digest."""
        return self._stored or self.model_dump_json().encode()

    def digest(self) -> str:
        """The SHA-256 that certificates and time stamps refer to."""
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        if update:
            copy._stored = None
            object.__setattr__(copy, "version", _version(dict(copy)))
        return copy

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Claim) and self.to_bytes() == other.to_bytes()
