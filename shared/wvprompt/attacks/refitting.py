"""Attacks that keep the form, and rebuild the mapping from the outputs for the pirate's images."""

from dataclasses import replace

import numpy as np
import torch

from wvprompt.attacks.pirate import Pirate
from wvprompt.attacks.theft import UNLABELLED, Attack, Cost, Theft
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.formats.recipe import Recipe
from wvprompt.progress import Progress
from wvprompt.prompting.datasets import Split
from wvprompt.training.fitting import nothing_seen
from wvprompt.training.optimising import arrays

PROJECTED_FROM = 1000


def labelled_by_copy(theft: Theft, count: int = UNLABELLED) -> Split:
    images = theft.unlabelled.take(slice(count))
    return replace(images, labels=replace(theft.pirate, rules=()).answers(images, theft.progress))


def with_new_mapping(pirate: Pirate, data: Split, recipe: Recipe, progress: Progress) -> PromptFile:
    prompt, outputs = pirate.prompt, pirate.outputs(data, progress)
    seen, labels = nothing_seen(prompt), torch.tensor(data.labels, device=outputs.device)
    (seen.keep if prompt.mapping.trained else seen.count)(outputs, labels)
    return pirate.file.with_tensors(**arrays(prompt.mapping.fit(seen, recipe)))


def refit(theft: Theft, data: Split) -> Pirate:
    return theft.serving(with_new_mapping(theft.pirate, data, theft.recipe, theft.progress))


def refit_on_own_labels(theft: Theft) -> Pirate:
    data = labelled_by_copy(theft)
    return replace(refit(theft, data), queries=theft.pirate.queries + len(data))


def project(theft: Theft) -> Pirate:
    """Project the mapping's weights onto the top principal directions of ordinary outputs."""
    images = theft.unlabelled.take(slice(PROJECTED_FROM))
    outputs = theft.pirate.outputs(images, theft.progress).numpy(force=True)
    mean = outputs.mean(0)
    directions = np.linalg.svd(outputs - mean, full_matrices=False).Vh
    file = _with_weights(theft.file, len(mean))
    weight, bias = file.tensors["weight"], file.tensors["bias"]

    def on(count: int) -> Pirate:
        kept = weight @ directions[:count].T @ directions[:count]
        return theft.serving(file.with_tensors(weight=kept, bias=bias + (weight - kept) @ mean))

    return theft.strongest(range(len(directions), 0, -1), on, "{} directions")


def _with_weights(file: PromptFile, width: int) -> PromptFile:
    """Convert a one-to-one mapping into the linear mapping that gives the same scores."""
    tensors = dict(file.tensors)
    if (sources := tensors.pop("sources", None)) is None:
        return file
    tensors["weight"] = (sources[:, None] == np.arange(width)).astype(np.float32)
    tensors["bias"] = np.zeros(len(sources), np.float32)
    return replace(
        file, header=file.header.model_copy(update={"mapping": "linear"}), tensors=tensors
    )


ATTACKS = {
    "project": Attack("The mapping keeps only the images' main directions", project, Cost.HEAD),
    "refit-mapping": Attack(
        "The mapping is fitted again on true labels", lambda t: refit(t, t.data), Cost.HEAD
    ),
    "refit-own": Attack(
        "The mapping is fitted again on the copy's labels", refit_on_own_labels, Cost.HEAD
    ),
}
