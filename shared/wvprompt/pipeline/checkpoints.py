"""A job's state between two steps, and its bytes. They hold the owner's secrets."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, TypeAdapter

from wvprompt.claims.claim import CleanImage
from wvprompt.claims.trigger import Trigger
from wvprompt.formats.bundle import MAX_BYTES
from wvprompt.formats.container import Tensors, pack, prefixed, under, unpack
from wvprompt.formats.prompt_file import Header, PromptFile
from wvprompt.formats.recipe import Recipe
from wvprompt.formats.report import Report

Stage = Literal["begin", "train", "survey", "embed", "tune", "assess", "done"]

_CLEAN = TypeAdapter(list[CleanImage])
_RENAMED_IN_2 = {"pixels": "directions", "heard": "probe_logits"}


class State(BaseModel):
    format: Literal["checkpoint"] = "checkpoint"
    version: Literal[1, 2] = 2
    stage: Stage
    recipe: Recipe
    prompt: Header
    retrains: bool
    trigger: Trigger | None
    clean: list[CleanImage] = []
    strength: float = 1
    report: Report | None = None


def write(state: State, prompt: PromptFile, learned: Tensors) -> bytes:
    """The clean images go in a tensor, as they may pass what safetensors allows a header."""
    clean = np.frombuffer(_CLEAN.dump_json(state.clean), np.uint8)
    tensors = {**prefixed("prompt", prompt.tensors), **prefixed("learned", learned), "clean": clean}
    return pack(state.model_copy(update={"version": 2, "clean": []}), tensors)


def read(data: bytes) -> tuple[State, PromptFile, Tensors]:
    """The state, the prompt, and what the current stage has learned."""
    state, tensors = unpack(data, State, MAX_BYTES)
    learned = under("learned", tensors)
    if state.version == 1:
        learned = {_RENAMED_IN_2.get(name, name): tensor for name, tensor in learned.items()}
    else:
        state.clean = _CLEAN.validate_json(tensors["clean"].tobytes())
    return state, PromptFile(state.prompt, under("prompt", tensors)), learned
