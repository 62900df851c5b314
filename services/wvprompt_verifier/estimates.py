"""How many queries an audit may take, and whether its limits leave it enough to decide."""

import math
from collections.abc import Sequence

from fastapi import APIRouter

from wvprompt.audit.cost import Cost, Sizes, cost
from wvprompt.audit.suspect import Suspect
from wvprompt.errors import InvalidInputError
from wvprompt.schemas.verifier import Estimate, EstimateRequest, Limits
from wvprompt_verifier import access, claims
from wvprompt_verifier.context import Auditor, Ctx
from wvprompt_verifier.tables import ClaimRow

router = APIRouter(tags=["audits"])


@router.post("/estimate")
def estimate(context: Ctx, caller: Auditor, request: EstimateRequest) -> Estimate:
    """The least and the most queries that an audit may take. It sends none."""
    suspect = request.suspect
    with context.db.read() as session:
        rows = access.usable_claims(session, caller, request.claim, suspect, request.all_claims)
    return of_claims(context, rows, request, suspect)


def of_claims(
    context: Ctx, rows: Sequence[ClaimRow], limits: Limits, suspect: Suspect | None
) -> Estimate:
    sized = [(claims.sizes_of(context, row), row.draws > 0) for row in rows]
    return estimate_for(sized, limits, suspect)


def estimate_for(
    sized: Sequence[tuple[Sizes, bool]], limits: Limits, suspect: Suspect | None
) -> Estimate:
    """Estimate the queries. `sized` gives each claim's sizes, and whether it has licences."""
    normalisations = suspect.most_normalisations if suspect else 1
    in_time = math.floor(limits.rate * limits.deadline) + 1
    costs, allowed = [], []
    for sizes, licensed in sized:
        if limits.method == "paper":
            costs.append(_of_paper(sizes, limits.m))
        else:
            costs.append(cost(sizes, limits.m, licensed=licensed, normalisations=normalisations))
        allowed.append(min(limits.budget or sizes.default_budget, in_time))
    pairs = list(zip(costs, allowed, strict=True))
    least, to_clear = sum(each.least for each in costs), sum(each.to_clear for each in costs)
    most = sum(min(each.most, room) for each, room in pairs)

    lead = "This audit takes" if len(sized) == 1 else f"The audits of {len(sized):,} claims take"
    summary = (
        f"{lead} {min(least, most):,} to {most:,} queries. Recognising an unchanged copy takes "
        f"{least:,}, and clearing an independent API up to {to_clear:,}"
    )
    if any(room < each.to_clear for each, room in pairs):
        summary += ", which is more than the limits allow"
    if limits.method == "paper":
        summary = f"{lead} {most:,} queries, for the paper's test alone"
    needed, room = max(((c.least, room) for c, room in pairs if room < c.least), default=(0, 0))
    return Estimate(
        claims=len(sized),
        least=least,
        to_clear=to_clear,
        most=most,
        budget=sum(allowed),
        summary=f"{summary}.",
        refusal=_refusal(limits, needed, room, in_time) if needed and not limits.partial else None,
        suspect=suspect.form() if suspect else None,
    )


def _of_paper(sizes: Sizes, m: int) -> Cost:
    if not sizes.samples:
        raise InvalidInputError(
            "The paper's test needs a trigger, and this claim has none. Use the default method."
        )
    if (samples := min(m, sizes.samples)) < 2:
        raise InvalidInputError("The paper's test needs 2 triggered samples or more. Raise m.")
    return Cost(samples, samples, samples)


def _refusal(limits: Limits, needed: int, room: int, in_time: int) -> str:
    cause, remedy = f"A budget of {room:,} cannot decide", "the budget"
    if room == in_time:
        cause = (
            f"A rate of {limits.rate:g} a second and a deadline of {limits.deadline:,g} s allow "
            f"{room:,} queries, which cannot decide"
        )
        remedy = "the rate or the deadline"
    return (
        f"{cause}: even an unchanged copy takes {needed:,} queries. Raise {remedy} or, to send "
        'a part all the same, set partial (--partial, or "Send a part" on a page).'
    )
