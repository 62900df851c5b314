"""The container of every wvprompt file: safetensors, with one versioned JSON header."""

import io
import json
from collections.abc import Mapping
from typing import IO, Any, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError

from wvprompt.errors import InvalidInputError, TooLargeError, explain
from wvprompt.files import size
from wvprompt.json_limits import MAX_VALUES, require_few_values

Tensors = Mapping[str, NDArray[Any]]
H = TypeVar("H", bound=BaseModel)

# One key, because safetensors writes several in an order that changes from run to run.
_KEY = "wvprompt"
_LONGEST_HEADER = 100_000_000  # safetensors refuses a longer one unread.
_HEADER_SHARE = 16  # By default, a header may take 1/16 of its file's size limit.


class _Stamp(BaseModel):
    format: str
    version: int


def pack(header: BaseModel, tensors: Tensors) -> bytes:
    contiguous = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    return safetensors.numpy.save(contiguous, metadata={_KEY: header.model_dump_json()})


def unpack(
    data: bytes, model: type[H], limit: int, header_limit: int | None = None
) -> tuple[H, Tensors]:
    """Read a file that has `model`'s default `format`, and its default `version` or older."""
    kind, version = (model.model_fields[name].default for name in ("format", "version"))
    if len(data) > limit:
        raise TooLargeError(f"A {kind} file can be at most {limit // 2**20} MiB.")
    header = checked_header(io.BytesIO(data), most_bytes=header_limit or limit // _HEADER_SHARE)
    try:
        tensors = safetensors.numpy.load(data)
    except (SafetensorError, KeyError, ValueError) as error:
        raise InvalidInputError(
            f"This is not a {kind} file: it does not read as safetensors ({error}). "
            "Convert another project's checkpoint with `wvprompt import`."
        ) from error
    # safetensors gives metadata only for a path. It has just validated this header.
    metadata = json.loads(header).get("__metadata__")
    if _KEY not in (metadata or {}):
        raise InvalidInputError(f"This is not a {kind} file: it has no wvprompt header.")
    # Our header is JSON inside a JSON string, so escapes could hide its commas until now.
    require_few_values(metadata[_KEY].encode(), "A file's header")
    try:
        stamp = _Stamp.model_validate_json(metadata[_KEY])
        if stamp.format != kind:
            raise InvalidInputError(f"This is a {stamp.format[:40]} file, not a {kind} file.")
        if stamp.version > version:
            raise InvalidInputError(
                f"This {kind} file has version {stamp.version}. Upgrade wvprompt to open it."
            )
        return model.model_validate_json(metadata[_KEY]), tensors
    except ValidationError as error:
        raise InvalidInputError(f"This {kind} file is damaged: {explain(error)}") from error


def checked_header(
    file: IO[bytes], *, most_bytes: int = _LONGEST_HEADER, most_values: int = MAX_VALUES
) -> bytes:
    """Read a safetensors header, and refuse one that is too large or has too many values.

    Call this before safetensors opens a file, since safetensors would parse a header of any shape.
    The result is empty if the file states an impossible length, which safetensors itself refuses.
    """
    stated = int.from_bytes(file.read(8), "little")
    if stated > min(_LONGEST_HEADER, file.seek(0, io.SEEK_END) - 8):
        return b""
    if stated > most_bytes:
        raise TooLargeError(f"This file's header can be at most {size(most_bytes)}.")
    file.seek(8)
    header = file.read(stated)
    require_few_values(header, "A file's header", most_values)
    return header


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Tensors) -> Tensors:
    """Undoes `prefixed`, and drops every other tensor."""
    start = f"{prefix}."
    return {name.removeprefix(start): t for name, t in tensors.items() if name.startswith(start)}
