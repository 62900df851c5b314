"""The second release's seal: many triggers, whose target classes are then drawn at random.

It is no longer made, but stored claims that have one can always be audited.
"""

import hashlib
import json
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from wvprompt.claims.pictures import (
    MAX_CLASSES,
    MAX_CLEAN,
    ClaimPart,
    Classes,
    CleanImage,
    Index,
    InputSide,
    Picture,
    require_known,
    require_one_size,
    side,
)

MAX_CARRIERS = 16
MAX_TRIGGERS = 128
_DRAW_BYTES = 32  # Random bytes per target: enough to make the modulo bias negligible.


class Carrier(Picture):
    """An ordinary image, on which an audit pastes each trigger with its corner at (left, top)."""

    left: Index
    top: Index


class Sticker(Picture):
    """One of a seal's triggers."""


class SealDraw(ClaimPart):
    """The draw of a seal's targets. An empty nonce means that no verifier took part."""

    nonce: str = Field(default="", pattern="^[0-9a-f]{0,128}$", repr=False)
    receipt: dict[str, Any] | None = Field(
        default=None, repr=False, description="Signed. It restores a draw that was lost."
    )


class Seal(ClaimPart):
    """A seal of triggers. Its p-value depends only on this, the nonce and the suspect's answers."""

    version: Literal[1] = 1
    classes: Classes
    among: list[Index] = Field(min_length=2, max_length=MAX_CLASSES)  # The possible targets.
    clean: list[CleanImage] = Field(min_length=1, max_length=MAX_CLEAN)
    carriers: list[Carrier] = Field(min_length=1, max_length=MAX_CARRIERS)
    triggers: list[Sticker] = Field(min_length=1, max_length=MAX_TRIGGERS)
    input_side: InputSide = None

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if len(set(self.among)) < len(self.among):
            raise ValueError("the classes that targets are drawn among must differ")
        require_known(self.classes, self.clean, self.among, "triggers")
        require_one_size([picture.png for picture in (*self.clean, *self.carriers)])
        room, widest = side(self.carriers[0].png), max(side(each.png) for each in self.triggers)
        if widest >= room or any(max(at.left, at.top) + widest > room for at in self.carriers):
            raise ValueError("every trigger must be smaller than the carriers, and lie within each")
        return self

    def digest(self) -> str:
        """Hash the seal. Trained prompts rely on this and `targets`, so never change either."""

        def sha256(picture: Picture) -> str:
            return hashlib.sha256(picture.png).hexdigest()

        fixed = [
            "wvprompt seal 1",
            self.classes,
            self.among,
            [[sha256(image), image.label] for image in self.clean],
            [[sha256(carrier), carrier.left, carrier.top] for carrier in self.carriers],
            [sha256(trigger) for trigger in self.triggers],
            self.input_side,
        ]
        return hashlib.sha256(json.dumps(fixed, separators=(",", ":")).encode()).hexdigest()

    def targets(self, nonce: str) -> list[int]:
        """A class for each trigger, drawn uniformly and independently from `among`."""
        shake = hashlib.shake_256(f"wvprompt targets 1 {self.digest()} {nonce}".encode())
        stream = shake.digest(_DRAW_BYTES * len(self.triggers))
        return [
            self.among[int.from_bytes(stream[start : start + _DRAW_BYTES]) % len(self.among)]
            for start in range(0, len(stream), _DRAW_BYTES)
        ]

    def stamped(self, trigger: int, carrier: int) -> NDArray[np.uint8]:
        from wvprompt import images  # Licensing loads claims, and need not wait for Pillow.

        at = self.carriers[carrier]
        image = images.decode(at.png)
        image.paste(images.decode(self.triggers[trigger].png), (at.left, at.top))
        return np.asarray(image)
