"""Claims with a seal and a spread, and simulated suspects for them, that need no backbone.

The code moves margins by 1.2 on average, and the uncoded ones lie evenly between 0 and 4.
"""

import zlib

import numpy as np

from tests.claiming import TRIGGER, png
from wvprompt.audit.rounds import Rounds
from wvprompt.claims.claim import Claim
from wvprompt.claims.pictures import CleanImage
from wvprompt.claims.plan import Plan, Query, render
from wvprompt.claims.seal import Carrier, Seal, SealDraw, Sticker
from wvprompt.claims.spread import Spread
from wvprompt.claims.views import PLAIN

CLASSES = [f"class {number}" for number in range(10)]
_SIDE = 16


def _picture(chance, side=_SIDE):
    return png(chance.integers(0, 256, (side, side, 3), np.uint8), compress_level=0)


def make_seal(classes=CLASSES, *, triggers=32, carriers=16, per_class=11, seed=0):
    chance = np.random.default_rng([1, seed])
    labels = list(range(len(classes)))
    return Seal(
        classes=classes,
        among=labels,
        clean=[CleanImage(png=_picture(chance), label=label) for label in labels * per_class],
        carriers=[Carrier(png=_picture(chance), left=c % 8, top=3) for c in range(carriers)],
        triggers=[Sticker(png=_picture(chance, 5)) for _ in range(triggers)],
    )


def spread_of(pngs, plus, minus, margins, responses):
    """As the second release stored one. `responses` is of shape [probes, bits]."""
    scale = float(np.abs(responses).max()) / 127
    return Spread(
        pngs=pngs,
        plus=np.asarray(plus).tolist(),
        minus=np.asarray(minus).tolist(),
        margins=np.asarray(margins, float).tolist(),
        steps=(responses / scale).round().astype(np.int8).tobytes(),
        scale=scale,
    )


def make_spread(classes=10, *, probes=4096, bits=512, seed=0):
    chance = np.random.default_rng([2, seed])
    responses = chance.normal(size=(probes, bits)) * chance.uniform(0.7, 1.3, (probes, 1))
    plus = chance.integers(classes, size=probes)
    return spread_of(
        [_picture(chance, 4) for _ in range(probes)],
        plus,
        (plus + chance.integers(1, classes, probes)) % classes,
        chance.uniform(0, 4, probes),
        responses * 1.5 / np.linalg.norm(responses) * probes**0.5,
    )


def make_marked(seal, spread=None, draw=None, **fields):
    """With the paper's trigger too, and the seal's own clean images."""
    target = TRIGGER.target
    clean = [
        image.model_copy(update={"triggered_answer": None if image.label == target else target})
        for image in seal.clean
    ]
    marks = {"seal": seal, "seal_draw": draw or SealDraw(nonce="ab" * 32), "spread": spread}
    return Claim(classes=seal.classes, clean=clean, trigger=TRIGGER, **(marks | fields))


def copy_margins(claim, signs):
    return claim.spread.margins + claim.spread.responses @ signs


class Simulated:
    """Answers the probes by `margins`, where 0 is "unsure" and NaN a failure.

    A trigger fires on a share `firing` of the carriers. In any view but `view`, the margins are
    blurred beyond use, and no trigger fires.
    """

    def __init__(self, claim, margins=(), *, firing=0.9, view="plain", seed=0):
        self.claim, self.view = claim, view
        chance = np.random.default_rng([3, seed])
        self.margins = np.asarray(margins)
        if claim.spread:
            self.blurred = claim.spread.margins + chance.normal(0, 4, len(claim.spread.margins))
        if seal := claim.seal:
            shape = (len(seal.carriers), len(seal.triggers))
            own = np.where(
                chance.random(shape) < 0.15,
                chance.choice(seal.among, shape),
                chance.choice(seal.among, (shape[0], 1)),
            )
            fired = np.where(
                chance.random(shape) < firing, seal.targets(claim.seal_draw.nonce), own
            )
            self.unfired, self.fired = own.ravel(), fired.ravel()
        self._queries = None

    def answer(self, query, view="plain"):
        claim, (kind, item), is_right = self.claim, query, view == self.view
        if kind == "seal":
            return claim.classes[(self.fired if is_right else self.unfired)[item]]
        if kind != "probe":
            return claim.classes[
                [*claim.clean, *(claim.seal.clean if claim.seal else ())][item].label
            ]
        margin = (self.margins if is_right else self.blurred)[item]
        if np.isnan(margin) or margin == 0:
            return "unsure" if margin == 0 else None
        return claim.classes[(claim.spread.plus if margin > 0 else claim.spread.minus)[item]]

    def label(self, image):
        """Knows each image of the plain view by its pixels, and guesses at any other."""
        claim = self.claim
        if self._queries is None:
            queries = [
                *Plan(claim, 10_000, 0).queries,
                *(Query("probe", item) for item in range(len(self.margins))),
                *(Query("seal", item) for item in range(len(self.fired) if claim.seal else 0)),
            ]
            self._queries = {render(claim, query, PLAIN).tobytes(): query for query in queries}
        if query := self._queries.get(pixels := image.tobytes()):
            return self.answer(query, self.view)
        return claim.classes[zlib.crc32(pixels) % len(claim.classes)]

    def __call__(self, images):
        return [self.label(image) for image in images]


def simulate(claim, licences, answer, *, m=100, seed=0, normalisations=(), only=None, **options):
    """An audit with no images. `answer` takes a query and the name of its view."""
    rounds, sent = Rounds(Plan(claim, m, seed), licences, **options), 0
    rounds.offer(normalisations, only)
    for current in rounds:
        rounds.record(current, {query: answer(query, current.name) for query in current.queries})
        sent += len(current.queries)
    return rounds.outcome(sent)
