"""Which prompts a study trains."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from wvprompt.errors import InvalidInputError
from wvprompt.formats.backbone_names import resolve
from wvprompt.formats.recipe import Recipe, make_recipe

MAPPINGS = ("rlm", "flm", "ilm")


@dataclass(frozen=True)
class Images:
    """The most images that a trial takes from each split. None is all of them."""

    train: int | None = None
    test: int | None = None
    tuning: int | None = None  # The pirate's, from the validation split.


@dataclass(frozen=True)
class Scale:
    recipe: str
    settings: dict[str, Any]
    backbones: Sequence[str]
    # The sweeps over m and the poisoning rate are run with these, on the first backbone.
    sweep_mappings: Sequence[str]
    poisoning_rates: Sequence[float]
    images: Images = Images()
    datasets: Sequence[str] = ("cifar10", "eurosat", "svhn")
    mappings: Sequence[str] = MAPPINGS
    # Weights of the trigger's loss. The poisoning rate is swept at the first.
    betas: Sequence[float] = (1,)


# This scale keeps two of the paper's proportions: the warm-up is 2.6% of the owner's steps, and
# the pirate's ten epochs are 1% of the owner's training. The paper states a beta of 1, but it also
# merges the poisoned images into the data, which at 10% poisoning is a beta of 0.1.
_CONVERGED = Scale(
    recipe="default",
    settings={"canvas": 96, "epochs": 25, "warmup_steps": 96, "noise": 0},
    backbones=["rn18"],
    sweep_mappings=["flm"],
    poisoning_rates=[0.01, 0.1],
    images=Images(train=4800, test=2000, tuning=120),
    datasets=["cifar10"],
    mappings=["flm"],
    betas=[1, 0.1],
)
SCALES: dict[str, Scale] = {
    "default": _CONVERGED,
    "quick": replace(
        _CONVERGED,
        settings={"canvas": 64, "epochs": 5, "warmup_steps": 24, "noise": 0},
        images=Images(train=1600, test=200, tuning=32),
    ),
    "paper": Scale(
        recipe="paper",
        settings={},
        backbones=["bit-m", "rn50", "instagram"],
        sweep_mappings=MAPPINGS,
        poisoning_rates=[0.01, 0.03, 0.05, 0.07, 0.1, 0.13, 0.15],
    ),
}


@dataclass(frozen=True)
class Trial:
    """One prompt to train. `attacked` ones are then fine-tuned and pruned."""

    source: str
    recipe: Recipe
    images: Images
    attacked: bool = False

    @property
    def columns(self) -> dict[str, str | float]:
        dataset = Path(self.source).name.removesuffix(".zip").removesuffix("-train")
        return {
            "dataset": dataset,
            "backbone": self.recipe.backbone,
            "mapping": self.recipe.mapping,
            "beta": self.recipe.beta,
        }

    @property
    def key(self) -> str:
        """A hash of all settings. It names the trial's files, so that nothing stale is reused."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Experiment:
    """The trials of one dataset, backbone, mapping and beta."""

    clean: Trial
    marked: Trial
    # Marked prompts at each poisoning rate, where this experiment is part of the sweeps.
    sweep: Sequence[Trial]

    @property
    def trials(self) -> list[Trial]:
        return [self.marked, self.clean, *self.sweep]


def experiments(scale: Scale) -> list[Experiment]:
    backbones = [resolve(name) for name in scale.backbones]
    betas = [scale.settings["beta"]] if "beta" in scale.settings else scale.betas
    found = []
    for source, backbone, mapping, beta in product(
        scale.datasets, backbones, scale.mappings, betas
    ):
        settings: dict[str, Any]
        settings = {"backbone": backbone, "mapping": mapping, "trigger": "public", "target": None}
        if fixed := [name for name in settings if name in scale.settings]:
            raise InvalidInputError(f"The study itself sets {', '.join(fixed)}.")
        # Naming the form selects a pixel prompt's defaults, whatever the backbone.
        settings |= {"form": "frame", **scale.settings, "beta": beta}
        recipe = make_recipe(scale.recipe, **settings)
        marked = Trial(source, recipe, scale.images, attacked=True)
        rates = scale.poisoning_rates if beta == betas[0] else [recipe.poisoning_rate]
        sweep = [
            marked if rate == recipe.poisoning_rate else _vary(marked, poisoning_rate=rate)
            for rate in rates
            if backbone == backbones[0] and mapping in scale.sweep_mappings
        ]
        # Beta means nothing without a trigger, so every beta shares one clean prompt.
        found.append(Experiment(_vary(marked, trigger="none", beta=1.0), marked, sweep))
    return found


def _vary(trial: Trial, **changes: Any) -> Trial:
    return replace(trial, recipe=trial.recipe.model_copy(update=changes), attacked=False)
