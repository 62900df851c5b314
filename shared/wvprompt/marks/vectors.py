"""A form's named parameters as one vector, which is all that a code knows of them."""

import math

import torch
from torch import Tensor

from wvprompt.prompting.prompt import Prompt


def flat(prompt: Prompt) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in prompt.form_tensors().values()])


def unflat(prompt: Prompt, rows: Tensor) -> dict[str, Tensor]:
    """Each parameter, with a leading axis for the rows."""
    shapes = prompt.form.shapes()
    parts = rows.split([math.prod(shape) for shape in shapes.values()], 1)
    return {name: part.unflatten(1, shapes[name]) for name, part in zip(shapes, parts, strict=True)}
