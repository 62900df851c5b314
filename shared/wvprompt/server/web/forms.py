"""Turns a submitted form into the same request models that the API takes."""

import re
import secrets
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request, UploadFile
from pydantic import BaseModel, ValidationError
from starlette.datastructures import ImmutableMultiDict

from wvprompt.errors import InvalidInputError

Model = TypeVar("Model", bound=BaseModel)

# The hidden field that stands in for the header `Idempotency-Key`, which a form cannot send.
KEY = "idempotency_key"
# Plainer messages than pydantic's, for each type of error.
_REASONS = {
    "missing": "it is needed",
    "int_parsing": "it should be a whole number",
    "float_parsing": "it should be a number",
    "string_pattern_mismatch": "it holds a character that is not allowed there",
}


def with_idempotency_key(html: str) -> str:
    """Give each POST form an idempotency key. Users' text is escaped, so it cannot fake a form."""
    field = f'<input type="hidden" name="{KEY}" value="{secrets.token_urlsafe(16)}">'
    return re.sub(r'<form [^>]*method="post"[^>]*>', lambda tag: tag[0] + field, html)


def refuse_repeats(values: ImmutableMultiDict[str, Any]) -> None:
    """Refuse a parameter that is given twice. FastAPI would silently keep only its last value."""
    for name, times in Counter(name for name, _ in values.multi_items()).items():
        if times > 1:
            raise InvalidInputError(f"`{name[:40]}` is given {times} times. Give it once.")


async def _filled(request: Request) -> dict[str, str]:
    form = await request.form()
    refuse_repeats(form)
    texts = {name: value.strip() for name, value in form.items() if isinstance(value, str)}
    return {name: text for name, text in texts.items() if text and name != KEY}


async def _only(request: Request, file: UploadFile) -> UploadFile:
    form = await request.form()
    if (files := sum(not isinstance(part, str) for _, part in form.multi_items())) > 1:
        raise InvalidInputError(f"This takes one file at a time, and {files} were sent.")
    refuse_repeats(form)
    return file


# A form's text fields. One that was left empty is absent, so that its default applies.
Fields = Annotated[dict[str, str], Depends(_filled)]
# The upload named `file`. A form with more than one file is refused.
OneFile = Annotated[UploadFile, Depends(_only)]


def parse(model: type[Model], values: Mapping[str, object]) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise InvalidInputError(in_words(error.errors()[0])) from None


def in_words(fault: Mapping[str, Any]) -> str:
    """Describe a validation error. It names the field, but never the value, which may be secret.

    `pages.js` replaces "the ... field" with that field's label on the form.
    """
    names = [part.replace("_", " ") for part in fault["loc"] if isinstance(part, str)]
    reason = _REASONS.get(fault["type"]) or fault["msg"].removeprefix("Value error, ").rstrip(".")
    reason = re.sub("^(Input|String|List|Value) should", "it should", reason)
    return f"Check the {f'{names[-1]} field' if names else 'form'}: {reason}."


def lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]
