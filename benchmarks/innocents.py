"""Suspects that owe nothing to a licensed copy, and owners who would frame them."""

import random

import numpy as np
import torch
from torch.nn import functional as F

from wvprompt.audit.local import audit_function
from wvprompt.claims.claim import Probe
from wvprompt.claims.views import VIEWS
from wvprompt.evidence import code_p_value
from wvprompt.images import decode, encode_png
from wvprompt.prompting.batching import batches
from wvprompt.prompting.resizing import as_bytes, as_floats

DRAWS = 1_000_000
LEVELS = (1e-2, 1e-3, 1e-4)


def probe_images(claim):
    return np.stack([np.asarray(decode(probe.png)) for probe in claim.probes])


def framing_claim(claim, victim, steps=6):
    """Probes optimised with full access to `victim`, so that its every answer counts."""
    images = as_floats(probe_images(claim), victim.backbone.device)
    wanted = torch.tensor(
        [random.choice([p.plus, p.minus]) for p in claim.probes], device=images.device
    )
    for rows in batches(victim, len(images)):
        for _ in range(steps):
            batch = images[rows].clone().requires_grad_()
            (slope,) = torch.autograd.grad(F.cross_entropy(victim(batch), wanted[rows]), batch)
            images[rows] = (images[rows] - 0.01 * slope.sign()).clamp(0, 1)
    probes = [
        Probe(png=encode_png(image), plus=probe.plus, minus=probe.minus)
        for image, probe in zip(as_bytes(images), claim.probes, strict=True)
    ]
    return claim.model_copy(update={"probes": probes})


def heard(claim, answers):
    """+1, -1, or 0 for a third class."""
    return np.array(
        [
            {claim.classes[probe.plus]: 1, claim.classes[probe.minus]: -1}.get(answer, 0)
            for probe, answer in zip(claim.probes, answers, strict=True)
        ]
    )


def failing_mismatches(claim, signs, classify):
    """`classify`, except that each probe that would not match `signs` fails, in every view."""
    images = probe_images(claim)
    expected = {
        view.show(image, len(image)).tobytes(): claim.classes[
            probe.plus if sign > 0 else probe.minus
        ]
        for view in VIEWS
        for image, probe, sign in zip(images, claim.probes, signs, strict=True)
    }
    return lambda batch: [
        label if expected.get(image.tobytes(), label) == label else None
        for image, label in zip(batch, classify(batch), strict=True)
    ]


def remembering(classify):
    """Audits of one suspect repeat their queries."""
    known = {}

    def ask(images):
        new = {key: image for image in images if (key := hash(image.tobytes())) not in known}
        known.update(zip(new, classify(list(new.values())), strict=True))
        return [known[hash(image.tobytes())] for image in images]

    return ask


def audit_innocents(claim, framing, licences, plain, marked):
    """The outcome for each innocent. `framing` was made before `licences` were drawn."""
    first, ask = next(iter(licences.values())), remembering(plain.classify)
    suspects = {
        "independent": (claim, ask),
        "independent_marked": (claim, marked.classify),
        "one_label": (claim, lambda images: [claim.classes[claim.trigger.target]] * len(images)),
        "random": (claim, lambda images: random.choices(claim.classes, k=len(images))),
        "framed": (framing, ask),
        "framed_and_failing": (framing, failing_mismatches(framing, first, ask)),
    }
    return {name: audit_function(c, licences, classify) for name, (c, classify) in suspects.items()}


def false_alarm_rates(answers):
    """
    How often a fresh draw's p-value falls under each level, against fixed `answers`. There is no
    correction for licences or views here, which would only hide a fault.
    """
    bits, chance = len(answers), np.random.default_rng()
    p_values = np.array([code_p_value(matches, bits, 1, 1) for matches in range(bits + 1)])
    matches = np.concatenate(
        [
            (2 * chance.integers(2, size=(10_000, bits), dtype=np.int8) - 1 == answers).sum(1)
            for _ in range(DRAWS // 10_000)
        ]
    )
    return {level: float(np.mean(p_values[matches] <= level)) for level in LEVELS}
