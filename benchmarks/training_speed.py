"""
The trainer against a plain PyTorch loop, and its accuracy after equal steps in each arithmetic.

    python -m benchmarks.training_speed speed [--backbone rn18] [--compile]
    python -m benchmarks.training_speed accuracy [--seeds 3]
"""

import argparse
from functools import partial
from unittest import mock

import numpy as np
import torch
from torch.nn import functional as F

from benchmarks.common import record, source
from benchmarks.timing import ROUNDS, medians, rate, seconds
from tests.factories import random_prompt
from wvprompt.backbones import frozen
from wvprompt.backbones.backbone import Backbone, best_device, best_dtype, pretrained
from wvprompt.formats.recipe import make_recipe
from wvprompt.prompting.datasets import open_dataset
from wvprompt.prompting.prompt import Prompt
from wvprompt.training.metrics import evaluate
from wvprompt.training.trainer import Trainer, blank_prompt

DTYPES = {"fp32": torch.float32}
if best_dtype(best_device()) == torch.bfloat16:
    DTYPES["bf16"] = torch.bfloat16


def unpacked(name, dtype=None):
    """Folded and channels-last, but on torch's own convolutions."""
    with mock.patch.object(frozen, "pack"):
        return Backbone(name, dtype=dtype)


def imitated_bf16(name):
    """fp32, with each convolution's weights, values and gradients rounded as bf16 stores them."""
    backbone = unpacked(name, torch.float32)
    for conv in backbone._model.modules():
        if isinstance(conv, torch.nn.Conv2d):
            conv.bfloat16().float()
            conv.register_forward_pre_hook(lambda _, given: given[0].bfloat16().float())
            conv.register_forward_hook(lambda _, __, outputs: outputs.bfloat16().float())
    return backbone


def plain_step(trainer):
    """Frozen, fp32 and eager. It is given its batch ready-made, which only flatters it."""
    feed, geometry = trainer.train, trainer.prompt.geometry
    model = pretrained(trainer.recipe.backbone).to(feed.device)
    rows = np.arange(trainer.recipe.batch_size)
    images, labels = feed.images(rows).contiguous(), feed.send(feed.labels[rows])
    mask = torch.tensor(geometry.blocks() > 0, device=feed.device)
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

    def trainer(model):
        return Trainer(Prompt(file, model), digits, None, recipe)

    trainers = {name: trainer(Backbone(backbone, dtype=dtype)) for name, dtype in DTYPES.items()}
    if compiled:
        trainers["compiled"] = fastest = trainer(unpacked(backbone))
        fastest.backbone = torch.compile(fastest.prompt.backbone)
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


def accuracy(seeds, canvas, images):
    """FLM, so that the pixels do all of the learning. Every prompt is tested in fp32."""
    train = open_dataset(source("eurosat")).train.take(slice(0, images))
    test = open_dataset(source("eurosat", "test")).everything
    backbones = {"plain fp32": unpacked("rn18", torch.float32)}
    backbones |= {name: Backbone("rn18", dtype=dtype) for name, dtype in DTYPES.items()}
    if "bf16" not in backbones:
        backbones["imitated bf16"] = imitated_bf16("rn18")
    recipe = make_recipe(canvas=canvas, mapping="flm", images=images)
    blank = blank_prompt(train.classes, "rn18", recipe.geometry, "flm")
    Trainer(blank, train, None, recipe).fit_mapping()

    def dacc(file):
        return 100 * evaluate(Prompt(file, backbones["fp32"]), test).dacc

    def trained(backbone, seed):
        seeded = recipe.model_copy(update={"seed": seed})
        return Trainer(Prompt(blank.file(), backbone), train, None, seeded).finish()

    before = dacc(blank.file())
    return [
        {"seed": seed, "untrained": before}
        | {name: dacc(trained(backbone, seed)) for name, backbone in backbones.items()}
        for seed in range(seeds)
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "accuracy"])
    parser.add_argument("--backbone", default="rn18")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    if given.part == "speed":
        record(f"training-speed-{given.backbone}", speed(given.backbone, compiled=given.compile))
    else:
        record("training-precision", accuracy(given.seeds, canvas=64, images=2560))
