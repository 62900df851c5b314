"""Finds the label in a classifier's reply, whatever its shape, and refuses an ambiguous reply."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from wvprompt.audit.protocols.base import NoAnswerError, parsed
from wvprompt.audit.protocols.endpoint import Reading
from wvprompt.claims.pictures import MAX_NAME

_BOUNDARIES = {"probability": 0.5, "logit": 0}
_TRITON = re.compile(r"(-?\d+\.\d+(?:[eE][-+]?\d+)?):(\d+)(?::(.+))?")
# Names of fields that hold a class, surest first: in lower case, singular and without underscores.
_NAMES = (
    *("label", "classname", "class", "predictedlabel", "predictedclass", "top", "category"),
    *("displayname", "tagname", "classid", "classindex", "classidx", "labelid", "prediction"),
)
_NAMES_BESIDE_A_SCORE = (*_NAMES, "name", "description", "tag", "index", "id")
_SCORES = ("score", "confidence", "probability", "prob", "proba", "conf", "logit")
_NOT_A_CLASS = {*_SCORES, "error", "code", "status", "time", "latency", "result", "output", "value"}
_DEEPEST = 8


def as_label(value: Any, reading: Reading | None = None) -> str:
    """Return a name or an index unchanged or, given scores, the name or index of the highest."""
    for _ in range(_DEEPEST):
        if isinstance(value, list) and value:
            value, reading = _of_list(value, reading)
        elif isinstance(value, dict) and value:
            value, reading = _of_fields(value, reading)
        elif isinstance(value, str) and (inner := unwrapped(value)) is not value:
            value = inner
        else:
            break
    if is_number(value):
        return _of_number(value, reading)
    label = str(value) if isinstance(value, str | bool) else ""
    if scored := _TRITON.fullmatch(label):
        label = scored[3] or scored[2]
    if value == "":
        raise NoAnswerError("the label is empty; the API may have a threshold that can be set to 0")
    if not 0 < len(label) <= MAX_NAME or label.encode(errors="replace").decode() != label:
        raise _no_label()
    return label


def is_number(value: object) -> bool:
    if type(value) is int:
        return abs(value) < 2**64
    return type(value) is float and not math.isnan(value)


def are_probabilities(fields: dict[str, Any]) -> bool:
    """Whether the fields map classes to scores, as in TorchServe. A class may be named `label`."""
    if len(fields) < 2 or not all(type(n) is float and 0 <= n <= 1 for n in fields.values()):
        return False
    total, plain = sum(fields.values()), list(map(_plain, fields))
    if len(fields) == 2 and any(name in _SCORES for name in plain):  # A class and its score.
        return False
    # Top-k scores add up to less than 1. In that case, most keys must not be reserved field names.
    reserved = sum(name in _NOT_A_CLASS or name in _NAMES for name in plain)
    return math.isclose(total, 1, abs_tol=1e-3) or (total < 1 and 2 * reserved < len(fields))


def unwrapped(value: Any) -> Any:
    """Parse JSON that a server has wrapped in a string. Return any other value unchanged."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(NoAnswerError):
            return parsed(value)
    return value


def _of_number(value: float, reading: Reading | None) -> str:
    if reading == "probability" and not 0 <= value <= 1:
        raise NoAnswerError("the reply's number is no probability; `reading` may be `logit`")
    if reading in _BOUNDARIES:
        return str(int(value >= _BOUNDARIES[reading]))
    if not _is_whole(value):
        raise NoAnswerError(
            "the reply holds one score where the label should be. If it is that of the second of "
            "two classes, set `reading` to `probability` or `logit`. If not, correct `label`"
        )
    return str(int(value))


def _of_list(items: list[Any], reading: Reading | None) -> tuple[Any, Reading | None]:
    """Pick the part of a list that holds the label, and return it with the reading to use on it."""
    if pair := _scored(items):
        return pair[0], None
    if len(items) == 1:
        return items[0], reading
    pairs = [pair for item in items if (pair := _scored(item))]
    if len(pairs) == len(items):
        return _best(pairs), None
    if reading == "ranking" or all(isinstance(item, str) for item in items):
        return items[0], reading
    if not all(map(is_number, items)):
        raise NoAnswerError(
            "the reply holds a list with no scores where the label should be. "
            "If the best is first, set `reading` to `ranking`"
        )
    if reading != "scores" and _could_be_a_ranking(items):
        raise NoAnswerError(
            "the reply's numbers could be each class's score, or classes with the best first, "
            "so set `reading` to `scores` or `ranking`"
        )
    return items.index(max(items)), None


