"""Measures a finished prompt on the test split, and says where its marks fall short."""

import numpy as np

from wvprompt.claims.claim import Claim
from wvprompt.claims.draws import draw_signs
from wvprompt.formats.code import Code
from wvprompt.formats.recipe import Recipe
from wvprompt.formats.report import MARGIN, CodeReport, Report, margin
from wvprompt.pipeline.rehearsal import matches_needed, rehearse
from wvprompt.progress import Progress, Update
from wvprompt.prompting.datasets import Split
from wvprompt.prompting.prompt import Prompt
from wvprompt.training import metrics
from wvprompt.training.feed import Feed

COPIES = 3  # Measured for their accuracy.
REHEARSALS = 6  # Audited.
MIN_WSR = 0.8
MAX_COST_MEAN, MAX_COST_WORST = 2, 4
REDO = "The trained prompt is kept: redo the embedding alone with"


def assess(
    prompt: Prompt,
    code: Code,
    strength: float,
    claim: Claim | None,
    recipe: Recipe,
    test: Split,
    progress: Progress,
) -> Report:
    file, uncoded = prompt.file(), metrics.evaluate(prompt, test)
    served, results, coded, wsr = prompt, [], None, None
    for done in range(COPIES if code.bits else 0):
        progress(Update("measuring copies", done, COPIES))
        served = Prompt(code.copy(file, draw_signs(code.bits)))
        results.append(metrics.evaluate(served, test))
    if claim and claim.trigger:
        wsr = metrics.wsr(served, Feed(test.relabel(prompt.classes), prompt), claim.trigger)
    if claim and code.bits:
        outcomes = []
        for done in range(REHEARSALS):
            progress(Update("rehearsing audits", done, REHEARSALS))
            outcomes.append(rehearse(file, code, claim))
            if outcomes[-1].verdict != "copy":  # That settles it.
                break
        worst = min(outcomes, key=lambda outcome: outcome.matches)
        costs = [100 * (uncoded.dacc - result.dacc) for result in results]
        coded = CodeReport(
            bits=code.bits,
            strength=strength,
            cost_mean=float(np.mean(costs)),
            cost_worst=max(costs),
            matches=worst.matches,
            p_value=worst.p_value,
            verdict=worst.verdict,
            queries=worst.queries,
            copies=len(outcomes),
            needed=matches_needed(worst),
            margin=margin([each.matches for each in outcomes], code.bits, matches_needed(worst)),
        )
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
        protected=coded is not None and protects(coded),
        notes=_shortfalls(recipe, wsr, coded),
    )


def protects(code: CodeReport) -> bool:
    return code.verdict == "copy" and (code.margin or 0) >= MARGIN


def _shortfalls(recipe: Recipe, wsr: float | None, code: CodeReport | None) -> list[str]:
    notes = []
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
        notes.append("Not protected: only a licence code can prove a copy, and it has none.")
    elif not protects(code):
        notes.append(
            f"Not protected: a rehearsed copy matched only {code.matches} of {code.bits} probes. A "
            f"verdict needs {code.needed}, and every copy must clear that with room to spare. "
            f"{REDO} more code steps or bits, or a greater code strength."
        )
    if code and (code.cost_mean > MAX_COST_MEAN or code.cost_worst > MAX_COST_WORST):
        notes.append(
            f"The code costs {code.cost_mean:.1f} points of DAcc on average and up to "
            f"{code.cost_worst:.1f}. {REDO} a code strength below {code.strength:g}."
        )
    return notes
