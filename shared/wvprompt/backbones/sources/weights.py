"""Reads files of weights, and runs no code that is in them."""

import json
import pickle
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from wvprompt.errors import InvalidInputError, explain
from wvprompt.formats.backbone_folders import require_unlicensed
from wvprompt.formats.container import checked_header

# What libraries raise on files that are damaged, or that do not match one another.
DAMAGE = (
    SafetensorError,
    OSError,
    EOFError,
    RuntimeError,
    AssertionError,
    ArithmeticError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    re.error,
    struct.error,
)


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn any error that damaged files cause in this block into an `InvalidInputError`."""
    try:
        yield
    except pickle.UnpicklingError as error:
        raise InvalidInputError(
            f"The weights of {name} are not plain tensors. They could run code, and are not loaded."
        ) from error
    except ValidationError as error:
        raise InvalidInputError(f"The model cannot be protected: {explain(error)}") from error
    except DAMAGE as error:
        raise InvalidInputError(f"The files of {name} make no model: {error!r:.300}") from error


def read_weights(files: Iterable[Path]) -> dict[str, Tensor]:
    """The tensors of all the shards. Call it inside `loading`."""
    tensors: dict[str, Tensor] = {}
    for path in files:
        if path.suffix == ".safetensors":
            tensors |= read_safetensors(path)
        else:
            tensors |= torch.load(path, map_location="cpu", weights_only=True)
    return tensors


def read_safetensors(path: Path) -> dict[str, Tensor]:
    check_safetensors(path)
    return load_file(path)


def check_safetensors(path: Path) -> None:
    """Refuse a header that is too large to parse, or that says the weights are a licensed copy."""
    with path.open("rb") as file:
        header = json.loads(checked_header(file) or "{}")
    require_unlicensed(header.get("__metadata__") or {}, path)
