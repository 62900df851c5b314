"""The licensed copies that pirates hold: the stolen one, and those of licensees who collude."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from wvprompt.attacks.pirate import Pirate
from wvprompt.errors import InvalidInputError
from wvprompt.files import replacing
from wvprompt.formats.bundle import Bundle
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.images import decode
from wvprompt.pipeline.copying import CopyJob
from wvprompt.progress import Progress, silent

# A file is taken for a licence's copy if it answers this share of the code as the licence says.
_AGREEING = 0.8
# The unmarked prompt gives nearly every probe its `plus` class, and a copy only about half.
_FEWEST_MINUS = 0.2


def colluders_copy(
    bundle: Bundle, signs: list[int], folder: Path | None, progress: Progress = silent
) -> PromptFile:
    """Make a colluder's copy just like a licensee's, but flagged as untraceable.

    A copy that has to be trained is cached in `folder` for later runs.
    """
    if not (bundle.marking and bundle.claim):
        return replace(bundle.copy(signs), untraceable="rehearsal")
    name = hashlib.sha256(f"{bundle.claim.digest()} {signs}".encode()).hexdigest()[:24]
    path = folder / f"{name}.safetensors" if folder else None
    if path and path.exists():
        return PromptFile.from_bytes(path.read_bytes())
    copy = replace(CopyJob(bundle, signs).finish(progress).file, untraceable="rehearsal")
    if path:
        with replacing(path) as file:
            file.write(copy.to_bytes())
    return copy


def stolen_signs(bundle: Bundle, pirate: Pirate, known: Iterable[Sequence[int]] = ()) -> list[int]:
    """Recover the signs of the pirate's copy. `known` has the signs of licences that may match."""
    stolen, probes = pirate.file, bundle.claim.trained if bundle.claim else None
    if not (bundle.marking and probes):
        return bundle.code.signs_of(bundle.prompt, stolen)
    if stolen.header == bundle.prompt.header:
        form = bundle.marking.rehearsal
        if all(np.array_equal(stolen.tensors[name], form[name]) for name in form):
            return [int(sign) for sign in bundle.marking.rehearsal_signs]
        scores = pirate.batch([decode(png) for png in probes.pngs]).scores(pirate.prompt)
        rows = np.arange(len(scores))
        read = np.where(scores[rows, probes.plus] > scores[rows, probes.minus], 1, -1)
        # A copy may have failed to learn a few probes, so a licence's own signs are better.
        code = slice(probes.code_bits or None)
        for signs in known:
            if len(signs) == len(read) and np.mean((read == signs)[code]) >= _AGREEING:
                return list(signs)
        answers = scores.argmax(1)
        is_paired = (answers == probes.plus) | (answers == probes.minus)
        if is_paired.mean() >= _AGREEING and np.mean(read < 0) >= _FEWEST_MINUS:
            return [int(sign) for sign in read]
    raise InvalidInputError("The prompt file is not a copy of the prompt in this bundle.")
