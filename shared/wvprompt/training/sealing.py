"""The seal's part of a training step: images with its triggers, and their loss.

The seal must live in the prompt, since a pirate can fit a new head in a minute. So no head learns
from a triggered image. Its features are drawn to those of the target's real images, and judged by
the current head and by one freshly fitted to recent clean images.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wvprompt import images
from wvprompt.claims.seal import Seal
from wvprompt.formats.container import Tensors, prefixed, under
from wvprompt.prompting.mappings.linear import PENALTY, logistic
from wvprompt.prompting.prompt import Prompt
from wvprompt.prompting.resizing import as_floats
from wvprompt.training.feed import Rows
from wvprompt.training.optimising import arrays, load_moments, save_moments
from wvprompt.training.steering import Steering

SHARE = 0.5  # Triggered images for each clean one.
HEADS, LIKENESS = 0.25, 1.0  # The weights of the two heads' losses, and of the features' own.
# Triggered images meet a drift of this many times the seal's rate, from this share of the steps on.
DRIFT, FULL_DRIFT = 4, 0.5
RECENT = 512
REFIT_STEPS = 16


class Sealer:
    def __init__(self, prompt: Prompt, seal: Seal, nonce: str, rate: float) -> None:
        self._prompt, self._rate, device = prompt, rate, prompt.backbone.device
        stickers = np.stack([np.asarray(images.decode(each.png)) for each in seal.triggers])
        self._stickers = as_floats(stickers, device)
        self._targets = torch.tensor(seal.targets(nonce), device=device)
        rows = prompt.get_parameter("weight").detach()
        self._learned = {
            "outputs": rows[:0].clone(),
            "labels": self._targets[:0],
            "weight": torch.zeros_like(rows),
            "bias": rows.new_zeros(len(rows)),
            "centres": torch.zeros_like(rows),
            # The triggers that are slow to take are shown more often.
            "need": torch.ones(len(stickers)),
        }
        values = sum(tensor.numel() for tensor in prompt.form_tensors().values())
        self._steering = Steering(values, device)
        # An optimiser of its own, so that neither the seal nor the task sets the other's pace.
        self._step = torch.zeros(values, device=device)
        self._optimiser = torch.optim.Adam([self._step], betas=(0.9, 0.99))

    def stamp(self, carriers: Tensor, random: np.random.Generator) -> tuple[Tensor, Rows]:
        """A trigger at any place on each image, and which it is."""
        need = self._learned["need"].double().numpy()
        chosen = random.choice(len(need), len(carriers), p=need / need.sum())
        stamped, size = carriers.clone(), self._stickers.shape[-1]
        places = random.integers(carriers.shape[-1] - size + 1, size=(len(chosen), 2))
        for image, trigger, (top, left) in zip(stamped, chosen, places, strict=True):
            image[:, top : top + size, left : left + size] = self._stickers[trigger]
        return stamped, chosen

    def errors(self, outputs: Tensor, triggers: Rows) -> Tensor:
        targets, centres = self._targets[triggers], self._learned["centres"]
        current = {name: self._prompt.get_parameter(name).detach() for name in ("weight", "bias")}
        heads = sum(
            F.cross_entropy(self._prompt.scores(outputs, head), targets, reduction="none")
            for head in (current, self._learned)
        )
        middle = centres.mean(0)
        likeness = F.cosine_similarity(outputs - middle, centres[targets] - middle)
        return HEADS * heads + LIKENESS * (1 - likeness) * centres[targets].any(1)

    def drifts(
        self, labelled: int, sealed: int, done: float, random: np.random.Generator
    ) -> dict[str, Tensor]:
        """A change to the form for each image, which gives each a gradient of its own.

        It is zero for the labelled images, which come first. `done` is the share of the steps.
        """
        size = DRIFT * self._rate * min(1, done / FULL_DRIFT)
        moves = size * self._steering.drifts(sealed, random)
        return self._by_name(F.pad(moves, (0, 0, labelled, 0)))

    @torch.no_grad()
    def descend(
        self, passes: Sequence[Sequence[Tensor]], clean: int, sealed: int, schedule: float
    ) -> list[Tensor]:
        """Takes the seal's step, and returns the task's gradient for each of the form's tensors.

        Each pass has those tensors' gradients by image: clean ones first, and triggered ones last.
        """
        rows = torch.cat([torch.cat([part.flatten(1) for part in parts], 1) for parts in passes])
        self._step.zero_()
        self._step.grad = self._steering.steered(rows[-sealed:].sum(0), rows[:clean])
        torch.nn.utils.clip_grad_norm_(self._step, 1)
        self._optimiser.param_groups[0]["lr"] = self._rate * schedule
        self._optimiser.step()
        for name, step in self._by_name(self._step).items():
            self._prompt.get_parameter(name).add_(step)
        return list(self._by_name(rows[:-sealed].sum(0)).values())

    def observe(
        self, step: int, outputs: Tensor, labels: Tensor, errors: Tensor, triggers: Rows
    ) -> None:
        """Takes a step's clean outputs and labels, and its triggered images' errors."""
        learned = self._learned
        for name, new in (("outputs", outputs), ("labels", labels)):
            learned[name] = torch.cat([learned[name], new])[-RECENT:]
        for trigger, error in zip(triggers, errors.clamp(max=4).tolist(), strict=True):
            learned["need"][trigger] += 0.3 * (0.1 + error - learned["need"][trigger])
        if step % REFIT_STEPS == REFIT_STEPS - 1:
            recent, labels, classes = learned["outputs"], learned["labels"], len(learned["bias"])
            learned |= logistic(
                recent, labels, torch.ones_like(recent[:, 0]), classes, PENALTY / 8, 20
            )
            # A rare class that was not seen keeps its last centre.
            members = F.one_hot(labels, classes).T.float()
            seen = members.any(1)
            learned["centres"][seen] = (members @ recent / members.sum(1, keepdim=True))[seen]

    def state(self) -> Tensors:
        return {
            **arrays(self._learned),
            **prefixed("steering", self._steering.state()),
            **prefixed("optimiser", save_moments(self._optimiser)),
        }

    def restore(self, state: Tensors) -> None:
        for name, tensor in self._learned.items():
            self._learned[name] = torch.tensor(state[name], device=tensor.device)
        self._steering.restore(under("steering", state))
        load_moments(self._optimiser, under("optimiser", state))

    def _by_name(self, values: Tensor) -> dict[str, Tensor]:
        """The form's tensors, from their values in a row."""
        shapes = self._prompt.form.shapes()
        parts = torch.split(values, [math.prod(shape) for shape in shapes.values()], -1)
        return {
            name: part.reshape(*values.shape[:-1], *shape)
            for (name, shape), part in zip(shapes.items(), parts, strict=True)
        }
