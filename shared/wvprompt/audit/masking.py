"""Removes credentials and images from a suspect's replies, since a server may echo a request.

Masking decides only what is shown and stored. It must never change what an answer counts as,
because the owner writes the request, and so picks its secrets, after seeing the draw.
"""

import base64
import hmac
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from urllib import parse

from wvprompt.audit.credentials import names_a_credential
from wvprompt.audit.redaction import HIDDEN
from wvprompt.audit.suspect import Suspect
from wvprompt.evidence.correspondence import fold
from wvprompt.evidence.transcript import MAX_REPLY_BYTES

_PUBLIC_HEADERS = re.compile(r"accept(-\w+)?|content-type|user-agent|prefer", re.IGNORECASE)
_SCHEMES = {"basic", "bearer", "token", "apikey", "api-key"}
# Text shorter than _LONG turns up in replies by chance, so it is masked only if it is surely a
# credential, and only as a whole word.
_LONG, _SHORT = 8, 4
# The forms in which a reply can hold an image: its bytes, whether escaped or not, base64 in any
# alphabet or hexadecimal, and a long list of numbers.
_BYTE = re.compile(r"[\x00-\x08\udc80-\udcff]|\\(?:x|u00)0[0-8]")
_BYTES_OF_A_FILE = 8
_ENCODED = re.compile(r"(?<![\w+/\\%=-])[\w+/\\%=-]{64,}", re.ASCII)
_NUMBERS = re.compile(r"(?<![\w.])(?:[-\da-fA-F.]{1,24}+[\s,\[\]]++){128,}")
_PSEUDONYM_LETTERS = 24
_MAX_QUOTE = 300


class Mask:
    """Hides a request's secrets. `key` is the audit's secret, and `classes` are not secret."""

    def __init__(self, suspect: Suspect, key: bytes, classes: Iterable[str] = ()) -> None:
        self._key, self._classes = key, set(map(fold, classes))
        secrets: set[str] = set()
        for value, is_credential in _values(suspect):
            for piece in _pieces(value):
                if is_credential and piece.lower() not in _SCHEMES:
                    hidden = len(piece) >= _SHORT
                else:
                    hidden = len(piece) >= _LONG and fold(piece) not in self._classes
                secrets.update(_spellings(piece) if hidden else ())
        patterns = [
            re.escape(text) if len(text) >= _LONG else rf"(?<![\w.]){re.escape(text)}(?!\w)"
            for text in sorted(secrets, key=len, reverse=True)
        ]
        self._secrets = re.compile("|".join(patterns) or "(?!)", re.IGNORECASE)

    def label(self, label: str) -> str:
        """Return the label or, if it holds a secret, a pseudonym that scores exactly the same.

        Scoring sees only which labels equal each other or a class's name, with or without letter
        case. So a class's name is never replaced. A pseudonym's letters come from the case-folded
        label, and their case from the exact label. The owner and the suspect do not know the key,
        so neither can make a pseudonym collide with a class's name or another label.
        """
        folded = fold(label)
        holds_a_secret = self._secrets.search(folded) or _ENCODED.search(folded)
        if folded in self._classes or not holds_a_secret:
            return label
        letters, cases = (
            hmac.digest(self._key, text.encode(), "sha256")[:_PSEUDONYM_LETTERS]
            for text in (f"folded {folded}", f"exact {label}")
        )
        pairs = zip(letters, cases, strict=True)
        return f"{HIDDEN}-" + "".join(chr(ord("aA"[case % 2]) + n % 26) for n, case in pairs)

    def reply(self, content: bytes) -> bytes:
        """Remove secrets and echoed images. A probe shown beside its answer would reveal a sign."""
        text = self._secrets.sub(HIDDEN, content.decode(errors="surrogateescape"))
        binary = list(islice(_BYTE.finditer(text), _BYTES_OF_A_FILE))
        if len(binary) == _BYTES_OF_A_FILE:
            text = f"{text[: binary[0].start()]}…"
        # `_NUMBERS` is slow, so first cut the text to a few times the length that is kept.
        text = _NUMBERS.sub("…", _ENCODED.sub("…", text)[: 4 * MAX_REPLY_BYTES])
        return text.encode(errors="surrogateescape")[:MAX_REPLY_BYTES]


def quote(reply: bytes) -> str:
    """Shorten a reply to one line with no control characters, for use in a message."""
    printable = "".join(c if c.isprintable() else " " for c in reply.decode(errors="replace"))
    line = " ".join(printable.split())
    if line in ("{}", "null"):
        return ""
    return line if len(line) <= _MAX_QUOTE else f"{line[:_MAX_QUOTE]}…"


def _values(suspect: Suspect) -> Iterator[tuple[str, bool]]:
    """Each value that a report hides, and whether it is surely a credential."""
    for name, value in suspect.headers.items():
        if not _PUBLIC_HEADERS.fullmatch(name):
            yield value, names_a_credential(name) or name.lower() == "cookie"
    for part in suspect.secrets():
        yield part.text, part.is_credential or suspect.secret_parts is not None
    if keys := suspect.aws_keys():
        yield from ((key, True) for key in (keys.key_id, keys.secret, keys.token) if key)


def _pieces(value: str) -> list[str]:
    pieces = re.split(r"[\s;=]+", value)
    if len(pieces) > 1 and pieces[0].lower() == "basic":
        with suppress(ValueError):
            pieces += base64.b64decode(value.split()[1]).decode().split(":", 1)
    return pieces


def _spellings(text: str) -> list[str]:
    escaped = json.dumps(text)[1:-1]
    return [text, fold(text), escaped, escaped.replace("/", r"\/"), parse.quote(text, safe="")]
