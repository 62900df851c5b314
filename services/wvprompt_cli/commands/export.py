"""`wvprompt export`: a copy that runs with no provider."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import wvprompt
from wvprompt_cli.options import AsJson
from wvprompt_cli.output import note, print_json, say
from wvprompt_cli.reading import read_prompt


def export(
    copy: Annotated[Path, Argument(exists=True, dir_okay=False, help="A licensed copy.")],
    out: Annotated[Path, Option(help="The ONNX file, or the new folder, to write.")],
    kind: Annotated[
        Literal["onnx", "peft", "model"],
        Option("--format", help="An ONNX file, a PEFT adapter, or a timm or Transformers model."),
    ] = "onnx",
    as_json: AsJson = False,
) -> None:
    """Write a licensed copy as ONNX, a PEFT adapter, or a whole model.

    Each holds the copy's marks, classes and preprocessing, and runs without wvprompt.
    """
    wvprompt.export(file := read_prompt(copy), out, kind)
    size = sum(each.stat().st_size for each in (out.iterdir() if out.is_dir() else [out]))
    if file.untraceable:
        note("Warning: this file has no licence code, so no audit can trace it to its holder.")
    if as_json:
        return print_json(None, **{kind: out}, classes=file.header.classes, size=size)
    say(f"Wrote {out}, of {size / 1e6:,.0f} MB, with {len(file.header.classes):,} classes.")
