"""Every setting of a training job, and the named sets of them."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from wvprompt.errors import InvalidInputError, explain
from wvprompt.formats import backbone_names
from wvprompt.formats.geometry import FormName, Geometry
from wvprompt.formats.prompt_file import MappingName

RecipeName = Literal["default", "quick", "paper"]


# A linear mapping starts out accurate. At higher rates the pixels memorise the training images.
_LINEAR_DEFAULTS = {"learning_rate": 0.003, "noise": 0.01, "images": 4800}


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    backbone: str = backbone_names.DEFAULT
    form: FormName = "frame"
    canvas: int = Field(default=224, ge=32, le=512)
    frame: int | None = Field(default=None, ge=1, description="Unset: 30 pixels for each 224")
    mapping: MappingName = "linear"
    first_classes: bool = Field(default=False, description="RLM takes the first K, not any K")
    seed: int = Field(default=0, ge=0, lt=2**32)

    epochs: int | None = Field(default=None, ge=1, le=1000, description="Unset: go by `images`")
    images: int = Field(default=9600, ge=1, le=10**8, description="How many images to train on")
    batch_size: int = Field(default=32, ge=1, le=1024)
    optimiser: Literal["adam", "sgd"] = "adam"
    learning_rate: float = Field(default=0.03, gt=0, le=1000)
    warmup_steps: int = Field(default=0, ge=0, le=10**6)
    start: Literal["zero", "noise"] = "zero"
    noise: float = Field(default=0.05, ge=0, le=1, description="Shakes the pixels at each step")

    trigger: Literal["secret", "public", "none"] = "secret"
    poisoning_rate: float = Field(default=0.1, gt=0, le=1)
    beta: float = Field(default=0.5, gt=0, le=100)
    target: str | None = Field(default=None, description="The name of the trigger's class")

    code_bits: int = Field(default=184, ge=0, le=512, description="0: no licence code")
    code_steps: int | None = Field(default=None, ge=1, le=2000, description="Unset: by mapping")
    code_strength: float | None = Field(
        default=None, gt=0, le=10, description="1 is the usual. Unset: tuned from its cost"
    )
    licence_cap: int = Field(default=1024, ge=1, le=100_000)

    @property
    def geometry(self) -> Geometry:
        frame = self.frame or round(self.canvas * 30 / 224)
        return Geometry(form=self.form, canvas=self.canvas, frame=frame)

    @model_validator(mode="before")
    @classmethod
    def _defaults_by_mapping(cls, given: Any) -> Any:
        linear = isinstance(given, dict) and given.get("mapping", "linear") == "linear"
        return _LINEAR_DEFAULTS | given if linear else given

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        backbone_names.resolve(self.backbone)
        _ = self.geometry
        return self


RECIPES: dict[RecipeName, dict[str, Any]] = {
    "default": {},
    # The demo's: the paper's method on a canvas with a third of the pixels.
    "quick": {"canvas": 128, "mapping": "flm", "images": 7200},
    "paper": {
        "backbone": backbone_names.SHORT_NAMES["rn50"],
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
    """A named recipe, with some settings changed. An override of None changes nothing."""
    if name not in RECIPES:
        raise InvalidInputError(f"There is no recipe {name!r}. Choose from {', '.join(RECIPES)}.")
    given = {key: value for key, value in overrides.items() if value is not None}
    if "images" in given:
        given.setdefault("epochs", None)
    try:
        return Recipe(**RECIPES[name] | given)
    except ValidationError as error:
        raise InvalidInputError(f"The recipe is wrong: {explain(error)}") from error
