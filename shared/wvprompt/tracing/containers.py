"""Extracts each tensor's bytes from an untrusted file. Names, shapes and types are not trusted.

A PyTorch file's pickle holds only those three, so it is never even opened.
"""

import io
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import safetensors

from wvprompt.errors import InvalidInputError, TooLargeError
from wvprompt.files import size
from wvprompt.formats.container import checked_header

MAX_BYTES = 2**31
MAX_TENSORS = 100_000
_MAX_FIELDS = 1_000_000  # The most protobuf fields in an ONNX file.
_VALUES_PER_TENSOR = 16  # In a safetensors header, with room to spare.
# Weights hardly compress. Only zeros do, so a small zip of them could otherwise fill the memory.
_FREE_BYTES, _MAX_RATIO = 2**27, 10
_CHUNK = 2**20
_NPY = b"\x93NUMPY"
_STORAGE = re.compile(r"[^/]+/(data|constants)/\d+")  # Where torch.save puts a tensor's values.
# Given a model's folder, a trace reads the first of these files that it holds.
_WEIGHTS = (
    "adapter_model.safetensors",
    "model.safetensors",
    "adapter_model.bin",
    "pytorch_model.bin",
)
_UNKNOWN = (
    "This file cannot be traced: it is damaged, or is not safetensors, ONNX, NumPy's npy or npz, "
    "or what torch.save writes. Unpack an archive first."
)
# Field numbers of onnx.proto. The routes lead from a model to its initialisers and its constants.
_GRAPH, _ROUTES = 7, ((5,), (1, 5, 5))
_NAME, _VALUES, _EXTERNAL = 8, (4, 9, 10), 13


class RawTensor(NamedTuple):
    """A tensor's name and bytes. Its shape and number format are found by trying."""

    name: str
    data: bytes | memoryview


def read_file(path: Path) -> bytes:
    """Read the file only once, so that the digest covers the very bytes that are judged."""
    path = next((path / name for name in _WEIGHTS if (path / name).is_file()), path)
    if not path.is_file():
        raise InvalidInputError(f"There is no ordinary file at {str(path)!r}.")
    if (length := path.stat().st_size) > MAX_BYTES:
        raise TooLargeError(f"A file to trace can be at most {MAX_BYTES // 2**30} GiB.")
    with path.open("rb") as file:
        return file.read(length)


def raw_tensors(data: bytes) -> list[RawTensor]:
    if data.startswith(b"\x80") and data[8:9] != b"{":
        raise InvalidInputError(
            "This file is a pickle, which could run code, so it is not opened. Convert it to "
            "safetensors on a machine that you can throw away."
        )
    if data.startswith(b"PK\x03\x04"):
        found = _zip(data)
    elif data.startswith(_NPY):
        found = _npy("", data)
    else:
        found = _safetensors(data) if data[8:9] == b"{" else _onnx(memoryview(data))
    try:
        raws = [RawTensor(name[:200], values) for name, values in islice(found, MAX_TENSORS + 1)]
    except (
        safetensors.SafetensorError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,  # A zip with a password.
        ValueError,
    ) as error:
        raise InvalidInputError(_UNKNOWN) from error
    _require_few(len(raws))
    if not raws:
        raise InvalidInputError(
            "This file holds no tensor that can be read without running it. If it is an archive, "
            "unpack it first."
        )
    return raws


def _require_few(tensors: int) -> None:
    if tensors > MAX_TENSORS:
        raise TooLargeError(f"A file to trace can hold at most {MAX_TENSORS:,} tensors.")


def _safetensors(data: bytes) -> Iterator[RawTensor]:
    checked_header(io.BytesIO(data), most_values=_VALUES_PER_TENSOR * MAX_TENSORS)
    # The library's order changes from run to run.
    for name, tensor in sorted(safetensors.deserialize(data), key=lambda named: named[0]):
        yield RawTensor(name, memoryview(tensor["data"]))


def _zip(data: bytes) -> Iterator[RawTensor]:
    _require_few(data.count(b"PK\x01\x02"))  # Before zipfile makes an object of each entry.
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        entries = archive.infolist()
        room = min(MAX_BYTES, _FREE_BYTES + _MAX_RATIO * len(data))
        if sum(max(entry.file_size, entry.compress_size) for entry in entries) > room:
            raise TooLargeError(
                f"A zip of this size can unpack to at most {size(room)}. If it is genuine, save "
                "its tensors again with no compression."
            )
        for entry in entries:
            is_array = entry.filename.endswith(".npy")
            if not (is_array or _STORAGE.fullmatch(entry.filename)):
                continue
            # zipfile decompresses other methods with no size limit, whatever size an entry states.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InvalidInputError(_UNKNOWN)
            with archive.open(entry) as file, io.BytesIO() as unpacked:
                shutil.copyfileobj(file, unpacked, _CHUNK)  # One `read` would double the memory.
                values = unpacked.getvalue()
            if is_array:
                yield from _npy(entry.filename.removesuffix(".npy"), values)
            else:
                yield RawTensor(entry.filename, values)


def _npy(name: str, data: bytes) -> Iterator[RawTensor]:
    header = 10 if data[6:7] == b"\x01" else 12
    start = header + int.from_bytes(data[8:header], "little")
    if not data.startswith(_NPY) or start > len(data):
        raise InvalidInputError(_UNKNOWN)
    if b"|O" not in data[header:start]:  # An array of objects is a pickle.
        yield RawTensor(name, memoryview(data)[start:])


def _onnx(model: memoryview) -> Iterator[RawTensor]:
    """Parse ONNX by hand. The onnx package could make an object per two bytes of a hostile file."""
    seen = count()

    def follow(message: memoryview, route: tuple[int, ...]) -> Iterator[memoryview]:
        for number, inner in _fields(message, seen):
            if number == route[0]:
                yield from follow(inner, route[1:]) if route[1:] else [inner]

    if not (graphs := list(follow(model, (_GRAPH,)))):
        raise InvalidInputError(_UNKNOWN)
    for tensor in (each for graph in graphs for way in _ROUTES for each in follow(graph, way)):
        fields = dict(_fields(tensor, seen))
        if _EXTERNAL in fields:
            raise InvalidInputError(
                "This ONNX file keeps its tensors in another file. Join the two with `onnx.load` "
                "and `onnx.save`."
            )
        name = bytes(fields.get(_NAME, b"")[:1000]).decode(errors="replace")
        yield from (RawTensor(name, fields[number]) for number in _VALUES if number in fields)


def _fields(message: memoryview, seen: Iterator[int]) -> Iterator[tuple[int, memoryview]]:
    """Yield the number and bytes of each length-delimited field of a protobuf message."""
    at = 0
    while at < len(message):
        if next(seen) > _MAX_FIELDS:
            raise TooLargeError(f"An ONNX file to trace can have at most {_MAX_FIELDS:,} fields.")
        key, at = _varint(message, at)
        number, kind = divmod(key, 8)
        if not number or kind not in (0, 1, 2, 5):
            raise InvalidInputError(_UNKNOWN)
        value, at = _varint(message, at) if kind in (0, 2) else (8 if kind == 1 else 4, at)
        start, at = at, at + (value if kind else 0)
        if at > len(message):
            raise InvalidInputError(_UNKNOWN)
        if kind == 2:
            yield number, message[start:at]


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise InvalidInputError(_UNKNOWN)
