"""Code vectors, and the copies that they make with no training and no torch.

Optimised probes and stored spread codes use them. Trained marks use a `Marking` instead.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wvprompt.errors import InvalidInputError
from wvprompt.formats.container import Tensors, prefixed
from wvprompt.formats.prompt_file import PromptFile

_SIDES = ("plus", "minus")
_CLASSES = (*_SIDES, "classes")


@dataclass(frozen=True, eq=False)
class Code:
    """
    Holds a vector for each bit, under the name of the prompt's parameter that it moves. Bit j adds
    its sign times its vector to that parameter. A vector as long as one row is added to the row of
    class `plus[j]`, and taken from that of class `minus[j]`. A spread code's vectors move the rows
    of all its `classes`.
    """

    tensors: Tensors

    @property
    def vectors(self) -> Tensors:
        return {name: t for name, t in self.tensors.items() if name not in _CLASSES}

    @property
    def bits(self) -> int:
        return next((len(t) for t in self.vectors.values() if t.ndim), 0)

    def scaled(self, factor: float) -> "Code":
        return Code({**self.tensors, **{name: t * factor for name, t in self.vectors.items()}})

    def copy(self, prompt: PromptFile, signs: Sequence[int]) -> PromptFile:
        if len(signs) != self.bits or not set(signs) <= {-1, 1}:
            raise InvalidInputError(f"A copy of this prompt takes {self.bits} signs of +1 or -1.")
        column = np.array(signs, np.float32)[:, None]
        changed = {name: prompt.tensors[name].copy() for name in self.vectors}
        for name, tensor in changed.items():
            # Not a matrix product, whose rounding may differ between machines: a repeat of a
            # licence must give the same bytes.
            if "classes" in self.tensors:
                adding = np.broadcast_to(column > 0, self.tensors[name].shape)
                up, down = (self.tensors[name].sum(0, where=each) for each in (adding, ~adding))
                tensor[self.tensors["classes"]] += (up - down).reshape(-1, tensor.shape[1])
            elif (moves := column * self.tensors[name]).shape[1] == tensor.size:
                tensor += moves.sum(0).reshape(tensor.shape)
            else:
                np.add.at(tensor, self.tensors["plus"], moves)
                np.add.at(tensor, self.tensors["minus"], -moves)
        return prompt.with_tensors(**changed)

    def moves(
        self, prompt: PromptFile, name: str
    ) -> Iterator[tuple[int | slice, NDArray[np.float64]]]:
        """Yield each part of the parameter `name` that the code moves, and that part's vectors.

        A part is one class's row, or else the whole parameter. Its vectors are [bits, values].
        """
        vectors = self.tensors[name]
        if name in prompt.form.shapes():
            yield slice(None), vectors.astype(np.float64)
        elif "classes" in self.tensors:
            rows = self.tensors["classes"].tolist()
            for row, own in zip(rows, np.split(vectors, len(rows), axis=1), strict=True):
                yield row, own.astype(np.float64)
        else:
            plus, minus = (self.tensors[side][:, None] for side in _SIDES)
            for row in np.union1d(plus, minus).tolist():
                yield row, vectors * (1.0 * (plus == row) - (minus == row))

    def digest(self, prompt: PromptFile) -> str:
        """Hash all that copies are made from. Claims store the hash, so it must never change."""
        tensors = {**prefixed("prompt", prompt.tensors), **prefixed("code", self.tensors)}
        fixed: list[object] = [
            [name, t.dtype.name, t.shape, hashlib.sha256(np.ascontiguousarray(t).data).hexdigest()]
            for name, t in sorted(tensors.items())
        ]
        if not self.tensors:
            # Trained marks are traced through the backbone, so an owner who could choose that or
            # the geometry after a draw could make any file answer as a licence says.
            header = prompt.header
            fixed += [header.backbone, header.backbone_digest, header.mapping, header.classes]
            fixed.append(sorted(header.geometry.model_dump().items()))
        text = json.dumps(["wvprompt code 1", *fixed], separators=(",", ":"))
        return hashlib.sha256(text.encode()).hexdigest()

    def signs_of(self, prompt: PromptFile, copy: PromptFile) -> list[int]:
        """Recover the signs that made `copy` from `prompt`."""
        if copy.header == prompt.header and self.bits:
            names = prompt.form.shapes().keys() & self.vectors or self.vectors.keys()
            rows = self.tensors.get("classes", ...)
            offset = [(copy.tensors[name] - prompt.tensors[name])[rows].ravel() for name in names]
            vectors = np.concatenate([self.tensors[name] for name in names], 1, dtype=np.float64)
            along = np.linalg.lstsq(vectors @ vectors.T, vectors @ np.concatenate(offset))[0]
            signs: list[int] = np.where(along > 0, 1, -1).tolist()
            made = self.copy(prompt, signs).tensors
            if all(np.allclose(made[name], copy.tensors[name], atol=1e-5) for name in made):
                return signs
        raise InvalidInputError("The prompt file is not a copy of the prompt in this bundle.")

    def fits(self, prompt: PromptFile) -> bool:
        if not self.tensors:
            return True
        whole, learned = prompt.form.shapes(), prompt.learned()
        shapes: dict[str, tuple[int, ...]] = {
            name: (self.bits, t.size if name in whole else t.shape[1])
            for name, t in learned.items()
        }
        classes: tuple[str, ...] = _SIDES if learned.keys() - whole.keys() else ()
        shapes |= dict.fromkeys(classes, (self.bits,))
        if "classes" in self.tensors and "weight" in learned:
            count, classes = self.tensors["classes"].size, ("classes",)
            shapes = {"weight": (self.bits, count * shapes["weight"][1]), "classes": (count,)}
        known = np.arange(len(prompt.header.classes))
        return {name: t.shape for name, t in self.tensors.items()} == shapes and all(
            self.tensors[name].dtype == np.int64 and np.isin(self.tensors[name], known).all()
            for name in classes
        )
