"""What a bundle keeps so that it can train and check a copy without the dataset."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from wvprompt.errors import InvalidInputError
from wvprompt.formats.container import Tensors, prefixed, under
from wvprompt.formats.prompt_file import PromptFile

_IMAGES = ("anchors", "tests")


@dataclass(frozen=True, eq=False)
class Marking:
    # The anchors' image files, and the unmarked prompt's backbone outputs for each. A copy is
    # trained to keep those outputs, which needs no labels.
    anchors: list[bytes]
    outputs: NDArray[np.float16]
    # Other heads than the prompt's own, such as a pirate might fit: [heads, classes, outputs + 1],
    # with the bias last. There are none where the mapping has no weights.
    heads: NDArray[np.float32]
    # The learning rate of a copy's training, and the share of its change that is kept.
    rate: float
    strength: float = 1
    # Test images, their classes, and the unmarked prompt's answers, to measure each copy against.
    tests: list[bytes] = field(default_factory=list)
    labels: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    answers: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    # The rehearsal copy's marked parameters, and the signs that the job drew for it.
    rehearsal: Tensors = field(default_factory=dict)
    rehearsal_signs: NDArray[np.int8] = field(default_factory=lambda: np.empty(0, np.int8))
    # Set if the usual training left too few probes marked, or a new head removed the marks. Copies
    # are then trained at twice the rate, and also in the layers that an adapter did not use.
    forced: bool = False

    def tensors(self) -> Tensors:
        found = dict(prefixed("rehearsal", self.rehearsal))
        for name, value in vars(self).items():
            if name in _IMAGES:
                found |= prefixed(name, joined(value))
            elif name != "rehearsal":
                found[name] = np.asarray(value)
        return found

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> Self:
        try:
            found: dict[str, Any] = {name: split(under(name, tensors)) for name in _IMAGES}
            found |= {name: float(tensors[name]) for name in ("rate", "strength")}
            found["forced"] = bool(tensors.get("forced", False))
            found["rehearsal"] = under("rehearsal", tensors)
            found |= {
                each.name: tensors[each.name] for each in fields(cls) if each.name not in found
            }
            return cls(**found)
        except (KeyError, TypeError, ValueError) as error:
            raise InvalidInputError(f"The bundle's marking is damaged: {error!r}") from error

    def fits(self, prompt: PromptFile, bits: int) -> bool:
        shapes = {name: tensor.shape for name, tensor in self.rehearsal.items()}
        return (
            shapes == {name: prompt.tensors[name].shape for name in prompt.form.marked()}
            and self.rehearsal_signs.shape == (bits,)
            and self.outputs.ndim == 2
            and prompt.reads(self.outputs.shape[1])
            and self.heads.shape[1:] == (len(prompt.header.classes), self.outputs.shape[1] + 1)
            and 0 < len(self.anchors) == len(self.outputs)
            and (len(self.tests),) == self.labels.shape == self.answers.shape != (0,)
        )


def joined(files: list[bytes]) -> Tensors:
    """Pack files into two tensors. A tensor for each would overflow the safetensors header."""
    ends = np.cumsum([len(file) for file in files], dtype=np.int64)
    return {"bytes": np.frombuffer(b"".join(files), np.uint8), "ends": ends}


def split(tensors: Tensors) -> list[bytes]:
    """Undoes `joined`."""
    return [part.tobytes() for part in np.split(tensors["bytes"], tensors["ends"])[:-1]]
