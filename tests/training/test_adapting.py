import dataclasses

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from tests.factories import TINY_VIT, random_prompt
from wvprompt.formats.recipe import make_recipe
from wvprompt.pipeline.stages import TrainingJob
from wvprompt.prompting.datasets import open_dataset
from wvprompt.prompting.prompt import Prompt
from wvprompt.training.linear_probe import LinearProbe


def smaller(dataset, train, rest):
    parts = {name: getattr(dataset, name).take(slice(rest)) for name in ("val", "test")}
    return dataclasses.replace(dataset, train=dataset.train.take(slice(train)), **parts)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "chosen"),
    [("cifar10", (128, None, 0.00022, 10_000)), ("svhn", (80, 8, 0.0007, 14_000))],
)
def test_a_job_fits_itself_to_its_task_and_resumes_so(test_data, data, chosen):
    dataset = smaller(open_dataset(test_data / f"{data}-test.zip"), 400, 50)
    recipe = make_recipe(backbone=TINY_VIT, augmentation="none")
    job = TrainingJob(dataset, recipe)
    job.advance()
    for each in (job, TrainingJob(dataset, recipe, job.checkpoint())):
        settings = each.prompt.geometry.canvas, each.recipe.blocks, each.recipe.learning_rate
        assert (*settings, each.recipe.images) == pytest.approx(chosen)


@pytest.mark.parametrize("given", [{"canvas": 112}, {"learning_rate": 0.002}, {"form": "frame"}])
def test_what_the_user_gave_is_left_alone(given):
    assert make_recipe().adapt
    assert not make_recipe(**given).adapt


def test_the_probes_error_is_that_of_leaving_each_image_out(digits):
    like = Prompt(random_prompt(digits.classes, backbone=TINY_VIT))
    probe = LinearProbe(like, smaller(digits, 80, 20), 32)
    features, labels = (torch.cat(both) for both in zip(probe._train, probe._val, strict=True))
    features, labels = features[:, 7].cpu().numpy(), labels.cpu().numpy()
    features = (features - features.mean(0)) / features.std(0, ddof=1)
    targets, wrong = np.eye(10)[labels], 0
    for row in range(100):
        rest = np.arange(100) != row
        fit = Ridge(300, fit_intercept=False).fit(features[rest], (targets - targets.mean(0))[rest])
        wrong += (fit.predict(features[[row]]) + targets.mean(0)).argmax() != labels[row]
    assert 0 < wrong == round(100 * probe.error(8))
