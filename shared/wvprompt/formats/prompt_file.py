"""The servable prompt file. It needs no torch, and a licensed copy tells nothing of its marks."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from wvprompt.errors import InvalidInputError
from wvprompt.formats.backbone_names import OWN
from wvprompt.formats.container import Tensors, pack, unpack
from wvprompt.formats.geometry import Geometry
from wvprompt.forms.base import Form

MAX_BYTES = 384 * 2**20  # Room for a whole ViT-Base.
_MAX_HEADER_BYTES = 8 * 2**20
MAX_CLASSES = 1000
# Far above anything that training gives, and low enough that no backbone overflows.
MAX_MAGNITUDE = 1e6

MappingName = Literal["rlm", "flm", "ilm", "blm", "linear", "head"]
# Why no audit can trace a file: no verifier drew its signs (rehearsal), or it has none (uncoded).
Untraceable = Literal["rehearsal", "uncoded"]
WEIGHTED_MAPPINGS = ("blm", "linear", "head")
_GEOMETRY_OF_VERSION_2 = {"fit", "imagenet_colours", "layers", "width", "tokens"}


class Header(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal["prompt"] = "prompt"
    version: Literal[1] = 1
    backbone: str = Field(min_length=1, max_length=200)
    backbone_digest: str = Field(pattern=r"^sha256:[0-9a-f]{64}$")
    classes: list[Annotated[str, Field(min_length=1, max_length=255)]] = Field(
        min_length=2, max_length=MAX_CLASSES
    )
    geometry: Geometry
    mapping: MappingName

    @field_validator("classes")
    @classmethod
    def _distinct(cls, classes: list[str]) -> list[str]:
        if len(set(classes)) < len(classes):
            raise ValueError("two classes have the same name")
        return classes

    @model_validator(mode="after")
    def _named_for_its_form(self) -> Self:
        """A service allows a backbone by its name, so the name must tell what will be run."""
        owns = {self.geometry.form == "model", bool(self.geometry.architecture)}
        if owns != {bool(OWN.fullmatch(self.backbone))}:
            raise ValueError("the form `model`, and no other, has an architecture as its backbone")
        return self

    @property
    def pooled(self) -> bool:
        """Whether its mapping reads the backbone's features, and not its logits."""
        return self.mapping == "head"


class _FileHeader(Header):
    """
    Version 2 adds `untraceable`, the head, and deep forms. Version 3 adds the form `lora`, and
    keeping fewer blocks. A file is written byte for byte as the oldest version that can hold it.
    """

    version: Literal[1, 2, 3] = 3  # type: ignore[assignment]
    untraceable: Untraceable | None = Field(None, exclude_if=lambda value: value is None)


@dataclass(frozen=True, eq=False)
class PromptFile:
    """
    A prompt as it is stored. The form names its own tensors. The mapping is either `sources`, int64
    [classes], or `weight`, float32 [classes, source classes], with `bias`, float32 [classes].
    """

    header: Header
    tensors: Tensors
    untraceable: Untraceable | None = None

    def __post_init__(self) -> None:
        count = len(self.header.classes)
        expected = {name: ("float32", shape) for name, shape in self.form.shapes().items()}
        if self.header.mapping in WEIGHTED_MAPPINGS:
            sources = np.shape(self.tensors.get("weight", ()))[-1:]
            expected |= {"weight": ("float32", (count, *sources)), "bias": ("float32", (count,))}
        else:
            expected["sources"] = ("int64", (count,))
        if self.tensors.keys() != expected.keys():
            raise InvalidInputError(f"This prompt must hold exactly the tensors {list(expected)}.")
        for name, (dtype, shape) in expected.items():
            tensor = self.tensors[name]
            if tensor.dtype != dtype or tensor.shape != shape or not tensor.size:
                raise InvalidInputError(
                    f"The prompt's `{name}` has the wrong type or shape: "
                    f"{tensor.dtype} {list(tensor.shape)}, where it needs {dtype} {list(shape)}."
                )
            if not (np.abs(tensor) <= MAX_MAGNITUDE).all():
                raise InvalidInputError(
                    f"The prompt's `{name}` holds NaN, or a value beyond {MAX_MAGNITUDE:g}."
                )
        if "sources" in self.tensors and self.tensors["sources"].min() < 0:
            raise InvalidInputError("The prompt's `sources` holds a negative class.")

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        stored, tensors = unpack(data, _FileHeader, MAX_BYTES, _MAX_HEADER_BYTES)
        header = Header(**stored.model_dump(exclude={"version", "untraceable"}))
        return cls(header, tensors, stored.untraceable)

    def to_bytes(self) -> bytes:
        fields = self.header.model_dump(exclude={"version"})
        newer = fields["geometry"].keys() - {"form", "canvas", "frame", "crop"}
        if not (self.untraceable or self.header.pooled or newer):
            return pack(self.header, self.tensors)
        fields["version"] = 2 if newer <= _GEOMETRY_OF_VERSION_2 else 3
        return pack(_FileHeader(**fields, untraceable=self.untraceable), self.tensors)

    def require_servable(self) -> None:
        if self.untraceable == "rehearsal":
            raise InvalidInputError(
                "This is a rehearsal copy, which no audit can trace. Get a licensed one with "
                '`wvprompt license FILE "LICENSEE" --out COPY`, or from the prompt\'s page.'
            )

    def with_tensors(self, **tensors: NDArray[Any]) -> Self:
        typed = {name: tensor.astype(self.tensors[name].dtype) for name, tensor in tensors.items()}
        return replace(self, tensors={**self.tensors, **typed})

    @property
    def form(self) -> Form:
        return self.header.geometry.make_form()

    def learned(self) -> Tensors:
        """The tensors that a code or an attack can change: every matrix of floats."""
        return {name: t for name, t in self.tensors.items() if t.ndim > 1 and t.dtype.kind == "f"}

    def reads(self, sources: int) -> bool:
        """Whether the mapping suits a backbone with `sources` outputs."""
        if self.header.mapping in WEIGHTED_MAPPINGS:
            return bool(self.tensors["weight"].shape[1] == sources)
        return bool(self.tensors["sources"].max() < sources)

    def picture(self) -> NDArray[np.uint8]:
        return self.form.picture(self.tensors)
