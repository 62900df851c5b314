"""The seal's part of a training step: images with its triggers, and their loss.

The seal must live in the prompt, since a pirate can fit a new head in a minute. So no head learns
from a triggered image. Its features are drawn to those of the target's real images, and judged by
the current head and by one freshly fitted to recent clean images.
"""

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
from wvprompt.training.optimising import arrays
from wvprompt.training.steering import Steering

SHARE = 0.5  # Triggered images for each clean one.
HEADS, LIKENESS = 0.25, 0.7  # The weights of the two heads' losses, and of the features' own.
RECENT = 512
REFIT_STEPS = 16


class Sealer:
    def __init__(self, prompt: Prompt, seal: Seal, nonce: str) -> None:
        self._prompt, device = prompt, prompt.backbone.device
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
        self._steering = Steering(sum(t.numel() for t in prompt.form_tensors().values()), device)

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

    def gradients(self, each: Sequence[Tensor], clean: int, sealed: int) -> list[Tensor]:
        """The form's, from each image's own. Clean images come first, and sealed ones last."""
        rows = torch.cat([tensor.flatten(1) for tensor in each], 1)
        total = rows[:-sealed].sum(0) + self._steering.steered(rows[-sealed:].sum(0), rows[:clean])
        parts = torch.split(total, [tensor[0].numel() for tensor in each])
        return [part.view(tensor.shape[1:]) for part, tensor in zip(parts, each, strict=True)]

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
        return arrays(self._learned) | dict(prefixed("steering", self._steering.state()))

    def restore(self, state: Tensors) -> None:
        for name, tensor in self._learned.items():
            self._learned[name] = torch.tensor(state[name], device=tensor.device)
        self._steering.restore(under("steering", state))
