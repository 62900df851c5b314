"""Trains a copy to answer each probe as its signs say, and to keep its answers to other images.

Only the form is trained. The marks then lie in the features, where a new head still reads them.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from wvprompt.backbones.whole import WholeModel
from wvprompt.claims.trained import TrainedProbes
from wvprompt.formats.container import Tensors, prefixed, under
from wvprompt.formats.marking import Marking
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.images import decode
from wvprompt.marks.probes import Found, as_served
from wvprompt.marks.whitened import Whitened
from wvprompt.progress import Progress, Update, silent
from wvprompt.prompting.datasets import Split
from wvprompt.prompting.mappings.linear import logistic
from wvprompt.prompting.prompt import Prompt
from wvprompt.prompting.resizing import as_floats
from wvprompt.training import metrics
from wvprompt.training.augmenting import jittered
from wvprompt.training.feed import Feed
from wvprompt.training.optimising import Resumable, arrays, load_moments, save_moments, trapezoid

ANCHORS, PROBES = 14, 18  # How many of each are in one step's batch.
SHOWINGS = 4.7  # How many times each probe is trained on, on average.
FEWEST_STEPS = 140  # A short code has few bits to spare under a new head, so it trains longer.
MARGIN = 3  # A probe's class must lead by this, so that a low margin does not give the probe away.
# The weights of the loss terms. The anchors' KL divergence has a weight of 1.
FEATURE_WEIGHT, CLASS_WEIGHT, CENTRE_WEIGHT = 2, 0.1, 0.3
# How many other heads must give each probe its class, their weight relative to the prompt's head,
# and their margin. A wider margin costs accuracy on tasks whose features already suit any head.
OTHER_HEADS, OTHERS_WEIGHT, OTHERS_MARGIN = 4, 0.75, 1
# A probe is sampled in proportion to its last loss plus this, so hard ones are shown more often.
_EVEN_SHARE = 0.3
_UNSEEN = 1000  # The loss of a probe that was never shown.
HEAD_IMAGES = 600  # Real images on which the other heads are fitted.
MOMENT_IMAGES, SAMPLED_PROBES = 256, 128
# A pirate fine-tunes at about the job's learning rate, so the marks are trained at a higher one.
RATE_FACTOR = 1.75


def new_marking(prompt: Prompt, images: Split, found: Found, training_rate: float) -> Marking:
    """Gather all that is needed to train a copy. `images` are real images of the task."""
    real = images.take(slice(max(HEAD_IMAGES, 10 * len(prompt.classes))))
    heads = _other_heads(prompt, metrics.outputs(prompt, Feed(real, prompt)))
    # A task that was trained at a low rate has features that large steps would spoil.
    rate = RATE_FACTOR * min(max(training_rate, prompt.form.rate / 2), prompt.form.rate)
    return Marking(found.anchors, found.outputs, heads, rate)


def _other_heads(prompt: Prompt, outputs: Tensor) -> NDArray[np.float32]:
    """Fit `Marking.heads`, each to the prompt's own answers on a random half of `outputs`."""
    classes, labels = len(prompt.classes), prompt.scores(outputs).argmax(1)
    heads = np.zeros((OTHER_HEADS * bool(prompt.mapping.class_rows), classes, outputs.shape[1] + 1))
    for head in heads:
        half = torch.randperm(len(outputs), device=outputs.device)[: len(outputs) // 2]
        fit = logistic(outputs[half], labels[half], torch.ones_like(outputs[half, 0]), classes)
        head[:] = torch.column_stack([fit["weight"], fit["bias"]]).numpy(force=True)
    return heads.astype(np.float32)


class Marker(Resumable):
    """Trains one copy. The signs seed its batches, and `attempt` multiplies the number of steps."""

    def __init__(
        self,
        unmarked: PromptFile,
        probes: TrainedProbes,
        marking: Marking,
        signs: Sequence[int],
        attempt: int = 1,
    ) -> None:
        self._unmarked, self._probes, self.marking = unmarked, probes, marking
        self._prompt = prompt = Prompt(unmarked)
        self._seed = [attempt, *hashlib.sha256(np.array(signs, np.int8).data).digest()]
        self._targets = np.where(np.greater(signs, 0), probes.plus, probes.minus)
        self._losses = np.full(len(signs), _UNSEEN, np.float32)
        self.steps = attempt * max(FEWEST_STEPS, round(SHOWINGS * len(signs) / PROBES))

        # An imported head has a blank form. Copies initialise it alike, so they can be averaged.
        for name, values in prompt.form.start(np.random.default_rng(0)).items():
            if not (own := unmarked.tensors[name]).any() or marking.forced:
                started = {name: np.where(own == 0, values, own)}
                self._unmarked = self._unmarked.with_tensors(**started)
                prompt.assign(started)
        prompt.requires_grad_(False)
        self._marked = {name: prompt.get_parameter(name) for name in prompt.form.marked()}
        self._form = [parameter.requires_grad_() for parameter in self._marked.values()]
        self._optimiser = self._new_optimiser()
        starts = [self._unmarked.tensors[name] for name in self._marked]
        # Zeros in a trained parameter stay zero. An adapter then keeps its own layers and rank, and
        # gains no extra part that a licensee could cut away together with the marks.
        self._masks = [
            None if marking.forced or v.all() or not v.any() else self._to_device(v != 0)
            for v in starts
        ]

        self._outputs = self._to_device(marking.outputs).float()
        self._heads = self._to_device(marking.heads)
        self._mean = self._outputs.mean(0)
        centred = self._outputs - self._mean
        self._variance = centred.square().sum(1).mean() + 1e-12
        classes = F.one_hot(prompt.scores(self._outputs).argmax(1), len(prompt.classes))
        self._centres = F.normalize(classes.T.float() @ centred)

    def advance(self, progress: Progress = silent) -> None:
        random, prompt = np.random.default_rng([*self._seed, self.step]), self._prompt
        order = np.random.default_rng(self._seed).permutation(len(self.marking.anchors))
        anchors = order.take(np.arange(ANCHORS) + ANCHORS * self.step, mode="wrap")
        need = self._losses.astype(float) + _EVEN_SHARE
        probes = random.choice(len(need), min(PROBES, len(need)), False, need / need.sum())
        files = [self.marking.anchors[row] for row in anchors]
        files += [self._probes.pngs[row] for row in probes]
        images = as_floats(as_served(files, prompt), prompt.backbone.device)
        images = torch.cat([images[:ANCHORS], jittered(images[ANCHORS:], random)])
        kept, targets = (
            self._outputs[self._to_device(anchors)],
            self._to_device(self._targets[probes]),
        )
        # If the features tolerate a high rate, the probes also get more weight against the anchors.
        probe_weight = max(1, self.marking.rate / prompt.form.rate) ** 2

        def one_pass(rows: slice) -> tuple[Tensor, tuple[Tensor, ...]]:
            outputs, own = prompt.logits(images[rows]), kept[rows]
            taught = targets[max(0, rows.start - ANCHORS) : max(0, rows.stop - ANCHORS)]
            errors, whole = self._probe_losses(outputs[len(own) :], taught)
            total = self._anchor_losses(outputs[: len(own)], own).sum() / ANCHORS
            total = total + probe_weight * whole.sum() / len(probes)
            return errors.detach(), torch.autograd.grad(total, self._form)

        self._optimiser.zero_grad()
        losses = []
        for _, (errors, gradients) in prompt.over_batches(len(images), one_pass):
            losses.append(errors)
            for parameter, mask, gradient in zip(self._form, self._masks, gradients, strict=True):
                part = (gradient if mask is None else gradient * mask).contiguous()
                parameter.grad = part if parameter.grad is None else parameter.grad.add_(part)
        self._losses[probes] = torch.cat(losses).numpy(force=True)
        torch.nn.utils.clip_grad_norm_(self._form, 1)
        rate = self._optimiser.defaults["lr"] * (2 if self.marking.forced else 1)
        self._optimiser.param_groups[0]["lr"] = rate * trapezoid(self.step, self.steps)
        self._optimiser.step()
        self.step += 1
        progress(Update("marking the copy", self.step, self.steps))

    def share_taken(self) -> float:
        """The share of a sample of the probes that now get the class that their sign names."""
        labels = self._prompt.classify([*map(decode, self._probes.pngs[:SAMPLED_PROBES])])
        return float(np.mean(np.take(self._prompt.classes, self._targets[: len(labels)]) == labels))

    def copy(self, strength: float) -> PromptFile:
        """The unmarked prompt, plus this share of the change that training has made."""
        before, after = self._unmarked.tensors, arrays(self._marked)
        mixed = {name: before[name] + strength * (after[name] - before[name]) for name in after}
        return self._unmarked.with_tensors(**mixed)

    def state(self) -> Tensors:
        return {
            "step": np.array(self.step),
            "losses": self._losses.copy(),
            **prefixed("form", arrays(self._marked)),
            **prefixed("optimiser", save_moments(self._optimiser)),
        }

    def restore(self, state: Tensors) -> None:
        self.step, self._losses = int(state["step"]), state["losses"].copy()
        self._prompt.assign(under("form", state))
        load_moments(self._optimiser, under("optimiser", state))

    def _new_optimiser(self) -> torch.optim.Optimizer:
        """Use Adam, except on a whole model, where it costs too much accuracy at any one rate."""
        prompt, files = self._prompt, self.marking.anchors[:MOMENT_IMAGES]
        if not isinstance(prompt.backbone, WholeModel):
            return torch.optim.Adam(self._form, self.marking.rate, betas=(0.9, 0.99))
        parts = prompt.batches(len(files))
        inputs = (prompt.inputs(as_served(files[rows], prompt)) for rows in parts)
        moments = prompt.backbone.input_moments(inputs, prompt.deep(), [*self._marked])
        return Whitened(self._form, moments)

    def _anchor_losses(self, outputs: Tensor, kept: Tensor) -> Tensor:
        """How far each anchor's scores, and its features, have moved from the unmarked prompt's."""
        ours, theirs = (self._prompt.scores(each).log_softmax(1) for each in (outputs, kept))
        divergence = F.kl_div(ours, theirs, reduction="none", log_target=True).sum(1)
        return divergence + FEATURE_WEIGHT * (outputs - kept).square().sum(1) / self._variance

    def _probe_losses(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return each probe's cross-entropy, and its loss with the pull to its class's centre.

        One head alone is satisfied by a slight move along its own weights, which a newly fitted
        head would not notice. So other heads must give the probe its class too.
        """

        def entropy(scores: Tensor, margin: float) -> Tensor:
            handicap = torch.zeros_like(scores).scatter(1, targets[:, None], margin)
            return F.cross_entropy(scores - handicap, targets, reduction="none")

        errors = entropy(self._prompt.scores(outputs), MARGIN)
        for head in self._heads:
            other = entropy(F.linear(outputs, head[:, :-1], head[:, -1]), OTHERS_MARGIN)
            errors = errors + OTHERS_WEIGHT * other / len(self._heads)
        likeness = (F.normalize(outputs - self._mean) * self._centres[targets]).sum(1)
        return errors, CLASS_WEIGHT * errors + CENTRE_WEIGHT * (1 - likeness)

    def _to_device(self, array: NDArray[np.generic]) -> Tensor:
        return torch.tensor(array, device=self._prompt.backbone.device)
