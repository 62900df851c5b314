"""
Learns optimised probes for a trained pixel prompt: one probe and its code vectors for each bit.

A step runs each probe twice, with the same random signs, drift and compression, and only its own
bit flipped. `up` and `down` are the leads of the wanted class over the others in those two passes.

1. Gradient ascent on the probe raises `up + down`, which is how strongly the probe reads its bit.
2. A Newton step takes `up - down` to zero, so that the bit alone decides the answer. In one shared
   optimiser, this far steeper term would swamp the first.
3. The code vectors turn towards the directions that their own probes respond to, and away from
   those that clean images and the other probes respond to.
"""

import math
import secrets
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from wvprompt.backbones.relu import smooth_gradients
from wvprompt.claims.claim import Probe
from wvprompt.formats.code import Code
from wvprompt.formats.container import Tensors
from wvprompt.formats.recipe import Recipe
from wvprompt.images import encode_png
from wvprompt.marks import distortions
from wvprompt.marks.survey import flat, matched_filters, survey, unflat
from wvprompt.progress import Progress, Update, silent
from wvprompt.prompting.prompt import Prompt
from wvprompt.prompting.resizing import as_bytes
from wvprompt.training.feed import Feed, Rows
from wvprompt.training.optimising import Resumable, arrays, cosine

# The RMS of a whole code in the form at strength 1, as a share of the form's RMS, and its minimums.
# The minimum is lower with a trained mapping, which carries the code too and is hurt more by noise.
FORM_SHARE, FORM_RMS, FORM_RMS_IF_TRAINED = 0.04, 0.035, 0.007
# How far the code in a mapping's rows moves clean scores, as a share of their deviation.
SCORE_SHARE = 0.08
# Drift to withstand: in the form, relative to the code; in the mapping's rows, to their deviation.
FORM_DRIFT, ROW_DRIFT = 3.5, 0.25
PROBE_RATE, PROBE_MOMENTUM, CODE_RATE = 0.018, 0.7, 0.3
# A probe's own bit starts this many times too strong, since at first the probe barely responds.
BOOST = 6

# Each bit's code vector in the form, and its vector in the mapping's rows, which may be empty.
_Vectors = tuple[Tensor, Tensor]


def code_steps(prompt: Prompt, recipe: Recipe) -> int:
    """The number of steps. A code in a mapping's rows is much easier to read, so needs fewer."""
    return recipe.code_steps or (14 if prompt.mapping.class_rows else 36)


