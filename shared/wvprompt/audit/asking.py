"""Asks a suspect round by round. The verifier and an expert's recheck both run this loop."""

import time
from collections import Counter, deque
from collections.abc import Iterator
from functools import lru_cache, partial

import httpx

from wvprompt.audit.journal import Answer, Asked, StopError
from wvprompt.audit.protocols import ADAPTERS
from wvprompt.audit.protocols.base import Adapter, NoAnswerError
from wvprompt.audit.rounds import Round, Rounds
from wvprompt.audit.sender import Sender, StartingError, cause_of
from wvprompt.claims.claim import Claim
from wvprompt.claims.plan import Query, render

_STEP_SECONDS = 1


def ask(rounds: Rounds, sender: Sender) -> Iterator[None]:
    """Run an audit. It yields about once a second, so that a job can be stopped and resumed."""
    try:
        adapter = adapter_for(sender)
    except (NoAnswerError, StopError) as error:
        rounds.record(next(iter(rounds)), {})
        rounds.problem = f"on reading metadata, {error}"
        return

    rounds.offer(adapter.normalisations, sender.suspect.normalisation)
    problems: list[str] = []
    last_step = time.monotonic()
    for current in rounds:
        try:
            for _ in ask_round(rounds.claim, current, adapter, sender):
                if time.monotonic() - last_step > _STEP_SECONDS:
                    yield
                    last_step = time.monotonic()
        except StopError as error:
            rounds.problem = str(error)
        stored = sender.journal.answers(current.name)
        answers = {query: stored[query] for query in current.queries if query in stored}
        rounds.choices = sender.pace.choices
        rounds.record(current, {query: answer.label for query, answer in answers.items()})
        if rounds.problem:
            return
        problems += [answer.problem for answer in answers.values() if answer.problem]
    causes = Counter(map(cause_of, problems))
    rounds.problem = max(problems, key=lambda problem: causes[cause_of(problem)], default=None)


def adapter_for(sender: Sender) -> Adapter:
    suspect, description = sender.suspect, sender.journal.description
    kind = ADAPTERS[suspect.protocol]
    if description is None:
        description = kind.describe(suspect, sender.get)
        sender.journal.keep_description(description)
    return kind(suspect, description)


def ask_round(claim: Claim, current: Round, adapter: Adapter, sender: Sender) -> Iterator[None]:
    """Send the round's queries that the journal has no answer to, and yield after each."""
    journal = sender.journal
    known = journal.answers(current.name)
    pending = deque(query for query in current.queries if query not in known)
    sender.expect([*claim.classes, *(claim.seal.classes if claim.seal else ())])

    @lru_cache(maxsize=2)
    def request_for(query: Query) -> httpx.Request:
        return adapter.request(render(claim, query, current.view), current.normalisation)

    while pending:
        query, following = (pending[(sender.pace.skipped + n) % len(pending)] for n in (0, 1))
        requests = sender.requests
        try:
            talk, asked = partial(adapter.ask, request_for(query)), Asked(current.name, query)
            answer = Answer(sender.ask(talk, asked, partial(request_for, following)), None)
        except StartingError:
            continue
        except NoAnswerError as error:
            answer = Answer(None, str(error))
        except StopError as error:
            if sender.requests > requests:  # The query was sent, so the report must count it.
                journal.add_answer(current.name, query, Answer(None, str(error)))
            raise
        sender.note_choices(adapter.choices)
        journal.add_answer(current.name, query, answer)
        pending.remove(query)
        yield
