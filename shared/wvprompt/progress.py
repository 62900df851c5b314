"""The callback through which a long operation reports its progress."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Update:
    stage: str
    done: int
    total: int
    # Any of "loss", "dacc" and "wsr" that have just been measured.
    metrics: Mapping[str, float] = field(default_factory=dict)
    # The share of the whole job that is done, where the job has several stages.
    overall: float | None = None


# A callback may raise to stop the work.
Progress = Callable[[Update], None]


def silent(update: Update) -> None:
    """The default callback."""
