"""Saves and loads a training job's state between two steps. It holds the owner's secrets."""

from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, field_validator

from wvprompt.claims.pictures import CleanImage
from wvprompt.claims.trained import TrainedProbes
from wvprompt.claims.trigger import Trigger
from wvprompt.formats.bundle import MAX_BYTES
from wvprompt.formats.container import Tensors, pack, prefixed, under, unpack
from wvprompt.formats.prompt_file import Header, PromptFile
from wvprompt.formats.recipe import Augmentation, Recipe

# `search` and `mark` make trained marks, and `embed` makes optimised probes.
Stage = Literal["prepare", "begin", "train", "survey", "search", "mark", "embed", "assess"]

_RENAMED_IN_2 = {"pixels": "directions", "heard": "probe_logits"}


class _Pictures(BaseModel):
    """The state's images. They are stored in a tensor, as a safetensors header may be too small."""

    clean: list[CleanImage] = []
    probes: TrainedProbes | None = None


class State(_Pictures):
    format: Literal["checkpoint"] = "checkpoint"
    version: Literal[1, 2, 3] = 3
    stage: Stage = "prepare"
    recipe: Recipe
    prompt: Header
    trigger: Trigger | None
    usable: list[int] = []  # The classes that an audit can recognise.
    augmentation: Augmentation = "none"
    adapted: dict[str, Any] = {}  # What the job changed in `recipe`.
    linear_probe: float | None = None
    notes: list[str] = []

    @field_validator("stage", mode="before")
    @classmethod
    def _merge_old_stages(cls, stage: str) -> str:
        return "assess" if stage in ("draw", "probe", "tune", "done") else stage


def write(state: State, prompt: PromptFile, learned: Tensors, kept: Tensors) -> bytes:
    """Pack a checkpoint. `learned` is the current stage's state, `kept` what later stages need."""
    pictures = state.model_dump_json(include={*_Pictures.model_fields}).encode()
    header = state.model_copy(update={"version": 3, "prompt": prompt.header, **dict(_Pictures())})
    tensors = {**prefixed("prompt", prompt.tensors), "pictures": np.frombuffer(pictures, np.uint8)}
    return pack(header, {**tensors, **prefixed("learned", learned), **prefixed("kept", kept)})


def read(data: bytes) -> tuple[State, PromptFile, Tensors, Tensors] | None:
    """Return what `write` was given, or None if the job must start again.

    A job must start again if an earlier release began it, with marks that are no longer made.
    """
    state, tensors = unpack(data, State, MAX_BYTES)
    learned = under("learned", tensors)
    if state.version < 3 and (state.recipe.trains_marks or {"usable", "claim"} & {*learned}):
        return None
    if state.version == 1:
        learned = {_RENAMED_IN_2.get(name, name): tensor for name, tensor in learned.items()}
    else:
        pictures = _Pictures.model_validate_json(tensors["pictures"].tobytes())
        state = state.model_copy(update=dict(pictures))
    prompt = PromptFile(state.prompt, under("prompt", tensors))
    return state, prompt, learned, under("kept", tensors)
