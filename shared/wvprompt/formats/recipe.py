"""Every setting of a training job, and the named sets of them."""

import warnings
from collections.abc import Mapping
from os import PathLike
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from wvprompt.errors import InvalidInputError, explain
from wvprompt.formats import backbone_names
from wvprompt.formats.backbone_folders import name_of
from wvprompt.formats.geometry import Fit, FormName, Geometry
from wvprompt.formats.prompt_file import MappingName
from wvprompt.forms import forms

RecipeName = Literal["default", "quick", "paper"]
Augmentation = Literal["none", "crops", "mirror", "turns"]

MAX_CANVAS = 512
_CANVAS_IN_PATCHES, RANK = 8, 16
_FEWEST_SEAL_BITS, _MOST_SEAL_BITS = 64, 256
# The defaults for a prompt of pixels. Those of a deep prompt are in `Recipe`.
_PIXELS = {
    "backbone": backbone_names.DEFAULT,
    "form": "frame",
    "canvas": 224,
    "mapping": "linear",
    "images": 9600,
    "batch_size": 32,
    "learning_rate": 0.03,
    "noise": 0.05,
    "beta": 0.5,
    "augmentation": "none",
    "adapt": False,
    "seal": False,
}
# A trained mapping starts out accurate. At higher rates the pixels memorise the training images.
_PIXELS_AND_TRAINED_MAPPING = {"learning_rate": 0.003, "noise": 0.01, "images": 4800}
_OPTIMISED_BITS = 184
# Settings of the marks of release 0.2. Stored recipes have them, and they no longer mean anything.
RETIRED = ("seal_rate", "code", "code_probes")


