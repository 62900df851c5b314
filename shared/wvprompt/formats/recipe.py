"""Every setting of a training job, and the named sets of them."""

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

_CANVAS_IN_PATCHES = 8
# What a setting is, where it is not given, for each kind of prompt. `Recipe` has the deep ones'.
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
    "code": "optimised",
}
# A trained mapping starts out accurate. At higher rates the pixels memorise the training images.
_PIXELS_AND_TRAINED_MAPPING = {"learning_rate": 0.003, "noise": 0.01, "images": 4800}
_TOKENS = {"tokens": 8, "learning_rate": 0.05}
_BITS = {"spread": 1024, "optimised": 184}


class Recipe(BaseModel):
    """The defaults are a deep prompt's. Asking for a frame or a mapping of logits changes them."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    backbone: str = backbone_names.DEFAULT_TRANSFORMER
    form: FormName = "scale_shift"
    canvas: int = Field(default=112, ge=32, le=512)
    frame: int | None = Field(default=None, ge=1, description="Unset: 30 pixels for each 224")
    tokens: int | None = Field(default=None, ge=1, le=256, description="At each layer. Unset: 8")
    fit: Fit = Field(default="squash", description="How an image that is not square becomes so")
    mapping: MappingName = "head"
    first_classes: bool = Field(default=False, description="RLM takes the first K, not any K")
    seed: int = Field(default=0, ge=0, lt=2**32)

    epochs: int | None = Field(default=None, ge=1, le=1000, description="Unset: go by `images`")
    images: int = Field(default=10_000, ge=1, le=10**8, description="How many images to train on")
    batch_size: int = Field(default=16, ge=1, le=1024)
    optimiser: Literal["adam", "sgd"] = "adam"
    learning_rate: float = Field(default=0.002, gt=0, le=1000)
    warmup_steps: int = Field(default=0, ge=0, le=10**6)
    start: Literal["zero", "noise"] = "zero"
    noise: float = Field(default=0, ge=0, le=1, description="Shakes the form at each step")
    augmentation: Literal["auto", "none", "crops", "mirror", "turns"] = Field(
        default="auto", description="Each adds to the one before. auto: as validation images allow"
    )

    adapt: bool = Field(
        default=True, description="Fit the rate and canvas to the task. Off where either is given"
    )

    trigger: Literal["secret", "public", "none"] = "secret"
    poisoning_rate: float = Field(default=0.1, gt=0, le=1)
    beta: float = Field(default=0.1, gt=0, le=100)
    target: str | None = Field(default=None, description="The name of the trigger's class")

    seal: bool = Field(default=True, description="Many triggers, whose targets a verifier draws")
    seal_rate: float = Field(default=0.5, gt=0, description="Times the learning rate")

    code: Literal["spread", "optimised"] = Field(
        default="spread", description="Read from ordinary doubtful images, or from optimised ones"
    )
    code_probes: int = Field(default=4096, ge=16, le=8192, description="Of a spread code")
    code_bits: int = Field(default=1024, ge=0, le=1024, description="0: no licence code")
    code_steps: int | None = Field(
        default=None, ge=1, le=2000, description="Of optimised probes. Unset: by mapping"
    )
    code_strength: float | None = Field(
        default=None, gt=0, le=10, description="1 is the usual. Unset: tuned from its cost"
    )
    licence_cap: int = Field(default=1024, ge=1, le=100_000)

    @property
    def geometry(self) -> Geometry:
        """A deep form's layers and width are the backbone's to fill in."""
        frame = 1 if self.deep else self.frame or round(self.canvas * 30 / 224)
        sizes = {"canvas": self.canvas, "frame": frame, "tokens": self.tokens or 0}
        return Geometry.model_validate({"form": self.form, "fit": self.fit} | sizes)

    @property
    def deep(self) -> bool:
        return forms()[self.form].deep

    @model_validator(mode="before")
    @classmethod
    def _defaults_by_kind(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        usual: dict[str, Any] = {}
        if _asks_for_pixels(given):
            trained = given.get("mapping", "linear") in ("linear", "head")
            usual = _PIXELS | (_PIXELS_AND_TRAINED_MAPPING if trained else {})
        elif given.get("form", "tokens" if given.get("tokens") else None) == "tokens":
            usual = _TOKENS | {"form": "tokens"}
            given = {name: value for name, value in given.items() if name != "tokens" or value}
        if given.keys() & {"canvas", "learning_rate"}:
            usual["adapt"] = False
        backbone = str((usual | given).get("backbone", backbone_names.DEFAULT_TRANSFORMER))
        if "canvas" not in usual and (patch := backbone_names.patch_size(backbone)):
            usual["canvas"] = min(_CANVAS_IN_PATCHES * patch, 224)
            if "backbone" not in given and str(canvas := given.get("canvas")).isdecimal():
                # Whoever names no backbone cannot be expected to know its patches.
                given = given | {"canvas": _in_whole_patches(int(str(canvas)), patch)}
        usual.setdefault("canvas", 224)  # Which the usual sizes of patch all divide.
        code = str((usual | given).get("code", "spread"))
        return usual | {"code_bits": _BITS.get(code, 0)} | given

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
        if (self.seal or self.code == "spread") and self.mapping not in ("head", "linear"):
            raise ValueError("a seal or a spread code needs the mapping `head` or `linear`")
        if self.code == "optimised" and (self.deep or self.code_bits > 512):
            raise ValueError("optimised probes need a form of pixels, and at most 512 code bits")
        return self


def _in_whole_patches(canvas: int, patch: int) -> int:
    larger = canvas + -canvas % patch
    return larger if larger <= 512 else canvas - canvas % patch


def _asks_for_pixels(given: dict[str, Any]) -> bool:
    if (form := given.get("form")) is not None:
        return str(form) in forms() and not forms()[form].deep
    return not given.get("tokens") and bool(
        given.get("frame")
        or given.get("first_classes")
        or given.get("code_steps")
        or given.get("mapping", "head") != "head"
        or given.get("optimiser", "adam") != "adam"
        or given.get("start", "zero") != "zero"
        or ("backbone" in given and not backbone_names.is_transformer(str(given["backbone"])))
    )


RECIPES: dict[RecipeName, dict[str, Any]] = {
    "default": {},
    # The demo's: the paper's method on a canvas with a third of the pixels.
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
    return named_recipe(name, overrides)


def named_recipe(name: str, overrides: Mapping[str, Any]) -> Recipe:
    """For settings that may come from a request, so it reads no folder. None changes nothing."""
    if name not in RECIPES:
        raise InvalidInputError(f"There is no recipe {name!r}. Choose from {', '.join(RECIPES)}.")
    given = {key: value for key, value in overrides.items() if value is not None}
    if "images" in given:
        given.setdefault("epochs", None)
    try:
        return Recipe(**RECIPES[name] | given)
    except ValidationError as error:
        raise InvalidInputError(f"The recipe is wrong: {explain(error)}") from error