def _could_be_a_ranking(numbers: list[float]) -> bool:
    if [type(number) for number in numbers] == [int, float]:
        return numbers[0] >= 0  # A class and its score.
    is_certain = max(numbers) <= 1 and float in map(type, numbers)  # As [1.0, 0.0] is.
    distinct = len(set(numbers)) == len(numbers)
    return distinct and all(_is_whole(n) and n >= 0 for n in numbers) and not is_certain


def _of_fields(fields: dict[str, Any], reading: Reading | None) -> tuple[Any, Reading | None]:
    only_numbers = all(map(is_number, fields.values()))
    if (reading == "scores" and only_numbers) or are_probabilities(fields):
        return _best(list(fields.items())), None
    names, scores = _field(fields, _NAMES_BESIDE_A_SCORE), _field(fields, _SCORES)
    if isinstance(names, list) and isinstance(scores, list):
        if not (0 < len(names) == len(scores) and all(map(is_number, scores))):
            raise _no_label()
        return _best(list(zip(names, scores, strict=True))), None
    if pair := _scored(fields):
        return pair[0], None
    name = _field(fields, _NAMES)
    if reading is None and isinstance(name, list) and sum(isinstance(n, str) for n in name) > 1:
        raise NoAnswerError(
            "the reply lists names, which may be all of its classes. "
            "If the best is first, set `reading` to `ranking`. If not, correct `label`"
        )
    # A class may be called `top` or `label`, but then its score is a fraction.
    if name is not None and not (only_numbers and type(name) is float and len(fields) > 1):
        return name, reading
    if isinstance(scores, list | dict):
        return scores, reading or "scores"
    if not only_numbers:
        raise _no_label()
    if len(fields) == 1 or not _NOT_A_CLASS.isdisjoint(map(_plain, fields)):
        raise NoAnswerError(
            "the reply's fields may be no classes. If they are, set `reading` to `scores`. "
            "If not, correct `label`"
        )
    return _best(list(fields.items())), None


def _scored(item: Any) -> tuple[Any, float] | None:
    """A class with its score, as `0.9:7:cat`, `["cat", 0.9]`, `{"cat": 0.9}` or two fields."""
    if isinstance(item, str) and (found := _TRITON.fullmatch(item)):
        return item, float(found[1])
    if isinstance(item, list) and 2 <= len(item) <= 3:
        names = [part for part in item if isinstance(part, str)]
        scores = [part for part in item if is_number(part)]
        if len(scores) == 1 and len(names) == len(item) - 1:
            return names[-1], scores[0]
    if isinstance(item, dict):
        name, score = _field(item, _NAMES_BESIDE_A_SCORE), _field(item, _SCORES)
        if name is not None and is_number(score):
            return name, score
        if len(item) == 1:
            ((name, score),) = item.items()
            is_a_class = _plain(name) not in (*_NAMES_BESIDE_A_SCORE, *_NOT_A_CLASS)
            if is_a_class and is_number(score) and (name.isdecimal() or type(score) is float):
                return name, score
    return None


def _field(fields: dict[str, Any], names: Sequence[str]) -> Any:
    """The value of the first of `names` present. Between `label` and `labels`, a non-list wins."""
    lists_first = sorted(fields, key=lambda name: not isinstance(fields[name], list))
    plain = {_plain(name): fields[name] for name in lists_first}
    return next((plain[name] for name in names if name in plain), None)


def _plain(name: str) -> str:
    return re.sub(r"(?<=class)es$|(?<!s)s$", "", name.lower().replace("_", "").replace("ies", "y"))


def _best(pairs: list[tuple[Any, float]]) -> Any:
    return max(pairs, key=lambda pair: pair[1])[0]


def _is_whole(number: float) -> bool:
    return float(number).is_integer()


def _no_label() -> NoAnswerError:
    return NoAnswerError("the reply holds no name, index or scores where the label should be")
