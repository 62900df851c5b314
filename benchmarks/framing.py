"""What a dishonest owner can do with full access to an innocent prompt."""

import random

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

from wvprompt.claims.claim import Probe
from wvprompt.claims.plan import Query, render
from wvprompt.claims.views import PLAIN, VIEWS
from wvprompt.images import decode, encode_png
from wvprompt.prompting.resizing import as_bytes, as_floats


def framing_claim(claim, victim, steps=6):
    """Marks tuned, before any draw, so that every answer of `victim` counts in full."""
    if claim.trained:
        return claim.model_copy(update={"trained": _fitted_classes(claim, victim)})
    return claim.model_copy(update={"probes": _tuned_probes(claim.probes, victim.prompt, steps)})


def probes_of(claim):
    """Each probe's query, and its two classes: for the sign -1, and for +1."""
    if trained := claim.trained:
        queries = [Query("probe", item) for item in range(claim.code_bits)]
        queries += [Query("seal", item) for item in range(claim.seal_bits)]
        return queries, np.column_stack([trained.minus, trained.plus])
    queries = [Query("probe", item) for item in range(claim.bits)]
    return queries, np.array([(probe.minus, probe.plus) for probe in claim.probes])


def failing_mismatches(claim, signs, classify):
    """`classify`, except that each query fails whose answer would not suit `signs`."""
    wanted = {
        query: pair[int(sign > 0)]
        for query, pair, sign in zip(*probes_of(claim), signs, strict=True)
    }
    expected = {
        hash(render(claim, query, view).tobytes()): claim.classes[index]
        for view in (VIEWS if claim.probes else [PLAIN])
        for query, index in wanted.items()
    }
    return lambda batch: [
        label if expected.get(hash(image.tobytes()), label) == label else None
        for image, label in zip(batch, classify(batch), strict=True)
    ]


def answers(claim, victim):
    """The index of `victim`'s class for each probe."""
    images = [Image.fromarray(render(claim, query, PLAIN)) for query in probes_of(claim)[0]]
    return np.array([claim.classes.index(label) for label in victim.classify(images)])


def _fitted_classes(claim, victim):
    """Each answer is its probe's `plus`, where an audit could learn that class."""
    trained, given = claim.trained, answers(claim, victim)
    plus = np.where(np.isin(given, [*trained.plus, *trained.minus]), given, trained.plus)
    minus = np.where(plus == trained.minus, trained.plus, trained.minus)
    return trained.model_copy(update={"plus": plus.tolist(), "minus": minus.tolist()})


def _tuned_probes(probes, prompt, steps, rate=0.01):
    """Each image is changed until `prompt` gives it one of its two classes."""
    pixels = as_floats(np.stack([decode(probe.png) for probe in probes]), prompt.backbone.device)
    wanted = [random.choice([probe.plus, probe.minus]) for probe in probes]
    wanted = torch.tensor(wanted, device=pixels.device)
    for rows in prompt.batches(len(pixels)):
        for _ in range(steps):
            batch = pixels[rows].clone().requires_grad_()
            (slope,) = torch.autograd.grad(F.cross_entropy(prompt(batch), wanted[rows]), batch)
            pixels[rows] = (pixels[rows] - rate * slope.sign()).clamp(0, 1)
    return [
        Probe(png=encode_png(image), plus=probe.plus, minus=probe.minus)
        for image, probe in zip(as_bytes(pixels), probes, strict=True)
    ]
