"""From a submitted form to the same request models that the API takes."""

from collections.abc import Mapping
from typing import Annotated, TypeVar

from fastapi import Depends, Request
from pydantic import BaseModel, ValidationError

from wvprompt.errors import InvalidInputError

Model = TypeVar("Model", bound=BaseModel)


async def _filled(request: Request) -> dict[str, str]:
    form = await request.form()
    texts = {name: value.strip() for name, value in form.items() if isinstance(value, str)}
    return {name: text for name, text in texts.items() if text}


# A form's text fields. One that was left empty is absent, so that its default applies.
Fields = Annotated[dict[str, str], Depends(_filled)]


def parse(model: type[Model], values: Mapping[str, object]) -> Model:
    """The message names the first wrong field, and never its value, which may be secret."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        names = [part for part in fault["loc"] if isinstance(part, str)] or ["form"]
        reason = fault["msg"].removeprefix("Value error, ").rstrip(".")
        if fault["type"] == "string_pattern_mismatch":
            reason = "it holds a character that is not allowed there"
        raise InvalidInputError(f"Check the {names[-1]} field: {reason}.") from None


def lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]
