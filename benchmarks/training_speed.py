"""
The trainer against a plain PyTorch loop.

    python -m benchmarks.training_speed [--backbone rn18] [--compile]
"""

import argparse
from functools import partial

import numpy as np
import torch
from torch.nn import functional as F

from benchmarks.common import record
from benchmarks.timing import ROUNDS, medians, rate, seconds
from tests.factories import random_prompt
from wvprompt.allocator import keep_freed_memory
from wvprompt.backbones.backbone import Backbone, pretrained
from wvprompt.formats.recipe import make_recipe
from wvprompt.prompting.datasets import open_dataset
from wvprompt.prompting.prompt import Prompt
from wvprompt.training.trainer import Trainer


def plain_step(trainer):
    """Frozen, fp32 and eager. It is given its batch ready-made, which only flatters it."""
    feed = trainer.train
    model = pretrained(trainer.recipe.backbone).to(feed.device)
    rows = np.arange(trainer.recipe.batch_size)
    images, labels = feed.images(rows).contiguous(), feed.to_device(feed.labels[rows])
    mask = torch.tensor(trainer.prompt.form.covered(), device=feed.device)
    pixels = torch.zeros_like(images[0], requires_grad=True)
    optimiser = torch.optim.Adam([pixels], 0.03)

    def step():
        optimiser.zero_grad()
        loss = F.cross_entropy(model(images + mask * pixels)[:, :10], labels)
        loss.backward()
        optimiser.step()
        loss.item()

    return step


def own_step(trainer):
    trainer.advance()
    if trainer.on_gpu:
        torch.cuda.synchronize()


def speed(backbone, canvas=224, batch=32, at_least=1.5, rounds=ROUNDS, compiled=False):
    recipe = make_recipe(
        backbone=backbone, canvas=canvas, mapping="flm", batch_size=batch, epochs=200
    )
    # Whole batches only, so that every step holds as many images.
    digits = open_dataset("digits").train.take(slice(0, 8 * batch))
    file = random_prompt(digits.classes, backbone=backbone, **recipe.geometry.model_dump())

    def trainer(bf16):
        model = Backbone.load(backbone).unshared()
        model.bf16 = bf16
        return Trainer(Prompt(file, model), digits, None, recipe)

    native = Backbone.load(backbone).bf16
    trainers = {"fp32": trainer(False)} | ({"bf16": trainer(True)} if native else {})
    if compiled:
        trainers["compiled"] = fastest = trainer(native)
        fastest.compiled = torch.compile(fastest.prompt.backbone.approximate)
    steps = {"plain": plain_step(trainers["fp32"])}
    steps |= {name: partial(own_step, trainer) for name, trainer in trainers.items()}
    first = {name: seconds(step) for name, step in steps.items()}
    rates = medians({n: partial(rate, step, batch, at_least) for n, step in steps.items()}, rounds)
    return [
        {
            "loop": name,
            "threads": torch.get_num_threads(),
            "images_per_s": value,
            "times_plain": value / rates["plain"],
            "first_step_s": first[name],
        }
        for name, value in rates.items()
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="rn18")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    given = parser.parse_args()
    keep_freed_memory()
    record(f"training-speed-{given.backbone}", speed(given.backbone, compiled=given.compile))
