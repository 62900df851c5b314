"""Measures a finished prompt on the test split, and says where its marks fall short."""

from itertools import product

import numpy as np
from PIL import Image

from wvprompt.claims.claim import Claim
from wvprompt.claims.draws import draw_signs
from wvprompt.evidence.statistics import ALPHA, rounded_up
from wvprompt.formats.code import Code
from wvprompt.formats.recipe import Recipe
from wvprompt.formats.report import MARGIN, CodeReport, Report, SealReport
from wvprompt.pipeline.rehearsal import Rehearser, margin_of, matches_needed
from wvprompt.progress import Progress, Update
from wvprompt.prompting.datasets import Split
from wvprompt.prompting.prompt import Prompt
from wvprompt.training import metrics
from wvprompt.training.feed import Feed

COPIES, SPREAD_COPIES = 3, 10  # Measured for their accuracy. The second kind costs no pass.
REHEARSALS = 6  # Audited.
TRIGGERED_IMAGES, SEAL_CARRIERS = 300, 4
MIN_WSR, MIN_SEAL_SHARE = 0.8, 0.6
MAX_COST_MEAN, MAX_COST_WORST = 2, 4
LUCKY_IMAGES = 3.5  # A smaller loss says nothing, however many points it is of a small test split.
REDO = "The trained prompt is kept: redo the embedding alone with"


def assess(
    rehearser: Rehearser,
    code: Code,
    strength: float,
    claim: Claim | None,
    recipe: Recipe,
    test: Split,
    progress: Progress,
) -> Report:
    prompt = served = rehearser.prompt
    file, feed = prompt.file(), Feed(test.relabel(prompt.classes), prompt)
    outputs = metrics.all_logits(prompt, feed, np.arange(len(feed)), None, progress)

    def measure(copy: Prompt) -> metrics.Accuracy:
        if copy is prompt or rehearser.shares_outputs(code):
            return metrics.accuracy(copy, feed, copy.scores(outputs).argmax(1).numpy(force=True))
        return metrics.evaluate(copy, test)

    uncoded, results, coded, sealed, wsr = measure(prompt), [], None, None, None
    copies = SPREAD_COPIES if rehearser.shares_outputs(code) else COPIES
    for done in range(copies if code.bits else 0):
        progress(Update("measuring copies", done, copies))
        served = Prompt(code.copy(file, draw_signs(code.bits)))
        results.append(measure(served))
    if claim and claim.trigger:
        wsr = metrics.wsr(served, feed, claim.trigger, TRIGGERED_IMAGES)
    if claim and code.bits:
        costs = [100 * (uncoded.dacc - result.dacc) for result in results]
        coded = _code_report(rehearser, code, claim, strength, costs, progress)
    if claim and claim.seal:
        sealed = _seal_report(rehearser, claim)
    results = results or [uncoded]
    return Report(
        dacc=float(np.mean([result.dacc for result in results])),
        uncoded_dacc=uncoded.dacc,
        per_class={
            name: float(np.mean([result.per_class[name] for result in results]))
            for name in uncoded.per_class
        },
        images=uncoded.images,
        wsr=wsr,
        code=coded,
        seal=sealed,
        protected=coded is not None and protects(coded),
        notes=_shortfalls(recipe, uncoded.images, wsr, coded, sealed),
    )


def _code_report(
    rehearser: Rehearser,
    code: Code,
    claim: Claim,
    strength: float,
    costs: list[float],
    progress: Progress,
) -> CodeReport:
    outcomes = []
    for done in range(REHEARSALS):
        progress(Update("rehearsing audits", done, REHEARSALS))
        outcomes.append(rehearser.audit(code, claim))
        if outcomes[-1].licensee is None:  # That settles it.
            break
    worst = min(outcomes, key=lambda outcome: (outcome.licensee is not None, outcome.score))
    return CodeReport(
        kind="spread" if claim.spread else "optimised",
        bits=code.bits,
        probes=len(claim.spread.pngs if claim.spread else claim.probes),
        strength=strength,
        cost_mean=float(np.mean(costs)),
        cost_worst=max(costs),
        matches=worst.matches,
        p_value=1 if worst.code_p_value is None else worst.code_p_value,
        score=worst.score,
        verdict=worst.verdict,
        queries=worst.queries,
        copies=len(outcomes),
        needed=None if claim.spread else matches_needed(worst),
        margin=margin_of(outcomes, claim),
    )


def _seal_report(rehearser: Rehearser, claim: Claim) -> SealReport:
    seal, draw, prompt = claim.seal, claim.seal_draw, rehearser.prompt
    assert seal and draw
    targets = [prompt.classes[target] for target in seal.targets(draw.nonce)]
    shown = list(product(range(len(targets)), range(min(len(seal.carriers), SEAL_CARRIERS))))
    answers = rehearser.classify(prompt, [Image.fromarray(seal.stamped(*each)) for each in shown])
    hits = [answer == targets[trigger] for answer, (trigger, _) in zip(answers, shown, strict=True)]
    alone = claim.model_copy(update={"spread": None, "probes": []})
    p_value = rehearser.audit(Code({}), alone).seal_p_value
    assert p_value is not None
    return SealReport(
        triggers=len(targets), witnessed=bool(draw.nonce), share=np.mean(hits), p_value=p_value
    )


def protects(code: CodeReport) -> bool:
    return code.verdict == "copy" and (code.margin or 0) >= MARGIN


def costs_too_much(mean: float, worst: float, images: int) -> bool:
    luck = 100 * LUCKY_IMAGES / images
    return mean > max(MAX_COST_MEAN, luck) or worst > max(MAX_COST_WORST, luck)


def _shortfalls(
    recipe: Recipe, images: int, wsr: float | None, code: CodeReport | None, seal: SealReport | None
) -> list[str]:
    notes = []
    if seal and seal.share < MIN_SEAL_SHARE:
        notes.append(
            f"The seal took badly: it works on {seal.share:.0%} of unseen images, so a retrained "
            "copy may go unrecognised. Train on more images."
        )
    if wsr is not None and wsr < MIN_WSR:
        notes.append(
            f"The trigger did not take: it works on {wsr:.0%} of unseen images. "
            "Train for longer, or raise beta or the poisoning rate."
        )
    if code is None and recipe.code_bits:
        notes.append(
            "Not protected: a licence code needs two classes that the prompt mostly gets right, "
            "and it has fewer. Train for longer, or on more images."
        )
    elif code is None:
        notes.append("Not protected: only a licence code can name a copy, and it has none.")
    elif not protects(code) and code.kind == "spread":
        notes.append(
            f"Not protected: a rehearsed copy was read at p = {rounded_up(code.p_value)}, and "
            f"every copy must clear {ALPHA:g} with room to spare. {REDO} more code probes, or a "
            "greater code strength."
        )
    elif not protects(code):
        notes.append(
            f"Not protected: a rehearsed copy matched only {code.matches} of {code.bits} probes. A "
            f"verdict needs {code.needed}, and every copy must clear that with room to spare. "
            f"{REDO} more code steps or bits, or a greater code strength."
        )
    if code and costs_too_much(code.cost_mean, code.cost_worst, images):
        notes.append(
            f"The code costs {code.cost_mean:.1f} points of DAcc on average and up to "
            f"{code.cost_worst:.1f}. {REDO} a code strength below {code.strength:g}."
        )
    return notes
