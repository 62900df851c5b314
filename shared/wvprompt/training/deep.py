"""Trains a prompt at every layer. Most steps use a small canvas, where they cost far less."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wvprompt.formats.container import Tensors
from wvprompt.progress import Progress, silent
from wvprompt.prompting.mappings.linear import logistic
from wvprompt.prompting.prompt import Prompt
from wvprompt.training import metrics
from wvprompt.training.augmenting import resized
from wvprompt.training.feed import Feed
from wvprompt.training.trainer import Trainer

HEAD_RATE = 1e-3
FIRST_FIT_IMAGES = 1000
TOKEN_NOISE = 0.1  # Tokens that start alike would stay alike.
WARMUP, DECAY = 0.05, 0.6  # Shares of the steps.
# From each share of the steps on, the canvas is this share of its side, but no fewer patches.
GROWTH = {0: 0.625, 0.5: 0.75, 0.7: 0.875, 0.85: 1}
FEWEST_PATCHES = 4
CHECKED_IMAGES = 300
TRIAL_CANVAS = 0.5  # The share of the side at which a job chooses its settings.


def in_patches(prompt: Prompt, share: float) -> int:
    """About that share of the canvas's side, where the prompt can take another size."""
    canvas, transformer = prompt.geometry.canvas, prompt.backbone.transformer
    if not (transformer and prompt.form.deep):
        return prompt.geometry.image_side
    patches = max(FEWEST_PATCHES, round(share * canvas / transformer.patch))
    return min(canvas, patches * transformer.patch)


def canvas_at(prompt: Prompt, share_of_steps: float) -> int:
    return in_patches(prompt, max(side for at, side in GROWTH.items() if share_of_steps >= at))


def first_head(
    prompt: Prompt, train: Feed, side: int, progress: Progress, stage: str
) -> dict[str, Tensor]:
    classes = len(prompt.classes)
    rows = np.arange(min(len(train), max(FIRST_FIT_IMAGES, 10 * classes)))
    features = metrics.all_logits(prompt, train, rows, lambda i: resized(i, side), progress, stage)
    labels, weights = train.send(train.labels[rows]), torch.ones_like(features[:, 0])
    return logistic(features, labels, weights, classes)


class DeepTrainer(Trainer):
    """It ends on its last step: the rate has fallen to nothing, and a check is costly."""

    mapping_rate = HEAD_RATE
    betas = (0.9, 0.99)

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.compiled = None  # It would compile again for each canvas.
        self.centre = torch.zeros_like(self.prompt.get_parameter("weight")[0])

    @property
    def side(self) -> int:
        return canvas_at(self.prompt, self.step / self.steps)

    def begin(self, progress: Progress = silent) -> None:
        if self.prompt.geometry.tokens:
            random, shapes = np.random.default_rng(self.recipe.seed), self.prompt.form.shapes()
            self.prompt.assign({"tokens": random.normal(0, TOKEN_NOISE, shapes["tokens"])})
        head = first_head(self.prompt, self.train, self.side, progress, "fitting the mapping")
        self.prompt.assign(head)

    def state(self) -> Tensors:
        return {**super().state(), "centre": self.centre.numpy(force=True).copy()}

    def restore(self, state: Tensors) -> None:
        super().restore(state)
        self.centre.copy_(torch.tensor(state["centre"]))

    def _schedule(self) -> float:
        warmup = self.recipe.warmup_steps or WARMUP * self.steps
        return min((self.step + 1) / warmup, 1, (self.steps - self.step) / (DECAY * self.steps))

    @torch.no_grad()
    def _update(self, learned: Sequence[Tensor], outputs: Tensor) -> None:
        """Features share a large mean, which would swamp Adam. So the head steps around it."""
        weight, bias = map(self.prompt.get_parameter, ("weight", "bias"))
        assert weight.grad is not None and bias.grad is not None
        self.centre.lerp_(outputs.mean(0), max(0.1, 1 / (self.step + 1)))
        weight.grad -= bias.grad[:, None] * self.centre
        torch.nn.utils.clip_grad_norm_(learned, 1)
        before = weight @ self.centre
        super()._update(learned, outputs)
        bias.sub_(weight @ self.centre - before)

    def _review(self, progress: Progress) -> dict[str, float]:
        before = canvas_at(self.prompt, (self.step - 1) / self.steps)
        if self.val is None or not (self.done or before != self.side):
            return {}
        rows = np.arange(min(len(self.val), CHECKED_IMAGES))
        answers = metrics.predict(self.prompt, self.val, rows, lambda x: resized(x, before))
        return {"dacc": float(np.mean(answers == self.val.labels[rows]))}


def trainer_for(prompt: Prompt, *args: Any, **options: Any) -> Trainer:
    """Takes what `Trainer` does."""
    return (DeepTrainer if prompt.form.deep else Trainer)(prompt, *args, **options)
