"""Names a model in a local folder, and finds the folder again from that name in a prompt.

The name holds a fingerprint of the files and never the path. It resolves only to a folder that the
user once gave on this machine, or that WVPROMPT_BACKBONES lists.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from wvprompt.errors import InvalidInputError
from wvprompt.files import replacing
from wvprompt.formats.backbone_names import LOCAL, SHORT_NAMES, patch_size, resolve

CONFIG = "config.json"
WEIGHTS = ("model.safetensors", "pytorch_model.bin")
# An export of a licensed copy has this key in its weights' metadata. A whole model has it in its
# config too, because Transformers keeps that when the model is trained and saved again.
LICENSED = "wvprompt_licensed"
# The only files that are read from a model's or an adapter's folder.
MODEL_FILES = re.compile(
    r"(\w+_)?config\.json|(adapter_|pytorch_)?model[\w-]*\.(safetensors|bin)(\.index\.json)?",
    re.ASCII,
)
# The Transformers model types that can be converted, each with its default patch size.
PATCHES = {
    "dinov2": 14,
    "dinov2_with_registers": 16,
    "vit": 16,
    "clip": 32,
    "clip_vision_model": 32,
}
# Gives a model's file by its name, or None if the model has no such file.
Find = Callable[[str], Path | None]


class Saved(NamedTuple):
    """The files that a model is read from. Its weights are one file, or several shards."""

    config: Path
    weights: tuple[Path, ...]
    processor: Path | None


def name_of(given: str | os.PathLike[str]) -> str:
    """Turn what a local user typed into a backbone name. If it is a folder, remember its path.

    Never call this on a value from a request or a prompt file.
    """
    if (folder := _as_folder(given)) is None:
        return os.fspath(given)
    name = _name(folder)
    if folder not in _listed():
        try:
            with replacing(_record(name)) as file:
                file.write(os.fsencode(folder))
        except OSError as error:
            raise InvalidInputError(
                f"Cannot note where {folder.name} is ({error}). List it in WVPROMPT_BACKBONES."
            ) from error
    return name


def names_of(allowed: tuple[str, ...]) -> tuple[str, ...]:
    """Replace each folder in an operator's list of allowed backbones with its name."""
    return tuple(map(name_of, allowed))


def folder_of(name: str) -> Path:
    return files_of(name).config.parent


def files_of(name: str) -> Saved:
    """Find the very files that the name was made from, even if others were saved beside them."""
    record = _record(name)
    remembered = [Path(os.fsdecode(record.read_bytes()))] if record.exists() else []
    for folder in (*remembered, *_listed()):
        for saved in _file_sets(folder):
            if _fingerprint(saved) == record.name:
                return saved
    raise InvalidInputError(
        f"The backbone {name} is a folder that is not known here, or that has moved or changed. "
        "List an unchanged copy of it in WVPROMPT_BACKBONES."
    )


def file_in(folder: Path, name: str) -> Path | None:
    return folder / name if (folder / name).is_file() else None


def weight_files(find: Find) -> Iterator[tuple[Path, ...]]:
    """Each set of weights that the model has, in the order that Transformers prefers them."""
    for name in WEIGHTS:
        if whole := find(name):
            yield (whole,)
        elif index := find(f"{name}.index.json"):
            listed = read_json(index).get("weight_map")
            names = sorted(set(map(str, listed.values()))) if isinstance(listed, dict) else []
            shards = tuple(filter(None, (find(n) for n in names if re.fullmatch(r"\w[\w.-]*", n))))
            if not names or len(shards) < len(names):
                raise InvalidInputError(
                    f"{index.name} lists {len(names)} shards, and {len(shards)} of them are "
                    "beside it. Copy or save the whole model again."
                )
            yield shards


def processor_files(find: Find) -> Iterator[Path]:
    """Each file of image preprocessing settings, in the order that Transformers prefers them."""
    # A processor's own file has these settings only if a recent Transformers saved it.
    if (whole := find("processor_config.json")) and read_json(whole).get("image_processor"):
        yield whole
    yield from filter(None, (find("preprocessor_config.json") or whole,))


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise InvalidInputError(f"Cannot read the model's {path.name}: {error}") from error


