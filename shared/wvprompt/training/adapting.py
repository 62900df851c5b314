"""Chooses a deep prompt's canvas, blocks and rate, by how well a linear probe does its task."""

from typing import Any

from wvprompt.backbones.backbone import Backbone
from wvprompt.formats.recipe import MAX_CANVAS, Recipe
from wvprompt.progress import Progress, silent
from wvprompt.prompting.datasets import Dataset
from wvprompt.prompting.prompt import Prompt
from wvprompt.training.linear_probe import LinearProbe

SHORT = 2 / 3  # The share of its blocks that a shortened backbone keeps.
# A larger canvas, or keeping the last blocks, adds 50% or more to the work. So each must cut the
# linear probe's error by at least this share.
WORTH_IT = 0.1
LARGE_CANVAS, SHORT_CANVAS, SMALL_CANVAS = 1.5, 0.875, 0.625  # Times the usual side.
UNSUITED_ERROR = 0.2
SLOW_RATE, FAST_RATE, MORE_IMAGES = 0.55, 1.75, 1.4


def adapted(
    prompt: Prompt, dataset: Dataset, recipe: Recipe, progress: Progress = silent
) -> tuple[dict[str, Any], LinearProbe]:
    """Return the settings to change, and the best linear probe that was tried.

    1. Large enough images get a larger canvas, if the linear probe gains from that.
    2. If the last blocks help, the backbone already knows the task. The prompt keeps all blocks,
       and trains at a low rate, since large steps would spoil the features.
    3. Otherwise the last blocks are dropped. If the linear probe also does badly, the features must
       be relearned at a high rate. Small images then gain more from extra steps than enlargement.
    """
    transformer = Backbone.load(prompt.header.backbone).transformer
    assert transformer

    def canvas(times: float) -> int:
        patches = min(
            round(times * recipe.canvas / transformer.patch), MAX_CANVAS // transformer.patch
        )
        return patches * transformer.patch

    short = round(SHORT * transformer.layers)
    probe, changes = LinearProbe(prompt, dataset, recipe.canvas, progress), dict[str, Any]()
    large = canvas(LARGE_CANVAS)
    side = dataset.typical_side()
    if side >= large:  # 1
        larger = LinearProbe(prompt, dataset, large, progress)
        before, after = (min(each.error(), each.error(short)) for each in (probe, larger))
        if after < (1 - WORTH_IT) * before:
            probe, changes["canvas"] = larger, large
    if probe.error() < (1 - WORTH_IT) * probe.error(short):  # 2
        return changes | {"learning_rate": SLOW_RATE * recipe.learning_rate}, probe
    changes = {"canvas": canvas(SHORT_CANVAS), "blocks": recipe.blocks or short} | changes  # 3
    if probe.error(short) > UNSUITED_ERROR:
        changes["learning_rate"] = FAST_RATE * recipe.learning_rate
        if 2 * side <= canvas(SMALL_CANVAS):
            changes["canvas"] = canvas(SMALL_CANVAS)
            if recipe.images == Recipe().images:  # Otherwise the user chose the length.
                changes["images"] = round(MORE_IMAGES * recipe.images)
    return changes, probe
