"""Reads a trained mark from a file's answers to the probes. This needs torch, and sees no licence.

The file is never run. Its values are put in the owner's prompt, which then answers under the
owner's head. Every choice here rests only on the file, and on what the claim fixed before any draw.
"""

from collections.abc import Sequence

import numpy as np
import torch

from wvprompt.backbones.transformer import Transformer, linear_layers
from wvprompt.claims.trained import TrainedProbes
from wvprompt.evidence.scoring import Floats
from wvprompt.formats.bundle import Bundle
from wvprompt.formats.container import Tensors
from wvprompt.formats.prompt_file import MAX_MAGNITUDE, PromptFile
from wvprompt.images import decode
from wvprompt.prompting.importing.adapters import pairs_in, place_of, stacked
from wvprompt.prompting.prompt import Prompt
from wvprompt.tracing.adapters import Adapters
from wvprompt.tracing.candidates import candidates
from wvprompt.tracing.containers import RawTensor
from wvprompt.tracing.estimating import Estimate
from wvprompt.tracing.values import SAME, FoundForm, nearest_values, whole_model
from wvprompt.training.optimising import arrays

PROBES_TO_CHOOSE = 48  # How many probes are run to choose between several readings of a file.
MOST_RANK = 256  # For one PEFT layer. A block's first linear layer holds up to four of those.


def estimate_by_answers(bundle: Bundle, raws: Sequence[RawTensor]) -> Estimate:
    assert bundle.claim and bundle.claim.trained and bundle.marking
    owners, probes, rehearsal = bundle.prompt, bundle.claim.trained, bundle.marking.rehearsal
    if owners.header.geometry.architecture:
        readings, is_rehearsal = whole_model(owners, rehearsal, raws)
    elif owners.form.rank:
        transformer = Prompt(owners).backbone.transformer
        assert transformer
        weights = [
            [layer.weight.numpy(force=True) for layer in linear_layers(block)]
            for block in transformer.model.blocks[: owners.form.layers]
        ]
        readings = Adapters(owners.tensors, weights).readings(raws, _as_peft(transformer, raws))
        rehearsed = Adapters(rehearsal, weights)
        is_rehearsal = any(rehearsed.misfit(each.tensors) <= SAME for each in readings)
    else:
        found, rehearsals = (nearest_values(bundle, t, raws) for t in (owners.tensors, rehearsal))
        readings = [found] if found else []
        is_rehearsal = bool(rehearsals and rehearsals.is_the_same)
    if not readings:
        return Estimate(np.zeros(bundle.bits), [])

    def merit(reading: FoundForm) -> float:
        """Score how like a copy this is: probes get one of their two classes, about half each."""
        scores = _scores(owners, reading.tensors, probes, PROBES_TO_CHOOSE)
        return float(np.abs(scores).sum() + min((scores > 0).sum(), (scores < 0).sum()))

    best = max(readings, key=merit) if len(readings) > 1 else readings[0]
    scores = _scores(owners, best.tensors, probes, bundle.bits)
    return Estimate(scores, best.matches, best.is_the_same, is_rehearsal)


def _as_peft(transformer: Transformer, raws: Sequence[RawTensor]) -> list[FoundForm]:
    """Read the file as PEFT's two matrices for each layer, in each float format that fits."""
    named, readings = {raw.name: raw for raw in raws}, []
    places = ((place_of(transformer, layer), names) for layer, names in pairs_in(named).items())
    # One pair for each layer, however many names a file has for it.
    layers = {(at.block, at.gives.start): (at, names) for at, names in places if at}
    for number_format, size in (("float32", 4), ("float16", 2), ("bfloat16", 2)):
        pairs, matches = [], []
        for place, names in layers.values():
            reads, gives = (each.stop - each.start for each in (place.reads, place.gives))
            rank = len(named[names[0]].data) // (size * reads)
            found = [
                each
                for name, shape in zip(names, ((rank, reads), (gives, rank)), strict=True)
                for each in (candidates([named[name]], shape) if 0 < rank <= MOST_RANK else ())
                if each.number_format == number_format and not each.transposed
            ]
            if len(found) == 2:
                pairs.append((place, torch.tensor(found[0].values), torch.tensor(found[1].values)))
                matches = [found[0].match(f"{len(pairs)} adapted layers", 1)]
        if pairs:
            readings.append(FoundForm(arrays(stacked(transformer, pairs)), matches))
    return readings


def _scores(owners: PromptFile, form: Tensors, probes: TrainedProbes, count: int) -> Floats:
    """Scores answers as an audit does: +1 or -1 for a probe's two classes, and 0 otherwise."""
    header = owners.header
    if header.geometry.rank:
        geometry = header.geometry.model_copy(update={"rank": form["down"].shape[1]})
        header = header.model_copy(update={"geometry": geometry})
    form = {n: t.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE).astype(np.float32) for n, t in form.items()}
    prompt = Prompt(PromptFile(header, {**owners.tensors, **form}))
    labels = prompt.classify([decode(png) for png in probes.pngs[:count]])
    answers = np.array([prompt.classes.index(label) for label in labels])
    return np.select([answers == probes.plus[:count], answers == probes.minus[:count]], [1.0, -1.0])
