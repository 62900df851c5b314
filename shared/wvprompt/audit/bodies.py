"""Paths into a JSON value, and the fixed fields of a request's body."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from wvprompt.audit.credentials import names_a_credential
from wvprompt.audit.redaction import HIDDEN, RequestPart, field_part

Steps = Sequence[str | int]


def steps_of(path: str) -> Steps:
    """Split a path into keys and indices: `a[0].b` gives "a", 0, "b"."""
    return [name or int(index) for name, index in re.findall(r"([^.\[\]]+)|\[(\d+)\]", path)]


def path_of(steps: Steps) -> str:
    return "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in steps).removeprefix(".")


def placed(body: Any, steps: Steps, value: Any) -> Any:
    """Return a copy of `body` with `value` at the path `steps`."""
    if not steps:
        return value
    step, rest = steps[0], steps[1:]
    if isinstance(step, str) and isinstance(fields := {} if body is None else body, dict):
        return fields | {step: placed(fields.get(step), rest, value)}
    if isinstance(step, int) and isinstance(items := body or [], list) and step <= len(items):
        old = items[step] if step < len(items) else None
        return [*items[:step], placed(old, rest, value), *items[step + 1 :]]
    raise ValueError("field does not fit body: an index may pass a list's end by one at most")


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def fields_of(body: Any, named: Sequence[str] | None) -> list[tuple[str, RequestPart]]:
    """List each leaf value of `body` with its path. `named` lists the names of secret fields."""
    found: list[tuple[str, RequestPart]] = []
    _rewrite(body, [], lambda at, value: found.append((path_of(at), _part(at, value, named))))
    return found


def redacted(body: Any, named: Sequence[str] | None, secrets: Sequence[RequestPart]) -> Any:
    return _rewrite(
        body, [], lambda at, value: HIDDEN if _part(at, value, named) in secrets else value
    )


def _part(steps: Steps, value: Any, named: Sequence[str] | None) -> RequestPart:
    """Wrap a leaf value as a request part. Inside a secret field, it takes that field's name."""
    names = [step for step in steps if isinstance(step, str)]
    secret = (name for name in names if names_a_credential(name) or name in (named or ()))
    return field_part(next(secret, names[-1]), as_text(value))


def _rewrite(value: Any, steps: Steps, replace: Callable[[Steps, Any], Any]) -> Any:
    if isinstance(value, dict):
        return {name: _rewrite(item, [*steps, name], replace) for name, item in value.items()}
    if isinstance(value, list):
        return [_rewrite(item, [*steps, index], replace) for index, item in enumerate(value)]
    return replace(steps, value)
