"""How each kind of API takes an image and gives a label. One file for each."""

from wvprompt.audit.protocols.any_json import AnyJson
from wvprompt.audit.protocols.base import Adapter
from wvprompt.audit.protocols.huggingface import HuggingFace
from wvprompt.audit.protocols.open_inference import OpenInference
from wvprompt.audit.protocols.own import Own
from wvprompt.evidence.request import Protocol

ADAPTERS: dict[Protocol, type[Adapter]] = {
    "wvprompt": Own,
    "v2": OpenInference,
    "huggingface": HuggingFace,
    "json": AnyJson,
}
