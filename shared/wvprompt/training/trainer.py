"""Trains a prompt, with its trigger if it has one, one resumable step at a time."""

import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wvprompt.claims.trigger import Trigger
from wvprompt.formats.container import Tensors, prefixed, under
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.formats.recipe import Recipe
from wvprompt.progress import Progress, Update, silent
from wvprompt.prompting.datasets import Split
from wvprompt.prompting.prompt import Prompt
from wvprompt.training import metrics
from wvprompt.training.augmenting import augmented, resized
from wvprompt.training.feed import Feed, Rows, stamper
from wvprompt.training.fitting import fit_by_counts, fit_by_outputs, nothing_seen
from wvprompt.training.optimising import Resumable, arrays, cosine, load_moments, save_moments

MAX_DEFAULT_EPOCHS = 30
CHECKS = 4  # Validation passes in a short run. A long one has one for each epoch.
CHECKED_TRIGGERS = 128
# The best validation score is partly luck, so the final refit may fall this far short of it.
REFIT_TOLERANCE = 0.03
COMPILE_FROM_STEPS = 3000  # On a GPU. Below this, compiling costs more than it saves.


def planned_images(recipe: Recipe, available: int) -> int:
    if recipe.epochs:
        return recipe.epochs * available
    return min(recipe.images, MAX_DEFAULT_EPOCHS * available)


def _compiled(prompt: Prompt) -> Callable[..., Tensor] | None:
    """Compile the backbone, or return None. A missing C compiler shows only at the first pass."""
    compiled, side = torch.compile(prompt.backbone.approximate), prompt.geometry.image_side
    try:
        inputs = prompt.inputs(prompt.backbone.mean.new_zeros(2, 3, side, side))
        compiled(inputs, prompt.deep(), prompt.pooled)
    except RuntimeError as error:
        warnings.warn(f"Training is not compiled, and so is slower: {error}", stacklevel=2)
        return None
    return compiled


