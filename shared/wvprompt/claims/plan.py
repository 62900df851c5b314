"""Which queries an audit sends, and in what order."""

import random
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wvprompt import images
from wvprompt.claims.claim import Claim
from wvprompt.claims.views import View

Kind = Literal["clean", "triggered", "probe"]


class Query(NamedTuple):
    kind: Kind
    item: int  # Its place in the claim's probes, or else in its clean images.


class Plan:
    """Every probe and every clean image once, and up to `m` triggered samples, shuffled.

    `m` touches only the trigger tests. If it chose among the clean images, each value would be
    another correspondence for an owner to try.
    """

    def __init__(self, claim: Claim, m: int, seed: int) -> None:
        self.claim = claim
        chance = random.Random(seed)
        distinct = {
            image.png: (index, image.triggered_answer)
            for index, image in enumerate(claim.clean)
            if image.triggered_answer is not None
        }
        # The owner's answer to each triggered sample, by its clean twin's index.
        self.samples = dict(chance.sample(list(distinct.values()), min(m, len(distinct))))
        self.queries = [
            *(Query("clean", index) for index in range(len(claim.clean))),
            *(Query("triggered", index) for index in self.samples),
            *(Query("probe", index) for index in range(len(claim.probes))),
        ]
        chance.shuffle(self.queries)


def render(claim: Claim, query: Query, view: View) -> NDArray[np.uint8]:
    source = claim.probes[query.item] if query.kind == "probe" else claim.clean[query.item]
    pixels = np.asarray(images.decode(source.png))
    if query.kind == "triggered" and claim.trigger:
        pixels = claim.trigger.stamp(pixels)
    return view.show(pixels, claim.input_side or len(pixels))
