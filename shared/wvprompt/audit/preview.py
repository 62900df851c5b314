"""Shows which labels an audit would read, so that a misdescribed API costs only ten requests.

A preview sends only clean images, which hold no mark. The suspect learns nothing of a draw, and no
answer depends on a draw, so repeating a preview gives an owner no extra attempt.
"""

import time
from collections import defaultdict
from itertools import chain, zip_longest

import httpx
from pydantic import BaseModel, Field, computed_field

from wvprompt.audit.asking import adapter_for, ask_round
from wvprompt.audit.journal import Journal, StopError
from wvprompt.audit.protocols.base import NoAnswerError
from wvprompt.audit.rounds import Round
from wvprompt.audit.sender import Sender
from wvprompt.audit.suspect import Suspect
from wvprompt.claims.claim import Claim
from wvprompt.claims.plan import Query
from wvprompt.claims.views import PLAIN
from wvprompt.evidence.request import RequestForm

_IMAGES, _CLASSES, _REQUESTS = 8, 4, 10


class PreviewRow(BaseModel):
    expected: str  # The image's class, as the claim names it.
    label: str | None
    problem: str | None
    reply: str


class Preview(BaseModel):
    rows: list[PreviewRow]
    requests: int
    warning: str | None
    suspect: RequestForm | None = Field(
        default=None, description="The request to the suspect, as a report would show it."
    )

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return self.warning is None


def preview(
    claim: Claim, suspect: Suspect, http: httpx.Client, *, rate: float = 10, seconds: float = 60
) -> Preview:
    journal = Journal(_REQUESTS)
    sender = Sender(http, suspect, journal, rate=rate, deadline=time.time() + seconds)
    try:
        adapter = adapter_for(sender)
    except (NoAnswerError, StopError) as error:
        failure = f"No label could be read. On reading metadata, {error}."
        return Preview(rows=[], requests=journal.requests, warning=failure, suspect=suspect.form())

    offered = adapter.normalisations
    normalisation = (suspect.normalisation or offered[0]) if offered else None
    current, stopped = Round(PLAIN, normalisation, _sample(claim)), None
    try:
        for _ in ask_round(claim, current, adapter, sender):
            pass
    except StopError as error:
        stopped = sender.pace.reason or str(error)
    replies = {sent.query: sent.exchange.reply or b"" for sent in journal.sent}
    rows = [
        PreviewRow(
            expected=claim.classes[claim.clean[query.item].label],
            reply=replies[query].decode(errors="replace"),
            **answer._asdict(),
        )
        for query, answer in journal.answers(current.name).items()
    ]
    guessed = normalisation if normalisation != suspect.normalisation else None
    warning = _warning(rows, stopped, guessed)
    return Preview(rows=rows, requests=journal.requests, warning=warning, suspect=suspect.form())


def _sample(claim: Claim) -> list[Query]:
    """A few images of each of a few classes, so that labels should both differ and repeat."""
    by_class = defaultdict[int, list[int]](list)
    for index, image in enumerate(claim.clean):
        by_class[image.label].append(index)
    in_turn = chain.from_iterable(zip_longest(*list(by_class.values())[:_CLASSES]))
    return [Query("clean", index) for index in in_turn if index is not None][:_IMAGES]


def _warning(rows: list[PreviewRow], stopped: str | None, guessed: str | None) -> str | None:
    read = [row for row in rows if row.label is not None]
    problem = stopped or next((row.problem for row in rows if row.problem), None)
    if not read:
        return f"No label could be read. The cause: {problem}."
    if problem:
        return f"Only {len(read)} of {len(rows)} images got a label. The cause: {problem}."
    labels, classes = {row.label for row in read}, {row.expected for row in read}
    if len(labels) == 1 < len(classes):
        warning = f"Images of {len(classes)} classes all got the same label"
    elif len(labels) == len(read) > len(classes):
        warning = "Every image got another label, even those of one class"
    else:
        return None
    advice = f"{warning}. Check that `label` points to the class, and that the API does this task."
    if guessed:
        advice += f" Only the normalisation `{guessed}` was tried, and an audit tries them all."
    return advice