class Embedder(Resumable):
    """Call `begin` or `restore` before the first step."""

    def __init__(self, prompt: Prompt, steps: int) -> None:
        self.prompt, self.steps = prompt, steps
        self.learned: dict[str, Tensor] = {}
        self.base = {name: tensor.detach() for name, tensor in prompt.tensors().items()}
        self.form, self.rows = flat(prompt), prompt.mapping.class_rows
        least = FORM_RMS_IF_TRAINED if prompt.mapping.trained else FORM_RMS
        self.rms = max(least, FORM_SHARE * float(self.form.square().mean().sqrt()))

    def begin(self, feed: Feed, bits: int, usable: Rows, progress: Progress) -> None:
        """Start each probe as a training image with a low margin between two `usable` classes."""
        _seed_secretly()
        logits, sensitive = survey(self.prompt, feed, bits, progress)
        scores, classes = self.prompt.scores(logits).detach(), feed.to_device(usable)
        top = scores[:, classes].topk(2)
        doubt = scores.amax(1) - top.values[:, 1]
        rows = doubt.argsort()[torch.arange(bits) % len(doubt)]
        images = feed.images(rows.numpy(force=True))
        # A perturbation at half resolution is smooth enough to survive JPEG and resizing.
        change = images.new_zeros(bits, 3, *(side // 2 for side in images.shape[-2:]))
        self.learned = {
            "images": (255 * images).round().byte(),
            "change": change,
            "momentum": change.clone(),
            "plus": classes[top.indices[rows, 0]],
            "minus": classes[top.indices[rows, 1]],
            "sensitive": sensitive,
            "directions": torch.randn(bits, sensitive.shape[1], device=feed.device),
        }
        if self.rows:
            self.learned |= {
                "clean_logits": logits,
                "score_deviation": scores.std(1).mean(),
                "probe_logits": torch.randn(bits, logits.shape[1], device=feed.device),
            }

    def state(self) -> Tensors:
        return arrays({**self.learned, "step": torch.tensor(self.step)})

    def restore(self, state: Tensors) -> None:
        device = self.prompt.backbone.device
        self.learned = {name: torch.tensor(t, device=device) for name, t in state.items()}
        self.step = int(state["step"])

    def advance(self, progress: Progress = silent) -> None:
        _seed_secretly()
        learned, step = self.learned, self.step
        schedule = cosine(step, self.steps)
        boost = 1 + (BOOST - 1) * max(0, 1 - step / (0.7 * self.steps))
        vectors = self._vectors()
        bits = len(learned["plus"])
        wanted, answers = torch.empty_like(learned["directions"]), []
        improve = partial(self._improve_probes, vectors=vectors, boost=boost, schedule=schedule)
        for rows, (response, logits) in self.prompt.over_batches(bits, improve, passes=2):
            wanted[rows] = response
            answers.append(logits)
            progress(Update("embedding the code", step * bits + rows.stop, self.steps * bits))

        rate = CODE_RATE * (0.2 + 0.8 * schedule) if step else 10
        wanted -= (wanted @ learned["sensitive"].T) @ learned["sensitive"]
        learned["directions"] = _orthogonal(
            learned["directions"] * bool(step) + rate * _unit(wanted)
        )
        if self.rows:
            learned["probe_logits"].lerp_(torch.cat(answers), (0.1 + 0.5 * schedule) if step else 1)
        self.step += 1

    def result(self) -> tuple[Code, list[Probe]]:
        (in_form, in_rows), learned = self._vectors(), self.learned
        vectors = {name: part.flatten(1) for name, part in unflat(self.prompt, in_form).items()}
        if self.rows:
            vectors |= {self.rows: in_rows, "plus": learned["plus"], "minus": learned["minus"]}
        images = as_bytes(self._images(slice(None), learned["change"]))
        classes = zip(learned["plus"].tolist(), learned["minus"].tolist(), strict=True)
        return Code(arrays(vectors)), [
            Probe(png=encode_png(image), plus=plus, minus=minus)
            for image, (plus, minus) in zip(images, classes, strict=True)
        ]

    def _images(self, rows: slice, change: Tensor) -> Tensor:
        images = self.learned["images"][rows] / 255
        return images + F.interpolate(change, images.shape[-2:], mode="bilinear")

    def _vectors(self) -> _Vectors:
        learned = self.learned
        bits = len(learned["plus"])
        in_form = learned["directions"] * (self.rms / math.sqrt(bits))
        if not self.rows:
            return in_form, in_form[:, :0]
        sharing = 2 * bits / len(self.prompt.classes)
        scale = SCORE_SHARE * learned["score_deviation"] / math.sqrt(sharing)
        return in_form, scale * matched_filters(learned["probe_logits"], learned["clean_logits"])

    def _pairs(
        self, batch: slice, vectors: _Vectors, boost: float
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Make two distorted copies for each probe: first all with its bit at +1, then all at -1.

        Returns each copy's form as one vector before pruning, and the copies' tensors.
        """
        in_form, in_rows = vectors
        own = in_form[batch]
        signs = torch.randint(2, (len(own), len(in_form)), device=own.device) * 2.0 - 1
        signs[:, batch].fill_diagonal_(0)
        shared = self.form + signs @ in_form + distortions.drift(own, FORM_DRIFT * self.rms)
        forms = torch.cat([shared + boost * own, shared - boost * own]).requires_grad_()
        kept = forms.abs() >= distortions.pruning_thresholds(self.form, len(own)).repeat(2, 1)
        copies = dict(self.base)
        if self.rows:
            # A pirate may keep the mapping and drop the form.
            kept &= (distortions.per_row(own) > 0.3).repeat(2, 1)
            classes, base = len(self.prompt.classes), self.base[self.rows]
            plus, minus = (F.one_hot(self.learned[side], classes) for side in ("plus", "minus"))
            shared = base + (signs[:, None] * (plus - minus).T) @ in_rows
            shared += distortions.drift(shared, ROW_DRIFT * float(base.std()))
            bit = (plus - minus)[batch, :, None] * in_rows[batch, None]
            copies[self.rows] = torch.cat([shared + bit, shared - bit])
        return forms, copies | unflat(self.prompt, forms * kept)

    def _improve_probes(
        self, rows: slice, vectors: _Vectors, boost: float, schedule: float
    ) -> tuple[Tensor, Tensor]:
        """Do the module's steps 1 and 2. Return the probes' gradients in the form, and logits."""
        learned = self.learned
        change = learned["change"][rows].clone().requires_grad_()
        images = self._images(rows, change)
        shown = distortions.distort_images(images).repeat(2, 1, 1, 1).requires_grad_()
        forms, copies = self._pairs(rows, vectors, boost)
        with smooth_gradients():
            logits = self.prompt.logits(shown, copies)
        scores = self.prompt.scores(logits, copies)
        answers = torch.cat([learned["plus"][rows], learned["minus"][rows]])[:, None]
        rivals = (2 * scores.scatter(1, answers, -math.inf)).logsumexp(1) / 2
        leads = scores.gather(1, answers)[:, 0] - rivals
        by_image, by_form = torch.autograd.grad(leads.sum(), [shown, forms])

        up, down = (
            torch.autograd.grad(images, change, half, retain_graph=True)[0].flatten(1)
            for half in by_image.chunk(2)
        )
        momentum = learned["momentum"][rows].view(len(up), -1)
        momentum.mul_(PROBE_MOMENTUM).add_(_unit(up + down))
        move = PROBE_RATE * schedule * _unit(momentum)
        slope, tilt = up - down, torch.sub(*leads.detach().chunk(2))
        excess = (slope * move).sum(1) + (0.15 + 0.85 * schedule) * tilt
        newton = slope * (excess / slope.square().sum(1).clamp(min=1e-12))[:, None]
        # On a nearly flat slope, Newton's step would wreck the image.
        move -= newton.clamp(-3 * PROBE_RATE, 3 * PROBE_RATE)
        learned["change"][rows] += move.view_as(change)
        return torch.sub(*by_form.chunk(2)), torch.add(*logits.detach().chunk(2)) / 2


def _seed_secretly() -> None:
    """Reseed torch at random. The code is secret, so it must not follow from a user's seed."""
    torch.manual_seed(secrets.randbits(63))


def _unit(rows: Tensor) -> Tensor:
    """Each row scaled to an RMS of 1."""
    return F.normalize(rows) * math.sqrt(rows.shape[1])


def _orthogonal(rows: Tensor) -> Tensor:
    """Return the nearest orthogonal rows, so that no bit moves another bit's probe."""
    energy, mix = torch.linalg.eigh(rows @ rows.T)
    floor = 1e-4 * energy[-1] + 1e-12
    return _unit((mix / energy.clamp(min=floor).sqrt()) @ mix.T @ rows)
