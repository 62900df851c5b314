"""Settles a job's recipe and classes, and refuses a job that would fail. It needs no torch."""

from collections.abc import Mapping, Sequence
from typing import Any

from wvprompt.claims import claim, pictures
from wvprompt.claims.trigger import Trigger
from wvprompt.errors import InvalidInputError
from wvprompt.formats import bundle, prompt_file
from wvprompt.formats.backbone_names import resolve
from wvprompt.formats.bundle import Bundle
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.formats.recipe import Recipe, named_recipe
from wvprompt.marks import sizes
from wvprompt.prompting.datasets import Dataset
from wvprompt.prompting.datasets.dataset import some

Start = Bundle | PromptFile | None


def unmarked(start: Bundle | PromptFile) -> PromptFile:
    """Return the prompt that a job starts from, and refuse one that may carry a licence code.

    A code is made to survive training and further marks. Every copy of the new prompt could then
    carry it, and an audit of the old claim would name that licensee for someone else's leak.
    """
    if isinstance(start, Bundle):
        return start.prompt
    if start.untraceable is None:
        raise InvalidInputError(
            "This file may be a licensed copy. Its code could pass into every copy of the new "
            "prompt, and an audit would blame its licensee for others' leaks. Start from the "
            "bundle that training wrote, or from the checkpoint after `wvprompt import`."
        )
    return start


def plan_recipe(name: str | None, given: Mapping[str, Any], start: Start = None) -> Recipe:
    """Make a job's recipe. With `start`, the job only gives that prompt new marks.

    The code's settings come from `given`, then from the named recipe. With no name, they come from
    the prompt's old marks, if those are of the same kind.
    """
    given = {setting: value for setting, value in given.items() if value is not None}
    if start is None:
        return named_recipe(name or "default", given)
    if unused := [each for each in given if not each.startswith(("code", "seal", "licence_cap"))]:
        raise InvalidInputError(
            f"New marks do not train the prompt, so leave out: {', '.join(unused)}."
        )
    fixed = _fixed_settings(unmarked(start))
    kept: dict[str, Any] = {}
    if isinstance(start, Bundle):
        # Keep the old training settings, as a record of how the prompt was trained.
        old = start.recipe.model_dump(exclude={"seal"})
        trains = named_recipe("default", fixed | given).trains_marks
        same_kind = start.marking if trains else start.claim and start.claim.probes
        inherit = name is None and same_kind
        kept = {key: value for key, value in old.items() if inherit or not key.startswith("code")}
    recipe = named_recipe(name or "default", kept | fixed | given)
    if not recipe.code_bits:
        raise InvalidInputError("With `code_bits` at 0 there is nothing to embed.")
    return recipe


def next_recipe(name: str | None, given: Mapping[str, Any], old: Bundle | PromptFile) -> Recipe:
    """Make a new version's recipe from `given`, and then the named recipe or else the old job's."""
    unmarked(old)
    given = {setting: value for setting, value in given.items() if value is not None}
    fixed, kept = _fixed_settings(old) | {"trigger": "none", "target": None}, {}
    if isinstance(old, Bundle):
        if old.claim and old.claim.trigger:
            target = old.claim.classes[old.claim.trigger.target]
            fixed |= {"trigger": old.recipe.trigger, "target": target}
        # A spread code is no longer made, and its sizes do not suit the marks that replace it.
        retired = ("code", "seal") if old.report.code and old.report.code.kind == "spread" else ()
        kept = {key: value for key, value in old.recipe if not (name or key.startswith(retired))}
    if "images" in given:
        kept.pop("epochs", None)
    if "backbone" in given:
        given["backbone"] = resolve(str(given["backbone"]))
    if changed := [key for key in given if key in fixed and str(given[key]) != str(fixed[key])]:
        raise InvalidInputError(
            "A new version keeps the old one's backbone, form, sizes and trigger, so leave out: "
            f"{', '.join(changed)}. To change those, train a prompt from nothing."
        )
    return named_recipe(name or "default", kept | given | fixed)


