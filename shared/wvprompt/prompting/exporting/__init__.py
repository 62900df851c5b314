"""Exports a copy to run without wvprompt: as ONNX, a PEFT adapter, or a whole model.

ONNX comes from `graph` and `fitting`, an adapter from `adapter`, and a whole model from `merged` or
`whole`. `saving` writes the files that those folders share.
"""

import io
import json
import tempfile
import zipfile
from pathlib import Path
from typing import Literal, get_args

from wvprompt.errors import InvalidInputError
from wvprompt.files import require_new, require_writable, save
from wvprompt.formats.backbone_folders import folder_of
from wvprompt.formats.backbone_names import LOCAL
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.prompting.exporting.whole import whole_files

Format = Literal["onnx", "peft", "model"]


def export(copy: PromptFile | str | Path, out: str | Path, format: Format = "onnx") -> None:
    """Write one ONNX file, or a new folder: for PEFT, or as a `model` for timm or Transformers."""
    file = copy if isinstance(copy, PromptFile) else PromptFile.from_bytes(Path(copy).read_bytes())
    require_writable(out := Path(out))
    if format == "onnx":
        if out.is_dir():
            raise InvalidInputError(f"{out} is a folder. Name the ONNX file, or another format.")
        return save(out, export_onnx(file))
    if not out.is_dir() or any(out.iterdir()):
        require_new(out)
    name = file.header.backbone
    # If the base model is a local folder, the adapter names it by its path, as PEFT does.
    files = _files(file, format, str(folder_of(name)) if LOCAL.fullmatch(name) else None)
    # Move the files in only once all are written, so that a full disk leaves no partial folder.
    with tempfile.TemporaryDirectory(dir=out.resolve().parent) as scratch:
        for name, data in files.items():
            save(Path(scratch, name), data)
        out.mkdir(exist_ok=True)
        for name in files:
            Path(scratch, name).rename(out / name)


def export_bytes(file: PromptFile, format: Format) -> bytes:
    """For a download: the ONNX file, or a zip of the folder."""
    if format == "onnx":
        return export_onnx(file)
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, data in _files(file, format).items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return packed.getvalue()


def _files(file: PromptFile, format: Format, base: str | None = None) -> dict[str, bytes]:
    if format not in get_args(Format):
        raise InvalidInputError(f"The format must be one of {', '.join(get_args(Format))}.")
    file.require_servable()
    if format == "model" and (architecture := file.header.geometry.architecture):
        return whole_files(file, architecture)
    # These load torch, which takes far longer than the export itself.
    from wvprompt.prompting.exporting.adapter import adapter_files
    from wvprompt.prompting.exporting.merged import merged_files

    return adapter_files(file, base) if format == "peft" else merged_files(file)


def export_onnx(file: PromptFile) -> bytes:
    """Export to ONNX, with the prompt's tensors as the initialisers `prompt.*`.

    The input `image` is RGB uint8 [n, height, width, 3] of any size. The output `scores` has a
    column for each of the metadata's `classes`.
    """
    file.require_servable()
    # These imports take seconds, and most importers of this module never export.
    import onnx

    from wvprompt.prompting.exporting.graph import PREFIX, graph_for

    model = graph_for(file)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(file.tensors[name], PREFIX + name)
        for name in sorted(file.tensors)
    )
    onnx.helper.set_model_props(model, {"classes": json.dumps(file.header.classes)})
    data: bytes = model.SerializeToString()
    return data
