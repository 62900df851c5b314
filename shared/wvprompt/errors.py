"""Errors that a user can act on. Each message names the cause, and each class its HTTP status."""

from pydantic import ValidationError


class WvpromptError(Exception):
    status = 400


class UnauthorizedError(WvpromptError):
    status = 401


class ForbiddenError(WvpromptError):
    status = 403


class NotFoundError(WvpromptError):
    status = 404


class ConflictError(WvpromptError):
    status = 409


class TooLargeError(WvpromptError):
    status = 413


class InvalidInputError(WvpromptError):
    status = 422


class UnavailableError(WvpromptError):
    status = 503


def explain(error: ValidationError) -> str:
    """One line that names each wrong field, and never repeats its value, which may be secret."""
    return "; ".join(
        f"{'.'.join(map(str, item['loc']))}: {item['msg']}".removeprefix(": ")
        for item in error.errors()[:5]
    )
