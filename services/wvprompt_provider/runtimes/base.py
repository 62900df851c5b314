"""The interface of a runtime, the batches that it takes, and how passes share the cores."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from wvprompt.backbones.backbone import Backbone
from wvprompt.backbones.transformer import Deep
from wvprompt.prompting.batching import AT_ONCE
from wvprompt.prompting.prompt import Prompt

# Read at import, since `use_threads` also changes what later threads start with.
THREADS = torch.get_num_threads()
# How many forward passes run at once. One pass across all cores would stall whenever other work
# took one of them.
PASSES = min(AT_ONCE, THREADS)
# `PASSES` plus the batcher's express pass, which must not wait for the others.
MOST_PASSES = PASSES + 1
# torch's JIT tracer has process-wide state, so only one model is traced at a time.
TRACING = threading.Lock()


@dataclass(frozen=True)
class BatchKind:
    """What prompts must have in common to share a forward pass."""

    # Each prompt that keeps fewer blocks has its own backbone object, on the same weights. So kinds
    # are compared by `weights` instead: the backbone's name, its blocks, and how it pools them.
    backbone: Backbone = field(compare=False)
    weights: tuple[str, int, bool]
    canvas: int
    pooled: bool
    # The name and shape of each tensor of a deep form.
    deep: tuple[tuple[str, tuple[int, ...]], ...]
    # A whole model has no weights in common with any other prompt, so it is a kind of its own.
    whole: Prompt | None = None

    @classmethod
    def of(cls, prompt: Prompt) -> Self:
        backbone, shapes = prompt.backbone, prompt.form.shapes() if prompt.form.deep else {}
        weights = backbone.name, backbone.blocks, prompt.geometry.own_pooling
        sizes = prompt.geometry.canvas, prompt.pooled, tuple(shapes.items())
        return cls(backbone, weights, *sizes, prompt if prompt.geometry.architecture else None)

    @property
    def batch_size(self) -> int:
        return self.backbone.batch_size(self.canvas)


@dataclass(frozen=True)
class Batch:
    """A backbone's inputs, each with a reference to its prompt's deep tensors."""

    kind: BatchKind
    inputs: Tensor
    deep: Sequence[Deep]

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: slice | list[int]) -> "Batch":
        deep = self.deep[rows] if isinstance(rows, slice) else [self.deep[row] for row in rows]
        return Batch(self.kind, self.inputs[rows], deep)

    def split(self, size: int) -> list["Batch"]:
        return [self[start : start + size] for start in range(0, len(self), size)]

    def with_prompt(self, deep: Deep) -> "Batch":
        return Batch(self.kind, self.inputs, [deep] * len(self))

    def stacked(self) -> Deep:
        """The deep tensors for the backbone: one row per image, unless all share a prompt."""
        first = self.deep[0]
        if all(deep is first for deep in self.deep):
            return first
        return {name: torch.stack([deep[name] for deep in self.deep]) for name in first}

    @torch.inference_mode()
    def exact_outputs(self) -> Tensor:
        """The backbone's outputs in plain torch."""
        outputs: Tensor = self.kind.backbone(self.inputs, self.stacked(), self.kind.pooled)
        return outputs


class Runtime(ABC):
    # The largest absolute input value that the runtime takes without clipping.
    max_input = math.inf

    @abstractmethod
    def __call__(self, batch: Batch, alone: bool) -> Tensor:
        """Run the backbone. This is thread-safe. A pass that is `alone` may use every core."""

    def is_faster(self, count: int, alone: bool, redo_rate: float) -> bool:
        """Whether this beats plain torch on `count` images, if `redo_rate` of them are redone."""
        return True
