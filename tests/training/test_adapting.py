import dataclasses

import pytest

from tests.factories import TINY_VIT
from wvprompt.formats.recipe import make_recipe
from wvprompt.pipeline.stages import TrainingJob
from wvprompt.prompting.datasets import open_dataset


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "augmentation", "chosen"),
    [
        ("eurosat", "none", (128, 0.0008, 0.4, 10_000)),
        ("eurosat", "turns", (128, 0.0008, 0.875, 10_000)),
        ("svhn", "none", (80, 0.002, 0.5, 14_000)),
    ],
)
def test_a_job_fits_itself_to_its_task_and_resumes_so(test_data, data, augmentation, chosen):
    dataset = open_dataset(test_data / f"{data}-test.zip")
    dataset = dataclasses.replace(dataset, train=dataset.train.take(slice(600)))
    recipe = make_recipe(backbone=TINY_VIT, augmentation=augmentation)
    job = TrainingJob(dataset, recipe)
    job.advance()
    for each in (job, TrainingJob(dataset, recipe, job.checkpoint())):
        rates = each.recipe.learning_rate, each.recipe.seal_rate
        settings = each.prompt.geometry.canvas, *rates, each.recipe.images
        assert settings == pytest.approx(chosen)


@pytest.mark.parametrize("given", [{"canvas": 112}, {"learning_rate": 0.002}, {"form": "frame"}])
def test_what_the_user_gave_is_left_alone(given):
    assert make_recipe().adapt
    assert not make_recipe(**given).adapt
