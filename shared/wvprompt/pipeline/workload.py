"""How a job's work is shared among its stages, so that progress moves about evenly."""

from wvprompt.formats.recipe import Recipe
from wvprompt.marks import embedding, marker, probes
from wvprompt.pipeline.checkpoints import Stage
from wvprompt.prompting.datasets import Dataset
from wvprompt.prompting.prompt import Prompt
from wvprompt.training.trainer import planned_images


def workload(prompt: Prompt, recipe: Recipe, dataset: Dataset, trains: bool) -> dict[Stage, float]:
    """Estimate each stage's work, in order. The unit is one image's forward and backward pass."""
    images = planned_images(recipe, len(dataset.train))
    trained = (recipe.code_bits + recipe.seal_bits) * recipe.trains_marks
    optimised = recipe.code_bits * (not recipe.trains_marks)
    return {
        "prepare": min(len(dataset.everything), 2000),
        "begin": trains * (0 if recipe.deep else len(dataset.train) / 2),
        "train": trains * (0.65 if recipe.deep else 1.3) * images,
        "survey": 200 + 6 * optimised,
        "search": probes.CANDIDATES * trained / 2,
        "mark": 2 * marker.SHOWINGS * trained,
        "embed": 2.5 * optimised * embedding.code_steps(prompt, recipe),
        "assess": trained + 8 * optimised + len(dataset.test) * (6 if optimised else 2),
    }