class Recipe(BaseModel):
    """Training settings. The defaults are a deep prompt's, and differ for a pixel prompt."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    backbone: str = backbone_names.DEFAULT_TRANSFORMER
    form: FormName = "lora"
    canvas: int = Field(default=112, ge=32, le=MAX_CANVAS)
    frame: int | None = Field(default=None, ge=1, description="Unset: 30 pixels for each 224")
    tokens: int | None = Field(default=None, ge=1, le=256, description="At each layer. Unset: 8")
    rank: int | None = Field(
        default=None, ge=1, le=256, description="The rank of `lora`. Unset: 16"
    )
    blocks: int | None = Field(
        default=None,
        ge=1,
        le=256,
        description="How many of a transformer's first blocks to use. Unset: all",
    )
    fit: Fit = Field(default="squash", description="How an image that is not square becomes so")
    mapping: MappingName = "head"
    first_classes: bool = Field(default=False, description="RLM takes the first K, not any K")
    seed: int = Field(default=0, ge=0, lt=2**32)

    epochs: int | None = Field(default=None, ge=1, le=1000, description="Unset: go by `images`")
    images: int = Field(default=10_000, ge=1, le=10**8, description="How many images to train on")
    batch_size: int = Field(default=16, ge=1, le=1024)
    optimiser: Literal["adam", "sgd"] = "adam"
    learning_rate: float = Field(default=forms()["lora"].rate, gt=0, le=1000)
    warmup_steps: int = Field(default=0, ge=0, le=10**6)
    start: Literal["zero", "noise"] = "zero"
    noise: float = Field(default=0, ge=0, le=1, description="Added to the form at each step")
    augmentation: Literal["auto", "none", "crops", "mirror", "turns"] = Field(
        default="auto", description="Each adds to the one before. auto: as validation images allow"
    )

    adapt: bool = Field(
        default=True,
        description="Fit the canvas, blocks and rate to the task. Off with a canvas or rate",
    )

    trigger: Literal["secret", "public", "none"] = "secret"
    poisoning_rate: float = Field(default=0.1, gt=0, le=1)
    beta: float = Field(default=0.1, gt=0, le=100)
    target: str | None = Field(default=None, description="The name of the trigger's class")

    seal: bool = Field(default=True, description="Bits that every copy shares, beside its code")
    code_bits: int = Field(default=512, ge=0, le=1024, description="0: no licence code")
    code_steps: int | None = Field(
        default=None, ge=1, le=2000, description="Steps for optimised probes. Unset: by mapping"
    )
    code_strength: float | None = Field(
        default=None, gt=0, le=10, description="1 is the usual. Unset: tuned from its cost"
    )
    licence_cap: int = Field(default=1024, ge=1, le=100_000)

    @property
    def geometry(self) -> Geometry:
        """The geometry, without a deep form's layers and width, which the backbone sets."""
        frame = 1 if self.deep else self.frame or round(self.canvas * 30 / 224)
        sizes = {"canvas": self.canvas, "frame": frame, "tokens": self.tokens or 0}
        sizes |= {"rank": self.rank or RANK * (self.form == "lora"), "blocks": self.blocks or 0}
        return Geometry.model_validate({"form": self.form, "fit": self.fit} | sizes)

    @property
    def deep(self) -> bool:
        return forms()[self.form].deep

    @property
    def trains_marks(self) -> bool:
        """Whether its marks are trained into each copy. Otherwise it has optimised probes."""
        return self.deep or self.seal

    @property
    def seal_bits(self) -> int:
        """The seal has half as many bits as the code, within limits."""
        bits = max(self.code_bits // 2, _FEWEST_SEAL_BITS) if self.code_bits else _MOST_SEAL_BITS
        return min(bits, _MOST_SEAL_BITS) * self.seal

    @model_validator(mode="before")
    @classmethod
    def _defaults_by_kind(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = {name: value for name, value in given.items() if name not in RETIRED}
        usual: dict[str, Any] = {}
        if _asks_for_pixels(given):
            trained = given.get("mapping", "linear") in ("linear", "head")
            usual = _PIXELS | (_PIXELS_AND_TRAINED_MAPPING if trained else {})
            if str(given.get("seal")).lower() not in ("true", "1", "yes", "on"):
                usual["code_bits"] = _OPTIMISED_BITS
        elif given.get("form", "tokens" if given.get("tokens") else None) == "tokens":
            usual = {"form": "tokens", "tokens": 8}
            given = {name: value for name, value in given.items() if name != "tokens" or value}
        if (form := forms().get(str((usual | given).get("form")))) and form.deep:
            usual["learning_rate"] = form.rate
        if given.keys() & {"canvas", "learning_rate"}:
            usual["adapt"] = False
        backbone = str((usual | given).get("backbone", backbone_names.DEFAULT_TRANSFORMER))
        if "canvas" not in usual and (patch := backbone_names.patch_size(backbone)):
            usual["canvas"] = min(_CANVAS_IN_PATCHES * patch, 224)
            if "backbone" not in given and str(canvas := given.get("canvas")).isdecimal():
                # A user who names no backbone cannot be expected to know its patch size.
                given = given | {"canvas": _in_whole_patches(int(str(canvas)), patch)}
        usual.setdefault("canvas", 224)  # The usual patch sizes all divide 224.
        return usual | given

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        backbone_names.resolve(self.backbone)
        _ = self.geometry
        if self.deep and self.frame:
            raise ValueError(f"the form {self.form} has no frame")
        if self.adapt and not self.deep:
            raise ValueError("only a deep form can adapt its rate and canvas")
        if self.deep and self.mapping not in ("head", "linear"):
            raise ValueError(f"the form {self.form} needs the mapping `head` or `linear`")
        if self.blocks and not self.deep:
            raise ValueError("only a deep form can keep fewer blocks")
        return self


def _in_whole_patches(canvas: int, patch: int) -> int:
    larger = canvas + -canvas % patch
    return larger if larger <= MAX_CANVAS else canvas - canvas % patch


def _asks_for_pixels(given: dict[str, Any]) -> bool:
    if (form := given.get("form")) is not None:
        return str(form) in forms() and not forms()[form].deep
    return not (given.get("tokens") or given.get("rank") or given.get("blocks")) and bool(
        given.get("frame")
        or _of_the_paper(given)
        or ("backbone" in given and not backbone_names.is_transformer(str(given["backbone"])))
    )


def _of_the_paper(given: Mapping[str, Any]) -> list[str]:
    """The names of the given settings that imply the paper's method without naming a form."""
    usual = {"first_classes": False, "code_steps": None, "mapping": "head"}
    usual |= {"optimiser": "adam", "start": "zero"}
    return [name for name, value in usual.items() if (given.get(name) or value) != value]


def switch_warning(name: str | None, given: Mapping[str, Any]) -> str | None:
    """Return a warning if a change to the default recipe implicitly selects a pixel prompt."""
    given = {key: value for key, value in given.items() if value is not None}
    if name not in (None, "default") or {"form", "frame"} & {*given} or not _asks_for_pixels(given):
        return None
    cause = ", ".join(_of_the_paper(given)) or "backbone"
    return (
        f"Because of your {cause}, this job trains a frame of pixels, and not the default deep "
        "prompt. A frame is less accurate, is on ResNet-18 unless you name a backbone, and has no "
        "seal unless you ask for one. Set `form` to choose for yourself."
    )


RECIPES: dict[RecipeName, dict[str, Any]] = {
    "default": {},
    # The paper's method on a canvas with a third of the pixels.
    "quick": {"form": "frame", "canvas": 128, "mapping": "flm", "images": 7200},
    "paper": {
        "backbone": backbone_names.SHORT_NAMES["rn50"],
        "form": "frame",
        "mapping": "flm",
        "first_classes": True,
        "epochs": 100,
        "batch_size": 128,
        "optimiser": "sgd",
        "learning_rate": 40,
        "warmup_steps": 1000,
        "start": "noise",
        "noise": 0,
        "trigger": "public",
        "beta": 1,
        "code_steps": 100,
    },
}


def make_recipe(name: str = "default", **overrides: Any) -> Recipe:
    """A named recipe, with some settings changed. `backbone` may be a folder of this machine."""
    if isinstance(backbone := overrides.get("backbone"), str | PathLike):
        overrides["backbone"] = name_of(backbone)
    if warning := switch_warning(name, overrides):
        warnings.warn(warning, stacklevel=2)
    return named_recipe(name, overrides)


def named_recipe(name: str, overrides: Mapping[str, Any]) -> Recipe:
    """Like `make_recipe`, but safe for requests: it reads no folder. Values of None are ignored."""
    if name not in RECIPES:
        raise InvalidInputError(f"There is no recipe {name!r}. Choose from {', '.join(RECIPES)}.")
    given = {key: value for key, value in overrides.items() if value is not None}
    if retired := [key for key in RETIRED if key in given]:
        raise InvalidInputError(
            f"Marks are now trained into each copy, so leave out: {', '.join(retired)}. Their "
            "size and strength are `code_bits` and `code_strength`."
        )
    if "images" in given:
        given.setdefault("epochs", None)
    try:
        return Recipe(**RECIPES[name] | given)
    except ValidationError as error:
        raise InvalidInputError(f"The recipe is wrong: {explain(error)}") from error
