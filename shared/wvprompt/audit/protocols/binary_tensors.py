"""Decodes an Open Inference reply whose output tensors follow its JSON as raw bytes."""

import struct
from typing import Any

import httpx
import numpy as np

from wvprompt.audit.protocols.base import NoAnswerError, parsed

JSON_LENGTH = "Inference-Header-Content-Length"
LENGTH = struct.Struct("<I")
_TYPES = {
    "BOOL": "?",
    **{f"INT{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}


def with_data(response: httpx.Response) -> Any:
    """The reply as it would have been in plain JSON."""
    try:
        start = int(response.headers[JSON_LENGTH])
        reply = parsed(response.content[:start].decode())
        for output in reply["outputs"]:
            if (size := (output.get("parameters") or {}).get("binary_data_size")) is None:
                continue
            raw, start = response.content[start : start + size], start + size
            if len(raw) != size:
                raise ValueError
            output["data"] = _values(raw, output["datatype"])
    except (ValueError, KeyError, TypeError, AttributeError, struct.error):
        raise NoAnswerError("the reply's binary data does not fit its JSON") from None
    return reply


def _values(raw: bytes, datatype: str) -> Any:
    if datatype != "BYTES":
        return np.frombuffer(raw, _TYPES[datatype]).tolist()
    texts, end = [], 0
    while end < len(raw):
        start = end + LENGTH.size
        end = start + LENGTH.unpack_from(raw, end)[0]
        texts.append(raw[start:end].decode())
    return texts
