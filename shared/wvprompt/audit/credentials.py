"""Guesses which parts of a request are credentials, from each part's name and its look.

A report must identify its API, so ordinary words such as a model's name are shown. No rule can spot
a password that is an ordinary word, so an auditor sees the result first and can name secrets.
"""

import re

_MODEL = r"(task|model|deployment|endpoint|engine|version|revision)s?"
_NAMES_A_MODEL = re.compile(rf"v|(api)?{_MODEL}(id|name|version)?")
_NAMES_A_CREDENTIAL = re.compile(
    r"x?(api|access|auth|app|client|secret|(ocpapim)?subscription)?key|auth(orization)?|sig"
    rf"|jwt|pass|pwd|session(id)?|(?!{_MODEL})\w*(token|secret|password|signature|credentials?)"
)
_MAY_NAME_A_CREDENTIAL = re.compile(r"\w*(key|auth|token|secret|passwd|passcode|passphrase)|pw|pin")
# Azure Functions calls its key `code`, and other APIs use these names for a model or a count.
_AMBIGUOUS_NAMES = ("code", "k")
_WORDS_OR_COUNT = re.compile(r"[^\d]+|\d{1,4}")
_SAYS_IT_IS_A_KEY = re.compile(
    r"^(sk|pk|rk|ghp|xox[a-z])[-_]|^hf_[a-z\d]{12}|^bot\d+:|secret|passw(or)?d|apikey"
    r"|(?<![a-z])(key|token)(?![a-z]|-classification)",
    re.IGNORECASE,
)
_TOKEN = re.compile(r"[A-Za-z\d]+")
_RUN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_VOWEL = re.compile(r"[aeiouy]", re.IGNORECASE)
_UNPRONOUNCEABLE = re.compile(r"[^aeiouy]{6}", re.IGNORECASE)


def names_a_model(name: str) -> bool:
    return bool(_NAMES_A_MODEL.fullmatch(_bare(name)))


def names_a_credential(name: str) -> bool:
    return bool(_NAMES_A_CREDENTIAL.fullmatch(_bare(name)))


def may_be_a_credential(name: str, text: str) -> bool:
    """Whether `text` may be secret. `name` is its parameter, field or preceding path segment."""
    if names_a_credential(name) or _MAY_NAME_A_CREDENTIAL.fullmatch(_bare(name)):
        return True
    if _bare(name) in _AMBIGUOUS_NAMES and not _WORDS_OR_COUNT.fullmatch(text):
        return True
    if names_a_model(name):  # Many platforms give their models random ids.
        return False
    return _looks_random(text) or (len(text) > 6 and bool(_SAYS_IT_IS_A_KEY.search(text)))


def _looks_random(text: str) -> bool:
    """Whether `text` is unlike a name of words and short numbers, such as `vit-base-patch16`."""
    tokens = _TOKEN.findall(text)
    is_grouped_key = sum(map(len, tokens)) >= 12 and _share_in_words(tokens) < 0.4
    return is_grouped_key or any(_is_random_token(token) for token in tokens if len(token) >= 8)


def _is_random_token(token: str) -> bool:
    runs = _RUN.findall(token)
    if len(token) >= 16:
        has_few_vowels = len(_VOWEL.findall(token)) < len(token) / 4
        has_scattered_digits = sum(map(str.isdigit, runs)) > 1
        is_mostly_words = _share_in_words([token]) >= 0.75
        if len(token) >= 24 or has_few_vowels or has_scattered_digits or not is_mostly_words:
            return True
    return len(runs) > 2 + len(token) / 4 or _share_in_words([token]) < 0.5


def _share_in_words(tokens: list[str]) -> float:
    runs = [run for token in tokens for run in _RUN.findall(token)]
    words = (r for r in runs if len(r) > 2 and _VOWEL.search(r) and not _UNPRONOUNCEABLE.search(r))
    return sum(map(len, words)) / sum(map(len, tokens))


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
