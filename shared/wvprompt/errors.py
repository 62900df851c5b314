"""Errors that a user can act on. Each message names the cause, and each class its HTTP status."""

from pydantic import ValidationError


class WvpromptError(Exception):
    """The base of all errors that a user can act on.

    If a request only lacks the user's confirmation, `go_ahead` has the fields to add to it.
    """

    status = 400

    def __init__(self, *args: object, go_ahead: dict[str, str] | None = None) -> None:
        super().__init__(*args)
        self.go_ahead = go_ahead


class UnauthorizedError(WvpromptError):
    status = 401


class ForbiddenError(WvpromptError):
    status = 403


class NotFoundError(WvpromptError):
    status = 404


class ConflictError(WvpromptError):
    status = 409


class WrongKeyError(ConflictError):
    """A service's secret key does not decrypt its data."""


class TooLargeError(WvpromptError):
    status = 413


class InvalidInputError(WvpromptError):
    status = 422


class UnrecordedError(InvalidInputError):
    """Importing a checkpoint needs more arguments. `questions` maps each to its explanation."""

    def __init__(self, questions: dict[str, str]) -> None:
        lines = "".join(f"\n{name}: {question}" for name, question in questions.items())
        super().__init__(f"The checkpoint does not record these, so give them:{lines}")
        self.questions = questions


class BlockedError(InvalidInputError):
    """An outgoing request to an address that the operator has not allowed."""


class RateLimitedError(WvpromptError):
    status = 429


class UnavailableError(WvpromptError):
    status = 503


class OutageError(UnavailableError):
    """A service's own database or storage does not answer. Jobs wait for it to return."""


class DiskFullError(WvpromptError):
    status = 507

    def __init__(self, message: str = "The service's disk is full. Free some space.") -> None:
        super().__init__(message)


def unconfirmed(consequences: str) -> ConflictError:
    """An error that says what an action would do. The same request with `confirm` then does it."""
    return ConflictError(
        f"{consequences}\nNothing was changed. To go ahead, set confirm "
        '(--yes, or "Go ahead" on a page).',
        go_ahead={"confirm": "true"},
    )


def explain(error: ValidationError) -> str:
    """Name the wrong fields in one line, without their values, which may be secret."""
    return "; ".join(
        f"{'.'.join(map(str, item['loc']))}: {item['msg']}".removeprefix(": ")
        for item in error.errors()[:5]
    ).replace("Value error, ", "")
