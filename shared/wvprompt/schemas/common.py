"""The requests and replies that all three services share."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

T = TypeVar("T")

LONGEST_LOAN = 2 * 86_400  # The longest life of a lent key, in seconds.

# What a person types to name something: one line, in any script.
Name = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]+$"
    ),
]
# No slash, because the Open Inference Protocol puts the name in a path.
TaskName = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, min_length=1, max_length=100, pattern=r"^[^/\x00-\x1f\x7f]+$"
    ),
]
TaskNames = Annotated[list[TaskName], Field(min_length=1, max_length=1000)]
Confirm = Annotated[
    bool, Field(description="Go ahead with the changes that a refusal of this request described.")
]


class Request(BaseModel):
    """The base of all requests. An unknown field is refused, so a misspelt one is not ignored."""

    model_config = ConfigDict(extra="forbid")


class Problem(BaseModel):
    """An error, as RFC 9457 lays it out."""

    type: str = "about:blank"
    title: str = Field(examples=["Not Found"])
    status: int = Field(examples=[404])
    detail: str = Field(examples=["There is no task named 'forests'."])
    go_ahead: dict[str, str] | None = Field(
        default=None,
        description="Set if the request only needs your confirmation. Resend it with these fields.",
        examples=[None],
    )


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = Field(description="Send this as `after` for the next page.")


class Role(StrEnum):
    CLIENT = "client"
    DEVELOPER = "developer"
    AUDITOR = "auditor"
    OPERATOR = "operator"


class KeyRequest(Request):
    account: Name = Field(description="Created with its first key.", examples=["acme"])
    roles: list[Role] = Field(min_length=1, examples=[["client"]])
    note: Name | None = Field(default=None, examples=["mobile app"])
    tasks: TaskNames | None = Field(
        default=None, description="At the provider: the only tasks that the key may use."
    )

    @model_validator(mode="after")
    def _operator_has_no_limit(self) -> Self:
        if self.tasks and Role.OPERATOR in self.roles:
            raise ValueError("an operator can make any key, so its own cannot be limited to tasks")
        return self


class LoanRequest(Request):
    roles: list[Role] = Field(min_length=1, examples=[["client"]])
    seconds: float = Field(
        gt=0, le=LONGEST_LOAN, description="How long the lent key lasts.", examples=[3600]
    )
    tasks: TaskNames | None = Field(
        default=None, description="Which of the lender's tasks it may use. By default, all."
    )


class Key(BaseModel):
    id: str
    account: str
    roles: list[Role]
    note: str | None
    created_at: datetime
    revoked_at: datetime | None
    expires_at: datetime | None = Field(default=None, description="Set for a lent key.")
    tasks: list[str] | None = Field(default=None, description="Set if it is limited to these.")


class NewKey(Key):
    key: str = Field(description="Shown once. The service keeps only its hash.")


class QueuedJob(BaseModel):
    """A training job or an audit, as an operator sees it."""

    id: str
    account: str = Field(examples=["acme"])
    title: str = Field(examples=["Train land-use"])
    status: str = Field(examples=["running"])
    created_at: datetime
