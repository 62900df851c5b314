import copy
import io
import os
import pickle
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tracing.copies import RELEASED, SAVERS, make_bundle, written, zipped
from wvprompt import load_bundle, trace
from wvprompt.errors import InvalidInputError, TooLargeError, WvpromptError
from wvprompt.tracing import candidates, containers
from wvprompt.tracing.containers import raw_tensors, read_file
from wvprompt.tracing.estimating import estimate

SMALL = {"weight": np.arange(12, dtype=np.float32).reshape(3, 4)}


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_no_pickle_is_ever_run(tmp_path):
    trap = Trap(tmp_path / "ran")
    for data, cause in [
        (pickle.dumps(trap), "is a pickle"),
        (pickle.dumps(trap, 0), "cannot be traced"),
        (written(lambda file: torch.save(trap, file)), "without running it"),
        (written(np.save, np.array([trap])), "without running it"),
        (written(np.savez, np.array([trap])), "without running it"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            raw_tensors(data)
    (block,) = raw_tensors(written(lambda file: torch.save([trap, torch.ones(3)], file)))
    assert bytes(block.data) == np.ones(3, np.float32).tobytes()
    assert not trap.path.exists()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "cannot be traced"),
        (b"version https://git-lfs.github.com/spec/v1\n", "cannot be traced"),
        (b"\x89PNG\r\n\x1a\n" + bytes(100), "cannot be traced"),
        (safetensors.numpy.save(SMALL)[:-1], "damaged"),
        (b"\xff" * 8 + b"{}", "damaged"),
        (SAVERS["npz"](SMALL)[:-30], "damaged"),
        (SAVERS["ONNX constants"](SMALL)[:-20], "damaged"),
        (zipped({"a.npy": written(np.save, SMALL["weight"])}, zipfile.ZIP_BZIP2), "damaged"),
        (zipped({"a.safetensors": safetensors.numpy.save(SMALL)}), "unpack it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_refused_and_never_cleared(data, cause):
    with pytest.raises(InvalidInputError, match=cause):
        raw_tensors(data)


def test_an_onnx_file_whose_tensors_lie_elsewhere_is_refused(tmp_path):
    model = onnx.load_from_string(SAVERS["ONNX, packed in 4 bits"](SMALL))
    onnx.save(model, tmp_path / "a.onnx", save_as_external_data=True, size_threshold=0)
    with pytest.raises(InvalidInputError, match="another file"):
        raw_tensors(read_file(tmp_path / "a.onnx"))


def test_a_huge_file_or_a_pipe_is_refused_unread(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(containers.MAX_BYTES + 1)
    with pytest.raises(TooLargeError, match="2 GiB"):
        trace(RELEASED / "digits.bundle", tmp_path / "huge")
    os.mkfifo(tmp_path / "pipe")
    for name in ("pipe", "missing", "."):
        with pytest.raises(InvalidInputError, match="no ordinary file"):
            trace(RELEASED / "digits.bundle", tmp_path / name)


def test_a_small_file_that_unfolds_into_much_is_refused(monkeypatch):
    with zipfile.ZipFile(bomb := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/data/0", bytes(2**22))
        archive.filelist += [copy.copy(archive.filelist[0]) for _ in range(600)]
    with pytest.raises(TooLargeError, match="unpack to"):
        raw_tensors(bomb.getvalue())
    with pytest.raises(TooLargeError, match="fields"):
        raw_tensors(b"\x08\x01" * 2**20)

    monkeypatch.setattr(candidates, "_MAX_VALUES", 50_000)
    bundle = make_bundle("pixels")
    many = {f"t{n}": bundle.prompt.tensors["pixels"] for n in range(20)}
    with pytest.raises(TooLargeError, match="too many tensors"):
        estimate(bundle, raw_tensors(safetensors.numpy.save(many)))
    monkeypatch.setattr(containers, "MAX_TENSORS", 10)
    for way in ("no header", "npz", "torch", "ONNX constants"):
        with pytest.raises(TooLargeError, match="at most 10 tensors"):
            raw_tensors(SAVERS[way](many))


@cache
def small_file(way):
    return SAVERS[way](SMALL)


@settings(max_examples=600)
@given(
    st.sampled_from(["no header", "npz", "torch", "ONNX constants"]),
    st.lists(st.tuples(st.integers(0, 2000), st.binary(min_size=1, max_size=8)), max_size=4),
)
def test_a_damaged_file_is_read_within_its_size_or_refused(way, damage):
    data = bytearray(small_file(way))
    for place, patch in damage:
        data[place % len(data) : place % len(data) + len(patch)] = patch
    with suppress(WvpromptError):
        assert sum(len(block.data) for block in raw_tensors(bytes(data))) <= len(data)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("width", [0.5, 1, 2, 4, 8])
def test_any_bytes_of_the_right_size_give_a_finite_estimate(width):
    bundle, chance = load_bundle(RELEASED / "digits.bundle"), np.random.default_rng(0)
    size = int(bundle.prompt.tensors["pixels"].size * width)
    for data in (chance.bytes(size), b"\xff" * size, b"\x01".ljust(size, b"\0")):
        found = estimate(bundle, [containers.RawTensor("a", data)])
        assert np.isfinite(found.signs).all()
        assert all(np.isfinite(match.misfit) for match in found.matches)
