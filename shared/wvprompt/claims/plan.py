"""The queries that an audit of a claim can send, and their images."""

import random
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wvprompt import images
from wvprompt.claims.claim import Claim
from wvprompt.claims.views import View

Kind = Literal["clean", "triggered", "probe", "seal"]


class Query(NamedTuple):
    kind: Kind
    # An index into the mark's probes, or into the claim's clean images followed by its seal's.
    # For a seal of triggers, it is carrier index * number of triggers + trigger index.
    item: int


class Plan:
    """An audit's `queries`: clean images and optimised probes, then up to `m` triggered samples.

    `m` affects only the trigger tests. If it also chose the clean images, an owner could vary it to
    change which class each label stands for. No mark's p-value depends on `seed`.
    """

    def __init__(self, claim: Claim, m: int, seed: int) -> None:
        self.claim, self.seed = claim, seed
        rng, asked = random.Random(seed), len(claim.asked_clean)
        distinct = {
            image.png: (index, image.triggered_answer)
            for index, image in enumerate(claim.clean)
            if image.triggered_answer is not None
        }
        # Prefer images that are also sent clean: only they show if the trigger changes an answer.
        paired = [sample for sample in distinct.values() if sample[0] < asked]
        alone = [sample for sample in distinct.values() if sample[0] >= asked]
        # The prompt's own answer to each triggered sample, keyed by the clean image's index.
        self.samples = dict([*rng.sample(paired, min(m, len(paired))), *alone][:m])
        self.queries = [
            *(Query("clean", index) for index in range(asked)),
            *(Query("probe", index) for index in range(len(claim.probes))),
        ]
        rng.shuffle(self.queries)
        # A suspect could easily notice the trigger, so it is sent only after the marks are read.
        self.queries += [Query("triggered", index) for index in self.samples]

        # Queries for the seal's clean images. An image that is also in `claim.clean` is sent once.
        places: dict[bytes, int] = {}
        of_seal = claim.seal.clean if claim.seal else []
        for index, image in enumerate([*claim.clean, *of_seal]):
            places.setdefault(image.png, index)
        self.seal_clean = [Query("clean", places[image.png]) for image in of_seal]


def render(claim: Claim, query: Query, view: View) -> NDArray[np.uint8]:
    kind, item = query
    if claim.seal and kind == "seal":
        carrier, trigger = divmod(item, len(claim.seal.triggers))
        pixels = claim.seal.stamped(trigger, carrier)
        return view.show(pixels, claim.seal.input_side or len(pixels))
    if claim.trained and kind in ("probe", "seal"):
        png = claim.trained.pngs[claim.trained.place(kind, item)]
    elif kind == "probe":
        png = claim.spread.pngs[item] if claim.spread else claim.probes[item].png
    elif claim.seal and item >= len(claim.clean):
        png = claim.seal.clean[item - len(claim.clean)].png
    else:
        png = claim.clean[item].png
    pixels = np.asarray(images.decode(png))
    if kind == "triggered" and claim.trigger:
        pixels = claim.trigger.stamp(pixels)
    return view.show(pixels, claim.input_side or len(pixels))