def next_classes(old: Sequence[str], dataset: Sequence[str]) -> list[str]:
    """Put the new classes after the old, since a customer's program may read scores by index."""
    if missing := [name for name in old if name not in dataset]:
        raise InvalidInputError(
            f"The dataset has no images of the old version's classes {some(missing)}, which "
            "training would forget. Give it the old images together with the new. To drop or "
            "rename a class, train a prompt from nothing."
        )
    return [*old, *(name for name in dataset if name not in old)]


def recipe_for(recipe: Recipe, start: Start) -> Recipe:
    """Return `recipe` with the backbone, form and mapping that `start` really has.

    A recipe for another kind of prompt keeps only the settings that still make sense.
    """
    if start is None:
        return recipe
    fixed = _fixed_settings(start)
    if all(getattr(recipe, name) == fixed[name] for name in ("form", "mapping")):
        return recipe.model_copy(update=fixed)
    usual = named_recipe("default", fixed)
    kept = {"licence_cap", "code_strength", "code_steps", "epochs", "images", "seed"}
    kept |= {"code_bits", "seal"} if usual.trains_marks == recipe.trains_marks else set()
    return usual.model_copy(update=recipe.model_dump(include=kept))


def _fixed_settings(start: Bundle | PromptFile) -> dict[str, Any]:
    """The settings that an existing prompt determines, such as its backbone, form and sizes."""
    header = (start.prompt if isinstance(start, Bundle) else start).header
    geometry = header.geometry
    return {
        **header.model_dump(include={"backbone", "mapping"}),
        **{name: getattr(geometry, name) for name in ("form", "canvas", "fit")},
        "adapt": False,
        "frame": None if geometry.make_form().deep else geometry.frame,
        **{name: getattr(geometry, name) or None for name in ("tokens", "rank", "blocks")},
    }


def plan_classes(recipe: Recipe, dataset: Dataset, start: Start, continues: bool) -> list[str]:
    """Return the new prompt's classes, and refuse a job that would fail."""
    dataset.require_trainable()
    require_images(recipe, len(dataset.train))
    classes = unmarked(start).header.classes if start else dataset.classes
    classes = next_classes(classes, dataset.classes) if continues else classes
    require_feasible(recipe, classes)
    return classes


def new_trigger(classes: list[str], recipe: Recipe) -> Trigger | None:
    target = None if recipe.target is None else classes.index(recipe.target)
    if recipe.trigger == "public":
        return Trigger.public() if target is None else Trigger.public(target)
    return Trigger.secret(len(classes), target) if recipe.trigger == "secret" else None


def require_images(recipe: Recipe, count: int) -> None:
    if recipe.trains_marks and (recipe.seal or recipe.code_bits) and count < sizes.FEWEST_IMAGES:
        raise InvalidInputError(
            f"The dataset is too small to protect: it leaves {count} images to train "
            f"on, and the marks need {sizes.FEWEST_IMAGES}. Add images, or train with no seal and "
            "with `code_bits` at 0."
        )


def require_feasible(recipe: Recipe, classes: Sequence[str]) -> None:
    """Refuse now a job that could fail after training. Sizes assume incompressible images."""
    if len(classes) > prompt_file.MAX_CLASSES:
        raise InvalidInputError(
            f"A prompt has at most {prompt_file.MAX_CLASSES:,} classes, not {len(classes):,}."
        )
    if len(longest := max(classes, key=len)) > pictures.MAX_NAME:
        raise InvalidInputError(
            f"A class's name has at most {pictures.MAX_NAME} characters. Shorten {longest[:40]!r}…"
        )
    if recipe.target is not None and recipe.target not in classes:
        raise InvalidInputError(f"The target {recipe.target!r} is not a class of the dataset.")
    if recipe.trains_marks:  # The images of trained marks are made small enough to fit.
        return
    side, bits = recipe.geometry.image_side, recipe.code_bits
    images, parameters = sizes.most_clean_images(len(classes)), recipe.geometry.parameters
    if bits > min(parameters * (1 - sizes.SENSITIVE_SHARE), sizes.MOST_OPTIMISED_BITS):
        raise InvalidInputError(
            f"A prompt of {parameters} parameters cannot hold {bits} code bits. Widen its frame, "
            f"and ask for {sizes.MOST_OPTIMISED_BITS} at most."
        )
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
