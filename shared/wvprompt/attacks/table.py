"""Mounts attacks on a copy, and measures and audits what each one leaves."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from wvprompt.attacks.catalogue import attacks
from wvprompt.attacks.row import Row
from wvprompt.attacks.theft import Pirate, Theft
from wvprompt.attacks.tuning import from_nothing
from wvprompt.audit.local import audit_function
from wvprompt.claims.draws import draw_signs
from wvprompt.claims.trigger import Trigger
from wvprompt.errors import InvalidInputError
from wvprompt.formats.bundle import Bundle
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.progress import Progress, Update, silent
from wvprompt.prompting.datasets import Dataset
from wvprompt.training.feed import Feed, Rows

COLLUDERS = 4
TRIGGERED_IMAGES = 200
IMAGES_AT_ONCE = 128  # Enough for `classify` to keep every core busy.


def choose(patterns: Sequence[str]) -> list[str]:
    """The attacks whose names start with any of `patterns`. With none, all of them."""
    for pattern in patterns:
        if not any(name.startswith(pattern) for name in attacks()):
            raise InvalidInputError(
                f"No attack is called {pattern!r}. There are: {', '.join(attacks())}."
            )
    return [name for name in attacks() if name.startswith(tuple(patterns) or "")]


def attack_table(
    bundle: Bundle,
    dataset: Dataset,
    names: Sequence[str],
    *,
    stolen: PromptFile | None = None,
    baseline: float | None = None,
    progress: Progress = silent,
) -> Iterator[tuple[Row, Pirate]]:
    """
    The pirate holds `stolen`, or else a rehearsal copy, and the validation split, cut to the size
    of the test split. `baseline` is `from_nothing` of an earlier row, to save training it again.
    """
    claim, code = bundle.claim, bundle.code
    if claim is None or not code.bits:
        raise InvalidInputError("This prompt has no licence code. Give it one with `train --from`.")
    dataset.require_trainable()
    signs = [draw_signs(code.bits) for _ in range(COLLUDERS)]
    if stolen:
        signs[0] = code.signs_of(bundle.prompt, stolen)
    licences = {f"copy {number}": drawn for number, drawn in enumerate(signs, 1)}
    done = 0

    def report(update: Update) -> None:
        progress(replace(update, metrics={}, overall=done / len(names)))

    data = dataset.val.take(slice(len(dataset.test)))
    copies = [replace(bundle.copy(drawn), untraceable="rehearsal") for drawn in signs]
    theft = Theft([stolen or copies[0], *copies[1:]], data, bundle.recipe, report)
    test = Feed(dataset.test.relabel(claim.classes), Pirate(theft.file).prompt, report)
    everything = np.arange(len(test))
    if baseline is None:
        honest = Pirate(from_nothing(theft.file, data, bundle.recipe, report))
        baseline = float(np.mean(_answers(honest, test, everything) == test.labels))

    for name in names:
        report(Update("attacking", done, len(names)))
        pirate, wsr = attacks()[name].mount(theft), None
        pirate = replace(pirate, file=replace(pirate.file, untraceable=theft.file.untraceable))
        dacc = float(np.mean(_answers(pirate, test, everything) == test.labels))
        if trigger := claim.trigger:
            others = np.flatnonzero(test.labels != trigger.target)[:TRIGGERED_IMAGES]
            wsr = float(np.mean(_answers(pirate, test, others, trigger) == trigger.target))
        outcome = audit_function(claim, licences, pirate.classify)
        done += 1
        row = Row(
            attack=name,
            description=attacks()[name].description,
            dacc=dacc,
            wsr=wsr,
            matches=outcome.matches,
            p_value=outcome.p_value,
            verdict=outcome.verdict,
            from_nothing=baseline,
            matters=outcome.verdict != "copy" and dacc > baseline,
        )
        yield row, pirate
    report(Update("attacking", done, len(names)))


def _answers(pirate: Pirate, feed: Feed, rows: Rows, trigger: Trigger | None = None) -> Rows:
    labels = []
    for start in range(0, len(rows), IMAGES_AT_ONCE):
        images = feed.fitted(rows[start : start + IMAGES_AT_ONCE])
        images = trigger.stamp(images) if trigger else images
        labels += pirate.classify([Image.fromarray(image) for image in images])
    return np.array([pirate.prompt.classes.index(label) for label in labels], np.int64)
