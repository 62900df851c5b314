"""Audits a Python function, with the verifier's plan and judging but no certificate."""

import secrets
from collections.abc import Callable, Sequence

from PIL import Image

from wvprompt.audit.rounds import Rounds, default_budget
from wvprompt.claims.claim import Claim
from wvprompt.claims.plan import Plan, Query, render
from wvprompt.errors import InvalidInputError
from wvprompt.evidence.bounds import DrawFacts
from wvprompt.evidence.outcome import Outcome
from wvprompt.evidence.reading import Licences
from wvprompt.evidence.statistics import ALPHA, UNTIL
from wvprompt.progress import Progress, Update, silent

_BATCH = 64

Classify = Callable[[list[Image.Image]], Sequence[str | int | None]]


def audit_function(
    claim: Claim,
    licences: Licences,
    classify: Classify,
    *,
    m: int = 100,
    max_queries: int | None = None,
    until: float = UNTIL,
    witnessed: bool | None = None,
    seed: int | None = None,
    progress: Progress = silent,
) -> Outcome:
    """Audit `classify`, which gives each image a class name or index, or None for no answer.

    The p-value is that of a new account's first audit. It is a true bound only if the signs in
    `licences` were drawn after the claim was made. `witnessed` says whether a verifier drew the
    seal. By default, any seal that has a draw counts as witnessed. `seed` fixes the queries' order.
    """
    budget = default_budget(claim) if max_queries is None else max_queries
    if m < 0 or budget < 1:
        raise InvalidInputError("m must be at least 0, and max_queries at least 1.")
    if not 0 < until <= ALPHA:
        raise InvalidInputError(f"until must be above 0, and at most {ALPHA}.")
    plan = Plan(claim, m, secrets.randbits(63) if seed is None else seed)
    draws = DrawFacts.first(claim, witnessed)
    rounds = Rounds(plan, licences, draws=draws, budget=budget, until=until)
    sent = 0
    for current in rounds:
        labels: dict[Query, str | None] = {}
        queries = current.queries[: budget - sent]
        for start in range(0, len(queries), _BATCH):
            batch = queries[start : start + _BATCH]
            answers = classify([Image.fromarray(render(claim, q, current.view)) for q in batch])
            if len(answers) != len(batch):
                raise InvalidInputError(
                    f"The function gave {len(answers)} labels for {len(batch)} images."
                )
            labels |= {
                q: None if a is None else str(a) for q, a in zip(batch, answers, strict=True)
            }
            progress(Update(f"audit ({current.name})", start + len(batch), len(queries)))
        rounds.record(current, labels)
        sent += len(queries)
        if len(queries) < len(current.queries):
            rounds.problem = f"the audit spent its budget of {budget:,} queries"
            break
        if None in labels.values():
            rounds.problem = "the function gave None"
    return rounds.outcome(sent)