def read_config(path: Path) -> dict[str, Any]:
    """Read the config.json of a model to build a prompt on. A licensed export is refused."""
    require_unlicensed(config := read_json(path), path)
    return config


def require_unlicensed(notes: Container[str], path: Path) -> None:
    if LICENSED in notes:
        raise InvalidInputError(
            f"{path.name} comes from an export of a licensed copy. Its code would pass into every "
            "new copy, and an audit would blame its licensee for others' leaks. Give the unmarked "
            "weights that were first protected."
        )


def vision_config(config: dict[str, Any]) -> dict[str, Any]:
    """Extract the image model's settings, type and patch size from a Transformers config."""
    if (kind := str(config.get("model_type"))) not in PATCHES:
        raise InvalidInputError(
            f"Of the models of Transformers, only DINOv2, ViT and CLIP are read, and this is "
            f"{kind!r}. Most others are in timm too, under a name of its own."
        )
    # CLIP's older files repeat their settings under a second key, which wins.
    inner = (config.get("vision_config") or {}) | (config.get("vision_config_dict") or {})
    return {"patch_size": PATCHES[kind]} | (inner or config) | {"model_type": kind}


def _as_folder(given: str | os.PathLike[str]) -> Path | None:
    if isinstance(given, str) and (given.lower() in SHORT_NAMES or LOCAL.fullmatch(given)):
        return None
    with suppress(OSError, RuntimeError):  # Too long for a path, or `~` names no known user.
        if given and ((folder := Path(given).expanduser()) / CONFIG).is_file():
            return folder.resolve()
    if not isinstance(given, str) or Path(given).is_absolute() or given.startswith((".", "~")):
        raise InvalidInputError(
            f"{os.fspath(given)!r} is not a folder with a model's {CONFIG} in it. Save one with "
            "`save_pretrained` of Transformers, or `save_for_hf` of timm."
        )
    resolve(given)
    return None


def _listed() -> list[Path]:
    entries = os.environ.get("WVPROMPT_BACKBONES", "").split(",")
    return [folder for entry in entries if entry.strip() and (folder := _as_folder(entry.strip()))]


def _name(folder: Path) -> str:
    if not (file_sets := _file_sets(folder)):
        raise InvalidInputError(f"{folder} holds no {' or '.join(WEIGHTS)}.")
    config = read_json(folder / CONFIG)
    if "architecture" in config:
        patch = patch_size(str(config["architecture"]))
        patch = patch and (config.get("model_args") or {}).get("patch_size", patch)
    else:
        patch = vision_config(config)["patch_size"]
    if isinstance(patch, list) and len(set(patch)) == 1:
        patch = patch[0]
    label = re.sub(r"[^\w.-]+", "-", folder.name, flags=re.ASCII)[:64]
    name = f"local:{label}@{f'p{patch}-' if patch else ''}{_fingerprint(file_sets[0])}"
    if not LOCAL.fullmatch(name):
        raise InvalidInputError(f"The patches of {folder} must be square, and are {patch}.")
    return name


def _file_sets(folder: Path) -> list[Saved]:
    """Each set of files in `folder` that makes a model. Transformers would read the first."""
    find = partial(file_in, folder)
    choices = product(weight_files(find), [*processor_files(find), None])
    return [Saved(folder / CONFIG, *choice) for choice in choices]


def _fingerprint(saved: Saved) -> str:
    """Hash the weights and the settings, since both change a model's answers."""
    files = (saved.config, *saved.weights, saved.processor)
    try:
        parts = [_digest(file, file.stat().st_ctime_ns) for file in files if file]
    except OSError as error:
        raise InvalidInputError(f"Cannot read the model: {error}") from error
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]


@cache
def _digest(path: Path, _changed: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _record(name: str) -> Path:
    """The file that remembers where a folder is. It lies beside the downloaded models."""
    from huggingface_hub import constants  # Imported late, as most commands do not need it.

    return Path(constants.HF_ASSETS_CACHE, "wvprompt", "folders", name[-12:])
