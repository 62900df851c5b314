"""What is settled before a job starts: its recipe, and that it can end well. It needs no torch."""

from collections.abc import Mapping, Sequence
from typing import Any

from wvprompt.claims import claim
from wvprompt.errors import InvalidInputError
from wvprompt.formats import bundle, prompt_file
from wvprompt.formats.bundle import Bundle
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.formats.recipe import Recipe, make_recipe
from wvprompt.marks import sizes

Start = Bundle | PromptFile | None


def plan_recipe(name: str | None, given: Mapping[str, Any], start: Start = None) -> Recipe:
    """With `start`, the job only gives that prompt a new code, so only the code's settings count.

    They come from `given`, then from the named recipe, or with no name from the prompt's old code.
    """
    given = {setting: value for setting, value in given.items() if value is not None}
    if start is None:
        return make_recipe(name or "default", **given)
    if idle := [setting for setting in given if not setting.startswith(("code_", "licence_"))]:
        raise InvalidInputError(f"A new code does not train, so leave out: {', '.join(idle)}.")
    kept: dict[str, Any] = {}
    if isinstance(start, Bundle):
        # How the prompt was trained stays on record.
        inherit = name is None and start.code.bits
        old = start.recipe.model_dump()
        kept = {key: value for key, value in old.items() if inherit or not key.startswith("code_")}
    recipe = describing(make_recipe(name or "default", **kept | given), start)
    if not recipe.code_bits:
        raise InvalidInputError("With `code_bits` at 0 there is nothing to embed.")
    return recipe


def describing(recipe: Recipe, start: Start) -> Recipe:
    """`recipe`, with the backbone, form and mapping that `start` really has."""
    if start is None:
        return recipe
    header = (start.prompt if isinstance(start, Bundle) else start).header
    facts = header.geometry.model_dump(exclude={"crop"})
    return recipe.model_copy(update=facts | header.model_dump(include={"backbone", "mapping"}))


def require_feasible(recipe: Recipe, classes: Sequence[str]) -> None:
    """Refuse now what would fail after the training, at its worst: noise does not compress."""
    if len(classes) > prompt_file.MAX_CLASSES:
        raise InvalidInputError(
            f"A prompt has at most {prompt_file.MAX_CLASSES:,} classes, not {len(classes):,}."
        )
    if len(longest := max(classes, key=len)) > claim.MAX_NAME:
        raise InvalidInputError(
            f"A class's name has at most {claim.MAX_NAME} characters. Shorten {longest[:40]!r}…"
        )
    if recipe.target is not None and recipe.target not in classes:
        raise InvalidInputError(f"The target {recipe.target!r} is not a class of the dataset.")
    side, bits, parameters = (
        recipe.geometry.image_side,
        recipe.code_bits,
        recipe.geometry.parameters,
    )
    if bits > parameters * (1 - sizes.SENSITIVE_SHARE):
        raise InvalidInputError(
            f"A prompt of {parameters} parameters cannot hold {bits} code bits. Widen its frame."
        )
    images = sizes.most_clean_images(len(classes))
    needs = {
        "claim": ((images + bits) * sizes.png_in_json(side), claim.MAX_BYTES),
        "checkpoint": (sizes.checkpoint(images, bits, side, parameters), bundle.MAX_BYTES),
    }
    for what, (size, limit) in needs.items():
        if size > limit:
            raise InvalidInputError(
                f"This job's {what} could take {size >> 20:,} MiB, and at most {limit >> 20:,} can "
                "be stored. Choose a smaller canvas or frame, or fewer code bits."
            )
