"""Code vectors, and the copies that they make. It needs no torch, so licensing is quick."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wvprompt.errors import InvalidInputError
from wvprompt.formats.container import Tensors
from wvprompt.formats.prompt_file import PromptFile


@dataclass(frozen=True, eq=False)
class Code:
    """
    Bit j adds its sign times `pixels[j]` to a prompt's pixels. With a mapping that has weights,
    it also adds its sign times `weight[j]` to the row of class `plus[j]`, and takes it from the
    row of class `minus[j]`.
    """

    tensors: Tensors

    @property
    def bits(self) -> int:
        return len(self.tensors.get("pixels", ()))

    def scaled(self, factor: float) -> "Code":
        vectors = self.tensors.keys() & {"pixels", "weight"}
        return Code({**self.tensors, **{name: self.tensors[name] * factor for name in vectors}})

    def copy(self, prompt: PromptFile, signs: Sequence[int]) -> PromptFile:
        if len(signs) != self.bits or not set(signs) <= {-1, 1}:
            raise InvalidInputError(f"A copy of this prompt takes {self.bits} signs of +1 or -1.")
        if not self.bits:
            return prompt
        column = np.array(signs, np.float32)[:, None]
        # Not a matrix product, whose rounding may differ between machines: a repeat of a
        # licence must give the same bytes.
        offset = (column * self.tensors["pixels"]).sum(0)
        changed = {"pixels": prompt.tensors["pixels"] + offset.reshape(-1, 3)}
        if "weight" in self.tensors:
            changed["weight"] = prompt.tensors["weight"].copy()
            np.add.at(changed["weight"], self.tensors["plus"], column * self.tensors["weight"])
            np.add.at(changed["weight"], self.tensors["minus"], -column * self.tensors["weight"])
        return prompt.with_tensors(**changed)

    def signs_of(self, prompt: PromptFile, copy: PromptFile) -> list[int]:
        """Which signs made `copy` from `prompt`."""
        if copy.header == prompt.header:
            offset = (copy.tensors["pixels"] - prompt.tensors["pixels"]).flatten()
            signs: list[int] = np.where(self.tensors["pixels"] @ offset > 0, 1, -1).tolist()
            if np.allclose(
                self.copy(prompt, signs).tensors["pixels"], copy.tensors["pixels"], atol=1e-5
            ):
                return signs
        raise InvalidInputError("The prompt file is not a copy of the prompt in this bundle.")

    def fits(self, prompt: PromptFile) -> bool:
        shapes = {"pixels": (self.bits, prompt.tensors["pixels"].size)} if self.bits else {}
        classes = []
        if self.bits and "weight" in prompt.tensors:
            sources = prompt.tensors["weight"].shape[1]
            shapes |= {"weight": (self.bits, sources)}
            classes = ["plus", "minus"]
        known = np.arange(len(prompt.header.classes))
        return (
            self.tensors.keys() == {*shapes, *classes}
            and all(self.tensors[name].shape == shape for name, shape in shapes.items())
            and all(
                self.tensors[name].shape == (self.bits,)
                and self.tensors[name].dtype == np.int64
                and np.isin(self.tensors[name], known).all()
                for name in classes
            )
        )