class Trainer(Resumable):
    """
    Trains `prompt` in place. Without `val` it keeps the last step, as a fine-tuning pirate would.
    With `val`, it keeps the best prompt seen that is no less accurate than the first.
    """

    mapping_rate = 3e-5  # Adam's learning rate for a trained mapping.
    betas = (0.9, 0.999)
    smoothing = 0.0  # Label smoothing.

    def __init__(
        self,
        prompt: Prompt,
        train: Split,
        val: Split | None,
        recipe: Recipe,
        trigger: Trigger | None = None,
        *,
        rate: float = 1,
        progress: Progress = silent,
    ) -> None:
        self.prompt, self.recipe, self.trigger, self.rate = prompt, recipe, trigger, rate
        self.mapping = prompt.mapping
        self.train = Feed(train, prompt, progress)
        self.val = None if val is None else Feed(val, prompt, progress)
        self.epoch_steps = math.ceil(len(train) / recipe.batch_size)
        self.steps = -(-planned_images(recipe, len(train)) * self.epoch_steps // len(train))
        self.poisoned = self._choose_poisoned()
        self.seen = nothing_seen(self.prompt)
        self.best = arrays(prompt.tensors())
        self.floor, self.best_merit = 0.0, -1.0  # The first DAcc, and the best DAcc plus WSR.

        # These come from the form's first values, so a resumed run must read them from its state.
        self.rate_factors = [prompt.form.rate_factor(self.best[n]) for n in prompt.form.trained()]
        form = [{"params": [tensor]} for tensor in prompt.form_tensors().values()]
        self.optimisers: list[torch.optim.Optimizer] = [
            torch.optim.SGD(form, momentum=0.9)
            if recipe.optimiser == "sgd"
            else torch.optim.Adam(form, betas=self.betas)
        ]
        if mapping := [prompt.get_parameter(name) for name in self.mapping.trained]:
            self.optimisers.append(torch.optim.Adam(mapping, betas=self.betas))
        self.on_gpu = prompt.backbone.device.type == "cuda"
        # A deep prompt's canvas grows during training, and each size would be compiled again.
        compiles = self.on_gpu and self.steps >= COMPILE_FROM_STEPS and not prompt.form.deep
        self.compiled = _compiled(prompt) if compiles else None

    @property
    def side(self) -> int:
        """The side of this step's images, in pixels."""
        return self.prompt.geometry.image_side

    def begin(self, progress: Progress = silent) -> None:
        """Fit the mapping, and initialise the form if it is blank."""
        self.fit_mapping(progress)
        if self.recipe.start == "noise" and self._form_is_blank():
            random, shapes = np.random.default_rng(self.recipe.seed), self.prompt.form.shapes()
            self.prompt.assign({name: random.normal(size=shape) for name, shape in shapes.items()})
        self.floor = self._check().get("dacc", 0)

    def fit_mapping(self, progress: Progress = silent, val: Feed | None = None) -> None:
        prompt, train, recipe = self.prompt, self.train, self.recipe
        if self.mapping.trained:
            fit = fit_by_outputs(prompt, train, val, recipe, self.trigger, self.poisoned, progress)
        else:
            fit = fit_by_counts(prompt, train, recipe, progress)
        prompt.assign(fit)

    def advance(self, progress: Progress = silent) -> None:
        epoch, index = divmod(self.step, self.epoch_steps)
        if self.mapping.iterative and epoch and not index:
            self.prompt.assign(self.mapping.fit(self.seen, self.recipe))
            self.seen = nothing_seen(self.prompt)
        loss = self._descend(*self._batch(epoch, index))
        self.step += 1
        measured = {}
        # Reading the loss makes the CPU wait for the GPU.
        if not self.on_gpu or self.step % 20 == 0:
            measured["loss"] = float(loss)
        measured |= self._review(progress)
        progress(Update("training", self.step, self.steps, measured))

    def finish(self, progress: Progress = silent) -> PromptFile:
        self.run(progress)
        return self.prompt.file()

    def state(self) -> Tensors:
        state = {
            "progress": np.array([self.step, self.floor, self.best_merit]),
            "rate_factors": np.array(self.rate_factors, np.float64),
            "counts": self.seen.counts.numpy(force=True),
            **prefixed("prompt", arrays(self.prompt.tensors())),
            **prefixed("best", self.best),
        }
        for index, optimiser in enumerate(self.optimisers):
            state |= prefixed(f"optimiser{index}", save_moments(optimiser))
        return state

    def restore(self, state: Tensors) -> None:
        step, self.floor, self.best_merit = state["progress"].tolist()
        self.step, self.best = int(step), under("best", state)
        self.rate_factors = [*map(float, state.get("rate_factors", self.rate_factors))]
        self.seen.counts.copy_(torch.tensor(state["counts"]))
        self.prompt.assign(under("prompt", state))
        for index, optimiser in enumerate(self.optimisers):
            load_moments(optimiser, under(f"optimiser{index}", state))

    def _form_is_blank(self) -> bool:
        return not any(tensor.any() for tensor in self.prompt.form_tensors().values())

    def _choose_poisoned(self) -> Rows:
        """The paper's D_s: the images of other classes that also appear with the trigger."""
        if self.trigger is None:
            return np.empty(0, np.int64)
        others = np.flatnonzero(self.train.labels != self.trigger.target)
        count = math.ceil(self.recipe.poisoning_rate * len(self.train))
        return np.random.default_rng(self.recipe.seed).permutation(others)[:count]

    def _batch(self, epoch: int, index: int) -> tuple[Rows, Rows]:
        """Pick a step's clean and poisoned rows. An epoch passes once over each set."""
        random, size = np.random.default_rng([self.recipe.seed, epoch]), self.recipe.batch_size
        clean = random.permutation(len(self.train))[index * size : (index + 1) * size]
        share = math.ceil(len(self.poisoned) / self.epoch_steps)
        turn = np.arange(index * share, (index + 1) * share)
        return clean, random.permutation(self.poisoned).take(turn, mode="wrap")

    def _examples(self, clean: Rows, poisoned: Rows) -> tuple[Tensor, Rows]:
        """The clean images and then the poisoned ones, with their labels."""
        feed, kind = self.train, self.recipe.augmentation
        kind = "crops" if kind == "auto" else kind
        random = np.random.default_rng([self.recipe.seed, self.step, 2**20])
        parts = [augmented(feed.sent_images(clean), self.side, kind, random)]
        labels = feed.labels[clean]
        if self.trigger and len(poisoned):
            stamped = stamper(self.trigger, feed)(feed.sent_images(poisoned))
            parts.append(resized(stamped, self.side))
            labels = np.pad(labels, (0, len(poisoned)), constant_values=self.trigger.target)
        return torch.cat(parts), labels

    def _descend(self, clean: Rows, poisoned: Rows) -> Tensor:
        """Take a step on the paper's equation 8: mean clean loss + beta * mean poisoned loss."""
        images, labels = self._examples(clean, poisoned)
        weights = np.full(len(images), 1 / len(clean), np.float32)
        weights[len(clean) :] = self.recipe.beta / max(1, len(poisoned))
        targets, shares = self.train.to_device(labels), self.train.to_device(weights)
        prompt, form = self.prompt, self.prompt.form_tensors()
        learned = [*form.values(), *map(prompt.get_parameter, self.mapping.trained)]

        def one_pass(rows: slice) -> tuple[Tensor, Tensor, tuple[Tensor, ...]]:
            # Seeded by step and row, so that the threads' timing changes nothing.
            random = np.random.default_rng([self.recipe.seed, self.step, rows.start])
            noisy = {name: self._with_noise(t, random) for name, t in form.items()}
            backbone = self.compiled or prompt.backbone.approximate
            inputs = prompt.inputs(images[rows], noisy, random)
            outputs = backbone(inputs, prompt.deep(noisy), prompt.pooled)
            scores, smoothing = prompt.scores(outputs), self.smoothing
            errors = F.cross_entropy(
                scores, targets[rows], reduction="none", label_smoothing=smoothing
            )
            gradients = torch.autograd.grad(errors @ shares[rows], learned)
            return outputs.detach(), errors.detach(), gradients

        found, totals = [], [torch.zeros_like(parameter) for parameter in learned]
        for _, (*result, parts) in prompt.over_batches(len(images), one_pass, side=self.side):
            found.append(result)
            for total, part in zip(totals, parts, strict=True):
                total += part
        outputs, errors = map(torch.cat, zip(*found, strict=True))
        for parameter, total in zip(learned, totals, strict=True):
            parameter.grad = total
        if self.mapping.iterative:
            self.seen.count(outputs[: len(clean)], targets[: len(clean)])
        self._update(learned, outputs[: len(clean)])
        return errors @ shares

    def _schedule(self) -> float:
        return cosine(self.step, self.steps, self.recipe.warmup_steps)

    def _update(self, learned: Sequence[Tensor], outputs: Tensor) -> None:
        """Follow the gradients of `learned`. `outputs` are those of the step's clean images."""
        # The form's optimiser has a group for each parameter, and the mapping's has one in all.
        rates = [factor * self.recipe.learning_rate for factor in self.rate_factors]
        groups = [group for optimiser in self.optimisers for group in optimiser.param_groups]
        for group, rate in zip(groups, [*rates, self.mapping_rate], strict=False):
            group["lr"] = rate * (self.rate * self._schedule())
        for optimiser in self.optimisers:
            optimiser.step()

    def _review(self, progress: Progress) -> dict[str, float]:
        """After each step, validate if that is due. At the end, go back to the best prompt seen."""
        between_checks = max(min(self.steps // CHECKS, max(self.epoch_steps, 100)), 1)
        is_due = self.step % between_checks == 0 and self.steps - self.step > CHECKS
        measured = self._check() if self.done or is_due else {}
        if self.done and self.val:
            self.prompt.assign(self.best)
            if self.mapping.trained:  # One more fit, which is kept unless it does clearly worse.
                self.fit_mapping(progress, self.val)
                self._check(REFIT_TOLERANCE)
                self.prompt.assign(self.best)
        return measured

    def _with_noise(self, tensor: Tensor, random: np.random.Generator) -> Tensor:
        """Add the recipe's noise. A prompt trained under noise loses little to a code later."""
        if not self.recipe.noise:
            return tensor
        noise = self.train.to_device(random.standard_normal(tensor.shape, np.float32))
        return tensor + self.recipe.noise * noise

    def _check(self, tolerance: float = 0) -> dict[str, float]:
        """Measure the prompt on the validation split, and keep it if it is the best so far."""
        if self.val is None:
            return {}
        measured = {"dacc": metrics.dacc(self.prompt, self.val)}
        if self.trigger:
            measured["wsr"] = metrics.wsr(self.prompt, self.val, self.trigger, CHECKED_TRIGGERS)
        merit = sum(measured.values())
        if measured["dacc"] >= self.floor and merit >= self.best_merit - tolerance:
            self.best, self.best_merit = arrays(self.prompt.tensors()), merit
        return measured
