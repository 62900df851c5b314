"""Mappings from a backbone's outputs to a task's classes. Each file's `MAPPING` is one kind."""

from wvprompt.discovery import discover
from wvprompt.prompting.mappings.base import LabelMapping

MAPPINGS: dict[str, LabelMapping] = discover(__name__, "MAPPING")
