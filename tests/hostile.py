"""Files made to exhaust or subvert a reader. As a program, it reads each under a memory cap."""

import copy
import io
import json
import pickle
import re
import resource
import struct
import subprocess
import sys
import tempfile
import time
import zipfile
import zlib
from pathlib import Path

import numpy as np

from tests.archives import zipped
from tests.servers import ROOT
from wvprompt import images
from wvprompt.claims.claim import Claim
from wvprompt.errors import WvpromptError
from wvprompt.evidence.certificate import check
from wvprompt.evidence.signing import Signer
from wvprompt.formats.bundle import Bundle
from wvprompt.formats.container import pack
from wvprompt.formats.geometry import Geometry
from wvprompt.formats.prompt_file import Header, PromptFile
from wvprompt.prompting.datasets import open_dataset
from wvprompt.tracing.containers import raw_tensors

# On top of what the process holds before it reads. Each bomb needs more than this.
CAP_MB = 48
SIGNER = Signer(bytes(32))


def read_dataset(data):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        open_dataset(file.name)


def read_certificate(data):
    check(data, SIGNER.public_key)


def _blank_png(side):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0))
    rows = chunk(b"IDAT", zlib.compress(bytes(side * (side // 8 + 1)), 1))
    return b"\x89PNG\r\n\x1a\n" + header + rows + chunk(b"IEND", b"")


def _zip_of_zeros(megabytes, names=1, stated=None, name="cat/{}.png"):
    """Its index names the same compressed bytes again and again."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(name.format(0), bytes(megabytes << 20))
        first = archive.filelist[0]
        first.file_size = stated or first.file_size
        for number in range(1, names):
            archive.filelist.append(copy.copy(first))
            archive.filelist[-1].filename = name.format(number)
    return buffer.getvalue()


def _prompt(**changes):
    geometry = Geometry(canvas=32, frame=4)
    header = Header(
        backbone="rn18",
        backbone_digest=f"sha256:{'0' * 64}",
        classes=["cat", "dog"],
        geometry=geometry,
        mapping="flm",
    )
    tensors = {
        "pixels": np.zeros(geometry.make_form().shapes()["pixels"], "f4"),
        "sources": np.arange(2),
    }
    return pack(header, tensors | {name: change(tensors[name]) for name, change in changes.items()})


def _headed(header):
    return struct.pack("<Q", len(header)) + header.encode()


class _Exit:
    def __reduce__(self):
        return sys.exit, ("The pickle was loaded.",)


def _cases():
    """Each has a name, a reader, the file, and words that its refusal must hold."""
    picture, pickled = _blank_png(8), pickle.dumps(_Exit())
    tensor = json.dumps({"pixels": {"dtype": "U8", "shape": [2**40], "data_offsets": [0, 2**40]}})
    terabyte, ones = _headed(tensor), "[" + "1," * 2_000_000 + "1]"
    long_shape = _headed('{"a":{"dtype":"U8","data_offsets":[0,1],"shape":' + ones + "}}") + b"0"
    escaped = ones[: 2 * 600_000].replace(",", "\\u002c")
    hidden = _headed('{"__metadata__":{"wvprompt":"' + escaped + '"}}')
    zeros = _zip_of_zeros(60, names=30, name="model/data/{}")
    prompt = PromptFile.from_bytes
    return [
        ("image of 81 megapixels", images.decode, _blank_png(9000), "pixels"),
        ("image of 400 megapixels", images.decode, _blank_png(20_000), "pixels"),
        ("zip with such an image", read_dataset, zipped({"a/0.png": _blank_png(9000)}), "pixels"),
        ("zip that expands to 18 GiB", read_dataset, _zip_of_zeros(60, names=310), "expands past"),
        ("zip entry of 100 MiB", read_dataset, _zip_of_zeros(100), "larger than"),
        ("zip entry that hides its size", read_dataset, _zip_of_zeros(100, stated=99), "damaged"),
        ("zip entry with ..", read_dataset, zipped({"a/../../0.png": picture}), "outside"),
        ("zip entry from the root", read_dataset, zipped({"/a/0.png": picture}), "outside"),
        ("pickle as a prompt", prompt, pickled, "not a prompt"),
        ("pickle as a bundle", Bundle.from_bytes, pickled, "not a bundle"),
        ("pickle as a dataset", read_dataset, pickled, "not a folder"),
        ("pickle as a certificate", read_certificate, pickled, "not JSON"),
        ("prompt with NaN", prompt, _prompt(pixels=lambda good: good + np.nan), "NaN"),
        ("prompt of the wrong shape", prompt, _prompt(pixels=lambda good: good[1:]), "shape"),
        ("prompt that claims a terabyte", prompt, terabyte, "not a prompt"),
        ("prompt with a shape of millions", prompt, long_shape, "JSON values"),
        ("bundle with such a shape", Bundle.from_bytes, long_shape, "JSON values"),
        ("traced file with such a shape", raw_tensors, long_shape, "JSON values"),
        ("prompt that escapes its commas", prompt, hidden, "JSON values"),
        ("prompt with a header of 9 MB", prompt, _headed("{}" + " " * 9_000_000), "at most 8 MiB"),
        ("claim of millions of values", Claim.from_bytes, ones.encode(), "JSON values"),
        ("traced zip of 1.8 GiB of zeros", raw_tensors, zeros, "unpack to"),
    ]


def read_all():
    """One row for each file, from a process of its own, since a cap cannot be lifted again."""
    command = [sys.executable, "-m", __name__]
    return json.loads(subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout)


def _read_capped():
    cases = _cases()
    held = int(re.search(r"VmSize:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
    resource.setrlimit(resource.RLIMIT_AS, (held + (CAP_MB << 20),) * 2)
    for name, read, data, cause in cases:
        started, refusal = time.perf_counter(), ""
        try:
            read(data)
        except WvpromptError as error:
            refusal = str(error)
        yield {"file": name, "refused": cause in refusal, "seconds": time.perf_counter() - started}


if __name__ == "__main__":
    print(json.dumps(list(_read_capped())))
