"""Trains a deep prompt. Most steps use a small canvas, where they cost far less."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wvprompt.formats.container import Tensors
from wvprompt.progress import Progress, silent
from wvprompt.prompting.mappings.linear import logistic
from wvprompt.prompting.prompt import Prompt
from wvprompt.training import fitting, metrics
from wvprompt.training.augmenting import resized
from wvprompt.training.optimising import trapezoid
from wvprompt.training.trainer import Trainer

HEAD_RATE = 1e-3
FIRST_FIT_IMAGES = 1000
# Maps a share of the steps to the share of the full canvas side that is used from then on.
GROWTH = {0: 0.625, 0.5: 0.75, 0.7: 0.875, 0.85: 1}
FEWEST_PATCHES = 4
CHECKED_IMAGES = 200
TRIAL_CANVAS = 0.5  # The share of the side at which a job chooses its augmentation.


def in_patches(prompt: Prompt, share: float) -> int:
    """About `share` of the canvas, in whole patches. Only a deep ViT prompt can change size."""
    canvas, transformer = prompt.geometry.canvas, prompt.backbone.transformer
    if not (transformer and prompt.form.deep):
        return prompt.geometry.image_side
    patches = max(FEWEST_PATCHES, round(share * canvas / transformer.patch))
    return min(canvas, patches * transformer.patch)


def _canvas_at(prompt: Prompt, share_of_steps: float) -> int:
    return in_patches(prompt, max(side for at, side in GROWTH.items() if share_of_steps >= at))


class DeepTrainer(Trainer):
    """Keeps the last step, not the best: the rate ends near zero, and validation is costly."""

    mapping_rate = HEAD_RATE
    betas = (0.9, 0.99)
    smoothing = 0.05

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        # The running mean of the features.
        self.centre = torch.zeros_like(self.prompt.get_parameter("weight")[0])

    @property
    def side(self) -> int:
        return _canvas_at(self.prompt, self.step / self.steps)

    def begin(self, progress: Progress = silent) -> None:
        prompt, train = self.prompt, self.train
        if self._form_is_blank():
            prompt.assign(prompt.form.start(np.random.default_rng(self.recipe.seed)))
        if prompt.get_parameter("weight").any():  # From the linear probe or an old version.
            return
        rows = np.arange(min(len(train), max(FIRST_FIT_IMAGES, 10 * len(prompt.classes))))
        shrink = partial(resized, side=self.side)
        features = metrics.outputs(prompt, train, rows, shrink, progress, fitting.STAGE)
        labels, weights = train.to_device(train.labels[rows]), torch.ones_like(features[:, 0])
        prompt.assign(logistic(features, labels, weights, len(prompt.classes)))

    def state(self) -> Tensors:
        return {**super().state(), "centre": self.centre.numpy(force=True).copy()}

    def restore(self, state: Tensors) -> None:
        super().restore(state)
        self.centre.copy_(torch.tensor(state["centre"]))

    def _schedule(self) -> float:
        return trapezoid(self.step, self.steps, self.recipe.warmup_steps)

    @torch.no_grad()
    def _update(self, learned: Sequence[Tensor], outputs: Tensor) -> None:
        """Step the head as if features were centred, since their large mean would swamp Adam."""
        weight, bias = map(self.prompt.get_parameter, ("weight", "bias"))
        assert weight.grad is not None and bias.grad is not None
        self.centre.lerp_(outputs.mean(0), max(0.1, 1 / (self.step + 1)))
        weight.grad -= bias.grad[:, None] * self.centre
        torch.nn.utils.clip_grad_norm_(learned, 1)
        before = weight @ self.centre
        super()._update(learned, outputs)
        bias.sub_(weight @ self.centre - before)

    def _review(self, progress: Progress) -> dict[str, float]:
        before = _canvas_at(self.prompt, (self.step - 1) / self.steps)
        if self.val is None or not (self.done or before != self.side):
            return {}
        rows = np.arange(min(len(self.val), CHECKED_IMAGES))
        answers = metrics.predict(self.prompt, self.val, rows, lambda x: resized(x, before))
        return {"dacc": float(np.mean(answers == self.val.labels[rows]))}


def trainer_for(prompt: Prompt, *args: Any, **options: Any) -> Trainer:
    """The trainer that suits the prompt's form. It takes the arguments of `Trainer`."""
    return (DeepTrainer if prompt.form.deep else Trainer)(prompt, *args, **options)
