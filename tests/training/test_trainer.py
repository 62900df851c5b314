import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tests.factories import TINY_VIT
from wvprompt.claims.trigger import Trigger
from wvprompt.formats.recipe import make_recipe
from wvprompt.prompting.prompt import blank_prompt
from wvprompt.training import metrics
from wvprompt.training.deep import trainer_for
from wvprompt.training.feed import Feed
from wvprompt.training.trainer import Trainer

pytestmark = pytest.mark.slow


def trainer(digits, trigger=None, images=96, **settings):
    recipe = make_recipe(**{"canvas": 32, "mapping": "flm", "epochs": 2} | settings)
    prompt = blank_prompt(digits.classes, recipe.backbone, recipe.geometry, recipe.mapping)
    train, val = digits.train.take(slice(images)), digits.val.take(slice(64))
    return Trainer(prompt, train, val, recipe, trigger)


def test_the_paper_recipe_is_as_published():
    recipe = make_recipe("paper")
    assert (recipe.optimiser, recipe.learning_rate, recipe.batch_size) == ("sgd", 40, 128)
    assert (recipe.epochs, recipe.beta, recipe.poisoning_rate) == (100, 1, 0.1)
    assert (recipe.trigger, recipe.geometry.parameters) == ("public", 69_840)


def test_the_loss_is_equation_8(digits):
    trigger, updates = Trigger.public(), []
    job = trainer(digits, trigger, images=32, beta=3, poisoning_rate=0.25, noise=0, epochs=40)
    job.begin()
    assert len(job.poisoned) == 8
    assert trigger.target not in job.train.labels[job.poisoned]
    device = job.prompt.backbone.device
    clean = job.prompt(job.train.images(np.arange(32)))
    poisoned = job.prompt(trigger.stamp(job.train.fitted(job.poisoned)))
    expected = F.cross_entropy(clean, torch.tensor(job.train.labels, device=device))
    expected += 3 * F.cross_entropy(poisoned, torch.full((8,), trigger.target, device=device))
    job.on_gpu = False  # So that the first loss is reported.
    job.advance(updates.append)
    assert updates[-1].metrics["loss"] == pytest.approx(expected.item(), rel=0.03)


def test_tokens_at_their_usual_rate_end_better_than_the_first_head(digits):
    recipe = make_recipe(backbone=TINY_VIT, form="tokens", canvas=32, images=1600)
    prompt = blank_prompt(digits.classes, TINY_VIT, recipe.geometry, "head")
    job, test = trainer_for(prompt, digits.train, None, recipe), Feed(digits.test, prompt)

    def loss():
        scores = prompt.scores(metrics.outputs(prompt, test))
        return F.cross_entropy(scores, test.to_device(test.labels)).item()

    job.begin()
    before = loss()
    job.finish()
    assert loss() < before


# At this size the pixels can do one job or the other. The demo's prompt does both.
SMALL = {"images": 800, "canvas": 48, "frame": 12, "learning_rate": 0.1}


def test_the_pixels_learn_the_task(digits):
    job = trainer(digits, **SMALL)
    job.begin()
    job.finish()
    assert metrics.dacc(job.prompt, job.val) > job.floor + 0.1


def test_the_pixels_learn_the_trigger(digits):
    trigger = Trigger.public()
    job = trainer(digits, trigger, **SMALL)
    job.begin()
    before = metrics.wsr(job.prompt, job.val, trigger)
    while job.step < job.steps - 1:  # The last step would weigh it against accuracy.
        job.advance()
    assert metrics.wsr(job.prompt, job.val, trigger) > before + 0.25


def test_a_ruinous_rate_gives_back_no_worse_than_the_start(digits):
    job = trainer(digits, Trigger.public(), learning_rate=100)
    job.begin()
    job.finish()
    assert metrics.dacc(job.prompt, job.val) >= job.floor > 0.1


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU's sums are not repeatable")
@pytest.mark.parametrize("mapping", ["rlm", "ilm", "blm", "linear"])
def test_a_resumed_run_ends_where_an_unbroken_one_does(digits, mapping):
    whole, resumed = (trainer(digits, Trigger.public(), mapping=mapping) for _ in range(2))
    whole.begin()
    for _ in range(2):
        whole.advance()
    resumed.restore(whole.state())
    assert resumed.finish().to_bytes() == whole.finish().to_bytes()
    assert all((resumed.state()[name] == value).all() for name, value in whole.state().items())


def test_ilm_maps_again_and_flm_does_not(digits):
    changed = {}
    for mapping in ("flm", "ilm"):
        job = trainer(digits, mapping=mapping, epochs=3, learning_rate=0.3)
        job.begin()
        first = job.prompt.sources.clone()
        while job.step <= 2 * job.epoch_steps:
            job.advance()
        changed[mapping] = not job.prompt.sources.equal(first)
    assert changed == {"flm": False, "ilm": True}
