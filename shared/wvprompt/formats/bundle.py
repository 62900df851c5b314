"""The owner's secrets: the unmarked prompt, its claim, and what makes its copies. Never served."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, ValidationError

from wvprompt.claims.claim import Claim
from wvprompt.claims.draws import draw_signs
from wvprompt.errors import ConflictError, InvalidInputError, explain
from wvprompt.formats.code import Code
from wvprompt.formats.container import pack, prefixed, under, unpack
from wvprompt.formats.dataset_options import DatasetOptions
from wvprompt.formats.marking import Marking
from wvprompt.formats.prompt_file import Header, PromptFile
from wvprompt.formats.recipe import Recipe
from wvprompt.formats.report import THUMBNAIL_SIDE, Report

MAX_BYTES = 2**31


def bundle_path(prompt_path: Path) -> Path:
    """Where the bundle of a prompt file lies."""
    return prompt_path.with_name(prompt_path.name.removesuffix(".safetensors") + ".bundle")


class _Header(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal["bundle"] = "bundle"
    version: Literal[1, 2, 3] = 3  # 2 adds deep prompts, and 3 trained marks.
    prompt: Header
    recipe: Recipe
    report: Report
    data: str | None = None
    data_options: DatasetOptions = DatasetOptions()


@dataclass(frozen=True, eq=False)
class Bundle:
    prompt: PromptFile
    # Empty unless copies are made by adding vectors, as for a frame or a bundle of version 2.
    code: Code
    # None for a prompt that was trained with neither mark.
    claim: Claim | None
    recipe: Recipe
    report: Report
    # The dataset's location, if known, so that later commands need not ask for it.
    data: str | None = None
    data_options: DatasetOptions = field(default_factory=DatasetOptions)
    # Set if its marks are trained into each copy, by `pipeline.copying.CopyJob`.
    marking: Marking | None = None
    # The hashes of the images that this prompt and its earlier versions were trained on, if known.
    trained_on: NDArray[np.int64] | None = None
    # One thumbnail for each mistake in `report.worst`.
    thumbnails: NDArray[np.uint8] | None = None

    @property
    def bits(self) -> int:
        """How many signs a licence has. With none, there are no copies to license."""
        return self.claim.bits if self.claim else 0

    def options_for(self, data: str | Path, **given: str | None) -> dict[str, Any]:
        """The options for opening `data`: `given`, or else training's for the same dataset."""
        same = self.data in (str(data), str(Path(data).expanduser().resolve()))
        return self.data_options.model_dump() if same and not any(given.values()) else given

    def copy(self, signs: Sequence[int]) -> PromptFile:
        """The copy that carries `signs`. Only signs that a verifier drew can be certified."""
        if self.marking:
            raise InvalidInputError(
                "A copy of this prompt has to be trained. `Licensor.license` makes and keeps one."
            )
        return self.code.copy(self.prompt, signs)

    def rehearsal_copy(self) -> PromptFile:
        """Return a copy for measurements, which is flagged as untraceable."""
        if self.marking:
            copy = self.prompt.with_tensors(**self.marking.rehearsal)
            return replace(copy, untraceable="rehearsal")
        copy = self.copy(draw_signs(self.code.bits))
        return replace(copy, untraceable="rehearsal" if self.code.bits else "uncoded")

    def to_bytes(self) -> bytes:
        header = _Header(
            prompt=self.prompt.header,
            recipe=self.recipe,
            report=self.report,
            data=self.data,
            data_options=self.data_options,
        )
        tensors = {**prefixed("prompt", self.prompt.tensors), **prefixed("code", self.code.tensors)}
        if self.marking:
            tensors |= prefixed("marking", self.marking.tensors())
        known = {"trained_on": self.trained_on, "thumbnails": self.thumbnails}
        tensors |= {name: tensor for name, tensor in known.items() if tensor is not None}
        if self.claim:  # Stored as a tensor, as it may be too large for a safetensors header.
            tensors["claim"] = np.frombuffer(self.claim.to_bytes(), np.uint8)
        return pack(header, tensors)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        header, tensors = unpack(data, _Header, MAX_BYTES)
        prompt = PromptFile(header.prompt, under("prompt", tensors))
        code, claim = Code(under("code", tensors)), None
        if "claim" in tensors:
            try:
                claim = Claim.from_bytes(tensors["claim"].tobytes())
            except ValidationError as error:
                raise InvalidInputError(
                    f"The bundle's claim is damaged: {explain(error)}"
                ) from error
        marking = None
        if claim and claim.trained:
            marking = Marking.from_tensors(under("marking", tensors))
            fits = not code.tensors and marking.fits(prompt, claim.bits)
        else:
            fits = code.fits(prompt) and code.bits == (claim.bits if claim else 0)
        if not fits:
            raise InvalidInputError("The bundle's code does not fit its prompt and claim.")
        thumbnails, count = tensors.get("thumbnails"), len(header.report.worst)
        found = None if thumbnails is None else (thumbnails.dtype.name, thumbnails.shape)
        if (count or found) and found != ("uint8", (count, THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3)):
            raise InvalidInputError("The bundle's thumbnails do not fit its report.")
        kept = header.recipe, header.report, header.data, header.data_options
        return cls(prompt, code, claim, *kept, marking, tensors.get("trained_on"), thumbnails)


def find_bundle(path: Path) -> Path | None:
    """`path` itself if it is a bundle, or else the bundle beside that prompt file."""
    found = path if path.suffix == ".bundle" else bundle_path(path)
    return found if found.is_file() else None


def load_bundle(path: str | Path) -> Bundle:
    """Load a bundle from its own path, or from the path of the prompt file beside it."""
    path = Path(path)
    if (found := find_bundle(path)) is None:
        raise InvalidInputError(
            f"There is no bundle for {path}. Keep the one that training wrote beside it, or give "
            "the prompt a licence code with `wvprompt train DATA --from FILE --out NEW`."
        )
    bundle = Bundle.from_bytes(found.read_bytes())
    beside = found != path and path.is_file()
    if beside and PromptFile.from_bytes(path.read_bytes()).header != bundle.prompt.header:
        raise ConflictError(f"{found} is the bundle of another prompt than {path}. Rename one.")
    return bundle


def load_source(path: str | Path) -> Bundle | PromptFile:
    """Load a job's starting point: a prompt file's bundle if it has one, or else the file."""
    path = Path(path)
    return load_bundle(path) if find_bundle(path) else PromptFile.from_bytes(path.read_bytes())
