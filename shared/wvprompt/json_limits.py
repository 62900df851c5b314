"""A bound on what untrusted JSON may hold, checked before it is parsed.

A limit in bytes is not enough. Two bytes such as `1,` take sixty once they are parsed, so a list
of 90 MB would need several gigabytes.
"""

from wvprompt.errors import TooLargeError

MAX_VALUES = 500_000


def count_values(text: bytes) -> int:
    """An upper bound on the JSON values: each but the first follows a comma, `[` or `{`."""
    return sum(map(text.count, (b",", b"[", b"{")))


def require_few_values(text: bytes, subject: str, most: int = MAX_VALUES) -> None:
    if count_values(text) > most:
        raise TooLargeError(f"{subject} can hold at most {most:,} JSON values.")
