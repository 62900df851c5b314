"""Finds a form's parameters in a file by their likeness to the owner's. It sees no licence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wvprompt.formats.bundle import Bundle
from wvprompt.formats.container import Tensors
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.tracing.candidates import Candidate, Match, candidates, nearest_layers
from wvprompt.tracing.containers import RawTensor

# Up to this misfit, values are the owner's except for rounding to about 8 bits or more. Prompts
# trained separately with the same seed and dataset are similar, so mere similarity shows nothing.
SAME = 0.05
_SHORTEST_ROW = 64  # Fitting a scale and an offset to a shorter row would make any values fit.


class FoundForm(NamedTuple):
    """One way to read a file as the prompt's form."""

    tensors: Tensors
    matches: list[Match]

    @property
    def is_the_same(self) -> bool:
        return all(match.misfit <= SAME for match in self.matches)


def nearest_values(bundle: Bundle, form: Tensors, raws: Sequence[RawTensor]) -> FoundForm | None:
    """For each of `form`'s parameters, the file's tensor that is most like it.

    Misfit is relative to what training changed, since prompts with the same seed start the same.
    """
    tensors, matches, starts = {}, [], _starts(bundle)
    for name in bundle.prompt.form.shapes():
        own = form[name]
        if not (found := candidates(raws, own.shape)):
            return None
        learned = np.linalg.norm(_centred(own - starts.get(name, 0))) if own.any() else 0
        fits = [at_scale_of(own, each) for each in found]
        misfits = [np.linalg.norm(_centred(fit - own)) / learned if learned else 1 for fit in fits]
        # Where the owner's form is blank, only a tensor's name tells which it is.
        best = min(range(len(found)), key=lambda i: (misfits[i], not found[i].is_called(name)))
        tensors[name] = fits[best]
        matches.append(found[best].match(name, float(misfits[best])))
    return FoundForm(tensors, matches)


def whole_model(
    owners: PromptFile, rehearsal: Tensors, raws: Sequence[RawTensor]
) -> tuple[list[FoundForm], bool]:
    """Read the file as the form `model`, and say whether it is the rehearsal copy.

    There is no reading if under half of the layers are found. The misfit is relative to the marks'
    change, which is tiny beside the weights. The head counts too, as an owner may train only that.
    """
    names = [*owners.form.trained(), "weight"]
    found = nearest_layers(raws, owners.tensors)
    if 2 * sum(name in found for name in names) < len(names):
        return [], False
    read = {name: each.values for name, each in found.items()}
    rehearsed = {**owners.tensors, **rehearsal}

    def distance(first: Tensors, second: Tensors) -> float:
        return float(sum(np.square(first.get(n, 0) - second[n]).sum() for n in names) ** 0.5)

    misfit, from_rehearsal = (
        distance(read, ours) / (distance(rehearsed, owners.tensors) + 1e-12)
        for ours in (owners.tensors, rehearsed)
    )
    match = next(found[name] for name in names if name in found).match(
        f"{len(read)} tensors", misfit
    )
    form = {name: read.get(name, owners.tensors[name]) for name in owners.form.shapes()}
    return [FoundForm(form, [match])], from_rehearsal <= SAME


def at_scale_of(own: NDArray[np.floating], candidate: Candidate) -> NDArray[np.floating]:
    """Restore the scale and offset of a candidate's values, which a file may store elsewhere."""
    values = candidate.values.astype(np.float64)
    if not (own.any() and values.any()):
        return values
    if not candidate.scaled:
        gain = float(np.linalg.norm(own) / np.linalg.norm(values))
        return values if 0.5 < gain < 2 else gain * values
    rows, wanted = _centred(values), _centred(own)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    rows *= np.linalg.norm(wanted, axis=1, keepdims=True) / np.where(lengths > 0, lengths, 1)
    return np.asarray(own + (rows - wanted).reshape(own.shape))


def _centred(values: NDArray[np.floating]) -> NDArray[np.float64]:
    length = values.shape[-1] if values.shape[-1] >= _SHORTEST_ROW else values.size
    rows = values.reshape(-1, length)
    return np.asarray(rows - rows.mean(1, np.float64, keepdims=True))


def _starts(bundle: Bundle) -> Tensors:
    form, random = bundle.prompt.form, np.random.default_rng(bundle.recipe.seed)
    if bundle.recipe.start == "noise" and not form.deep:
        return {name: random.normal(size=shape) for name, shape in form.shapes().items()}
    return form.start(random)
