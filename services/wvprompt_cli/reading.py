"""Reads the files that a user names."""

import json
import re
from pathlib import Path

import typer

import wvprompt
from wvprompt.errors import InvalidInputError, TooLargeError


def local_file(given: str) -> Path | None:
    """The path that `given` names, or None if it is the id of something that a service holds."""
    if Path(given).is_file():
        return Path(given)
    if re.fullmatch("[0-9a-f]{24}", given):
        return None
    raise InvalidInputError(f"There is no file at {given!r}, and it is not an id.")


def read_bytes(path: Path, limit: int = 2**20) -> bytes:
    """Read a file of at most `limit` bytes. The path `-` means standard input."""
    with typer.get_binary_stream("stdin") if str(path) == "-" else path.open("rb") as stream:
        data = stream.read(limit + 1)
    if len(data) > limit:
        raise TooLargeError(f"{path} is over the limit of {limit // 2**20} MiB.")
    return data


def read_lines(path: Path) -> list[str]:
    """Read a file's non-blank lines, in UTF-8, UTF-16 or UTF-32."""
    data = read_bytes(path)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise InvalidInputError(f"{path} is not UTF-8 text. Save it in that encoding.") from None
    return [line.strip() for line in text.splitlines() if line.strip()]


def read_prompt(path: Path) -> "wvprompt.PromptFile":
    from wvprompt.formats.prompt_file import MAX_BYTES

    return wvprompt.PromptFile.from_bytes(read_bytes(path, MAX_BYTES))
