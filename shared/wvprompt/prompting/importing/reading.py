"""The tensors of a PyTorch, safetensors or NumPy file. Nothing in the file is ever run."""

import pickle
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wvprompt.backbones.sources.weights import DAMAGE, read_safetensors
from wvprompt.errors import InvalidInputError

# `arr_1` and `1` are the second of two arrays that were saved with no names.
BIAS = re.compile(r"(.*[._/])?(bias(es)?|b|intercept_?)|arr_1|1", re.IGNORECASE)
_CLASSES = ("classes_", "classes", "class_names")
_TRAINING_STATE = ("optim", "sched", "lr_sched")
# What the readers raise on a file that is damaged, or holds more than tensors.
_UNREADABLE = (
    *DAMAGE,
    pickle.UnpicklingError,
    MemoryError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


class Pickled(NamedTuple):
    """Marks class names that the file pickles under `key`, as NumPy does with pandas' text."""

    key: str


def read(source: str | Path | Mapping[str, Any]) -> tuple[dict[str, Tensor], list[str] | Pickled]:
    """Read a file's tensors by dotted path (a lone tensor's is ""), and any class names."""
    try:
        saved = source if isinstance(source, Mapping) else _load(Path(source).expanduser())
        if isinstance(saved, list | tuple):
            saved = dict(enumerate(saved))
        return dict(_tensors(saved, ())), _classes(saved)
    except OSError as error:
        raise InvalidInputError(f"Cannot read {str(source)!r}: {error.strerror}.") from error
    except _UNREADABLE as error:
        raise InvalidInputError(
            "This is not a checkpoint of plain tensors. Any other pickle could run code, so it is "
            "not loaded. Save the model's `state_dict()`, or with `numpy.savez` its arrays, such "
            "as scikit-learn's `coef_`, `intercept_` and `classes_.astype(str)`."
        ) from error


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): t for k, t in tensors.items() if k.startswith(prefix)}


def _load(path: Path) -> Any:
    with path.open("rb") as file:
        start = file.read(9)
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return np.load(path)
    if start.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            if all(name.endswith(".npy") for name in archive.namelist()):
                return _arrays(path)
    elif start[8:] == b"{":
        return read_safetensors(path)
    with torch.serialization.safe_globals(list(_STAND_INS)), path.open("rb") as file:
        return torch.load(file, map_location="cpu", weights_only=True)


def _arrays(path: Path) -> dict[str, Any]:
    arrays = {}
    with np.load(path) as archive:
        for name in archive:
            try:
                arrays[name] = archive[name]
            except ValueError:
                if name not in _CLASSES:
                    raise
                arrays[name] = Pickled(name)
    return arrays


def _tensors(saved: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Tensor]]:
    name = ".".join(path)
    if isinstance(saved, Mapping):
        for key, inner in saved.items():
            if not str(key).startswith(_TRAINING_STATE) and key not in _CLASSES:
                # DataParallel and torch.compile each add a prefix to every name.
                parts = (p for p in str(key).split(".") if p not in ("module", "_orig_mod"))
                yield from _tensors(inner, (*path, *parts))
    elif isinstance(saved, Tensor):
        yield name, saved.detach().cpu().to_dense()
    elif (array := _as_array(saved)).dtype.kind in "fiu":
        kind = np.float32 if array.dtype.kind == "f" else np.int64
        yield name, torch.from_numpy(array.astype(kind))
    elif BIAS.fullmatch(name) and not isinstance(saved, bool | str | None):
        yield name, torch.tensor(saved)  # Other plain numbers are not weights.


def _classes(saved: Any) -> list[str] | Pickled:
    for key in _CLASSES if isinstance(saved, Mapping) else ():
        if isinstance(names := saved.get(key), Pickled):
            return names
        if not isinstance(names, list | tuple):
            array = _as_array(names)
            names = (np.char.decode(array) if array.dtype.kind == "S" else array).tolist()
        if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
            return list(names)
    return []


def _as_array(saved: Any) -> np.ndarray[Any, Any]:
    if isinstance(saved, _StandIn) and len(saved.state) == 5:
        _, shape, dtype, fortran, data = saved.state
        if isinstance(data, list):  # An array of objects.
            return np.array(data, object)
        flat = np.frombuffer(data, dtype.state[1] + dtype.arguments[0])
        return flat.reshape(shape, order="F" if fortran else "C")
    return saved if isinstance(saved, np.ndarray) else np.array(None)


class _StandIn:
    """Replaces NumPy's constructors in a pickle, since those are unsafe on untrusted arguments."""

    state: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state


# An optimiser's rate becomes a NumPy scalar, and VPT saves its tokens as arrays.
_STAND_INS = [
    (_StandIn, f"numpy.{name}")
    for core in ("core", "_core")
    for name in ("dtype", "ndarray", f"{core}.multiarray.scalar", f"{core}.multiarray._reconstruct")
]
_STAND_INS += [(_StandIn, "argparse.Namespace")]  # timm's training script saves its options.
