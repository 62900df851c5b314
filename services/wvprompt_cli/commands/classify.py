"""`wvprompt classify`: labels from a provider, or from a prompt file on this machine."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from wvprompt.errors import InvalidInputError, TooLargeError
from wvprompt.progress import Update
from wvprompt_cli.options import DEFAULT_HOME, AsJson, Home, ProviderUrl
from wvprompt_cli.output import note, print_json, print_table, progress_bar
from wvprompt_cli.reading import read_bytes


def classify(
    images: Annotated[list[Path], Argument(exists=True, dir_okay=False, help="Image files.")],
    task: Annotated[str | None, Option(help="Ask the provider's task of this name.")] = None,
    prompt: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="Or run this prompt file here.")
    ] = None,
    home: Home = DEFAULT_HOME,
    provider_url: ProviderUrl = None,
    as_json: AsJson = False,
) -> None:
    """Label images. One that cannot be read is named, and the others still get their labels."""
    if task and not prompt:
        from wvprompt.client.provider import ProviderClient
        from wvprompt_cli.connecting import connected

        with connected(ProviderClient, "provider", home, provider_url) as provider:
            labels, problems = _label_each(images, partial(provider.classify, task))
    elif prompt and not task:
        from wvprompt.prompting.prompt import Prompt

        model = Prompt.load(prompt)
        prepare = model.geometry.prepare
        labels, problems = _label_each(images, lambda data: model.classify(prepare(data)[None])[0])
    else:
        raise typer.BadParameter("Give either --task NAME or --prompt FILE.")

    if as_json:
        print_json({"images": list(map(str, images)), "labels": labels})
    elif rows := [row for row in zip(images, labels, strict=True) if row[1] is not None]:
        print_table(["image", "label"], rows)
    if problems:
        note("\n".join(problems))
        raise typer.Exit(1)


def _label_each(
    images: Sequence[Path], label: Callable[[bytes], str]
) -> tuple[list[str | None], list[str]]:
    from wvprompt.images import MAX_IMAGE_BYTES

    labels: list[str | None] = []
    problems = []
    with progress_bar() as progress:
        for done, path in enumerate(images, 1):
            try:
                labels.append(label(read_bytes(path, MAX_IMAGE_BYTES)))
            except (InvalidInputError, TooLargeError) as error:
                labels.append(None)
                problems.append(f"Error: {path}: {error}")
            progress(Update("classifying", done, len(images)))
    return labels, problems
