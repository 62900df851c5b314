import errno
import io
import os
import random

import pytest
from cryptography.exceptions import InvalidTag
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import text

from tests.server.toy import Settings
from wvprompt.errors import ConflictError, DiskFullError, InvalidInputError, NotFoundError
from wvprompt.server.store.context import Context
from wvprompt.server.store.storage import FolderStorage
from wvprompt.server.store.tables import Secret
from wvprompt.server.store.vault import Vault


@pytest.mark.parametrize("size", [0, 1000, 17 << 20])
def test_a_file_comes_back_as_it_was_put(context, size):
    content = random.Random(size).randbytes(size)
    context.storage.put("a/file", b"replaced")
    context.storage.put("a/file", io.BytesIO(content))
    assert context.storage.get("a/file") == content


def test_deleting_a_folder_spares_its_namesakes(context):
    for key in ("a/1/x", "a/1/y/z", "a/10/x", "b"):
        context.storage.put(key, b"")
    for key in ("a/1", "b", "never/there"):
        context.storage.delete(key)
    assert context.storage.keys() == context.storage.keys("a") == ["a/10/x"]
    assert [context.storage.has(key) for key in ("a/10/x", "a/10", "b")] == [True, False, False]
    with pytest.raises(NotFoundError):
        context.storage.get("b")


@pytest.mark.parametrize("key", ["../outside", "/absolute", "", "a//b", r"..\up", "C:/disk"])
def test_a_key_cannot_leave_the_folder(tmp_path, key):
    with pytest.raises(InvalidInputError):
        FolderStorage(tmp_path / "files").put(key, b"")


def test_a_write_to_a_full_disk_says_so_and_leaves_the_old_file(tmp_path, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    storage = FolderStorage(tmp_path)
    storage.put("file", b"old")
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(DiskFullError, match=r"^The service's disk is full"):
        storage.put("file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_full_database_says_so(tmp_path):
    db = Context(Settings(home=tmp_path)).db
    with pytest.raises(DiskFullError), db.write() as session:
        session.execute(text("PRAGMA max_page_count = 1"))
        session.add(Secret(name="large", encrypted=bytes(1 << 20)))


@given(st.binary(), st.integers(0))
def test_encrypted_bytes_decrypt_only_unaltered_and_under_their_key(plain, place):
    vault = Vault("one key")
    stored = bytearray(vault.encrypt(plain))
    assert vault.decrypt(bytes(stored)) == plain
    with pytest.raises(InvalidTag):
        Vault("another").decrypt(bytes(stored))
    stored[place % len(stored)] ^= 1
    with pytest.raises(InvalidTag):
        vault.decrypt(bytes(stored))


def test_a_secret_is_made_once_and_a_process_with_another_key_does_not_start(context):
    assert context.secret("signing", lambda: b"first") == b"first"
    assert Context(context.settings).secret("signing", lambda: b"second") == b"first"
    with pytest.raises(ConflictError, match="another secret key"):
        Context(Settings(**{**dict(context.settings), "secret_key": "x" * 32}))
