"""Makes one licensee's copy of a prompt with trained marks, and checks it before it is handed over.

It is a short job of its own, in steps that can be saved and resumed.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import BaseModel

from wvprompt.errors import ConflictError, InvalidInputError
from wvprompt.evidence.statistics import UNTIL, rounded_up
from wvprompt.formats.bundle import MAX_BYTES, Bundle
from wvprompt.formats.container import pack, unpack
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.formats.report import CopyCheck
from wvprompt.images import decode
from wvprompt.marks.marker import Marker
from wvprompt.pipeline.rehearsal import audit_copy
from wvprompt.progress import Progress, Update, silent
from wvprompt.prompting.prompt import Prompt

STEP_SECONDS = 15
ATTEMPTS = 2
MAX_EXTRA_COST = 3  # Points of DAcc, beyond what the rehearsal lost.
_LUCK = 2.5  # Standard deviations allowed for chance, as any change flips a few test images.
_SURE = 2.0**-100


@dataclass(frozen=True)
class Copy:
    file: PromptFile
    check: CopyCheck


class _Checkpoint(BaseModel):
    format: Literal["copy checkpoint"] = "copy checkpoint"
    version: Literal[1] = 1
    job: str
    attempt: int


class CopyJob:
    """Trains and checks one copy. A checkpoint holds part of the copy, so keep it secret."""

    def __init__(
        self, bundle: Bundle, signs: Sequence[int], checkpoint: bytes | None = None
    ) -> None:
        if len(signs) != bundle.bits or not set(signs) <= {-1, 1}:
            raise InvalidInputError(f"A copy of this prompt takes {bundle.bits} signs of +1 or -1.")
        assert bundle.claim
        self._bundle, self._signs = bundle, list(signs)
        self._copy: Copy | None = None
        self._job = hashlib.sha256(f"{bundle.claim.digest()} {self._signs}".encode()).hexdigest()
        saved, state = unpack(checkpoint, _Checkpoint, MAX_BYTES) if checkpoint else (None, {})
        if saved and saved.job != self._job:
            raise InvalidInputError("The checkpoint is of another prompt or licence.")
        self._begin(saved.attempt if saved else 1)
        if saved:
            self._marker.restore(state)

    @property
    def done(self) -> bool:
        return self._copy is not None

    def advance(self, progress: Progress = silent) -> None:
        """Work up to the next point that is worth a checkpoint.

        Raises `ConflictError` if the last attempt fails its check too.
        """

        def report(update: Update) -> None:
            progress(replace(update, overall=0.9 * update.done / update.total))

        if not self._marker.done:
            return self._marker.run(report, STEP_SECONDS)
        progress(Update("checking the copy", 0, 1, overall=0.9))
        file = self._marker.copy(self._marker.marking.strength)
        check, fault = check_copy(self._bundle, file, self._signs)
        if fault is None:
            self._copy = Copy(file, check)
        elif self._attempt < ATTEMPTS:
            self._begin(self._attempt + 1)
        else:
            raise ConflictError(
                f"This copy was made {ATTEMPTS} times, and is not fit to hand over: {fault}"
            )

    def checkpoint(self) -> bytes:
        return pack(_Checkpoint(job=self._job, attempt=self._attempt), self._marker.state())

    def finish(self, progress: Progress = silent) -> Copy:
        while self._copy is None:
            self.advance(progress)
        return self._copy

    def _begin(self, attempt: int) -> None:
        bundle, self._attempt = self._bundle, attempt
        assert bundle.claim and bundle.claim.trained and bundle.marking
        probes = bundle.claim.trained
        self._marker = Marker(bundle.prompt, probes, bundle.marking, self._signs, attempt)


def check_copy(
    bundle: Bundle, file: PromptFile, signs: Sequence[int]
) -> tuple[CopyCheck, str | None]:
    """Audit and measure a copy. Return the findings, and any reason not to hand it over."""
    claim, marking, copy = bundle.claim, bundle.marking, Prompt(file)
    assert claim and marking
    outcome = audit_copy(claim, signs, copy.classify, _SURE)
    p_value = outcome.code_p_value if claim.code_bits else outcome.seal_p_value

    answers = copy.classify(np.stack([np.asarray(decode(image)) for image in marking.tests]))
    right = np.take(copy.classes, marking.labels) == answers
    was_right, images = marking.answers == marking.labels, len(answers)
    check = CopyCheck(
        p_value=p_value or 1,
        queries=outcome.queries,
        dacc=right.mean(),
        cost=100 * (was_right.mean() - right.mean()),
        images=images,
        labelled=bundle.report.labelled,
    )
    if check.p_value > UNTIL:
        return check, (
            f"an audit of it gave only p = {rounded_up(check.p_value)}, so a leak might not be "
            "traced. Mark the prompt again with `train --from`, and more code bits or strength."
        )
    usual = bundle.report.code.cost_mean if bundle.report.code else 0
    luck = 100 * _LUCK * math.sqrt((right != was_right).sum()) / images
    if check.cost > max(0, usual) + max(MAX_EXTRA_COST, luck):
        return check, (
            f"it loses {check.cost:.1f} points of DAcc. Mark the prompt again with `train --from`, "
            "and a lower code strength."
        )
    return check, None
