import gzip
import io
import random
import struct
import tarfile
import tracemalloc
import zipfile

import pytest

from tests.archives import class_folders, mutate, noise_png, tarred, write_folder, zipped
from wvprompt.errors import InvalidInputError, TooLargeError, WvpromptError
from wvprompt.prompting.datasets import files, open_dataset

PETS = class_folders({"cat": 3, "dog": 3})


def with_stated_size(archive, size):
    """Rewrite the size of every entry in a zip's index."""
    head, *entries = archive.split(b"PK\x01\x02")
    patched = [entry[:20] + struct.pack("<I", size) + entry[24:] for entry in entries]
    return b"PK\x01\x02".join([head, *patched])


def tar_header(kind, size=0, name="cat/x.png"):
    entry = tarfile.TarInfo(name)
    entry.type, entry.size, entry.linkname = kind, size, "elsewhere"
    return gzip.compress(entry.tobuf(tarfile.GNU_FORMAT) + bytes(2048))


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("name", ["../x.png", "cat/../../x.png", "/x.png", "C:\\x.png", "..\\x"])
def test_an_entry_that_points_outside_is_refused(open_bytes, pack, name):
    with pytest.raises(InvalidInputError, match="points outside"):
        open_bytes(pack(PETS | {name: noise_png()}), skip_broken=True)


def test_links_in_an_archive_are_refused(open_bytes):
    link = zipfile.ZipInfo("cat/x.png")
    link.external_attr = 0o120777 << 16
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(link, "elsewhere")
    for data in (buffer.getvalue(), tar_header(tarfile.SYMTYPE), tar_header(tarfile.LNKTYPE)):
        with pytest.raises(InvalidInputError, match="is a link"):
            open_bytes(data)


def test_a_link_loop_in_a_folder_ends(tmp_path):
    (write_folder(tmp_path, PETS) / "cat" / "again").symlink_to(tmp_path)
    assert len(open_dataset(tmp_path).everything) == 6


def test_a_link_to_itself_is_named(tmp_path):
    link = write_folder(tmp_path / "pets", PETS) / "cat" / "self.png"
    link.symlink_to(link)
    (link.parent / "up").symlink_to(tmp_path)
    write_folder(tmp_path, {"private/0.png": noise_png()})
    with pytest.raises(InvalidInputError, match=r"cat/self\.png.*cannot be read"):
        open_dataset(tmp_path / "pets")
    assert len(open_dataset(tmp_path / "pets", skip_broken=True).everything) == 6
    with pytest.raises(InvalidInputError, match="no dataset at"):
        open_dataset(link)


@pytest.mark.parametrize(
    ("names", "page"),
    [(("ソファ", "ソケット", "机"), "cp932"), (("кот", "пёс"), "cp866"), (("Äpfel", "B"), "cp850")],
)
def test_class_names_in_an_unnamed_code_page_are_refused(open_bytes, names, page):
    stored = {"XYZ"[n] * len(name.encode(page)) + "/": name for n, name in enumerate(names)}
    archive = zipped(class_folders({stand_in[:-1]: 3 for stand_in in stored}))
    for stand_in, name in stored.items():
        archive = archive.replace(stand_in.encode(), f"{name}/".encode(page))
    with pytest.raises(InvalidInputError, match="UTF-8"):
        open_bytes(archive)


def test_only_class_names_need_a_known_code_page(open_bytes):
    archive = zipped(class_folders({"cat": 3, "dog": 3}, "XXXX/"))
    assert open_bytes(archive.replace(b"XXXX", "写真".encode("cp932"))).classes == ["cat", "dog"]


def test_the_expanded_size_is_refused_from_the_headers(open_bytes):
    for data in (with_stated_size(zipped(PETS), 2**32 - 2), tar_header(tarfile.REGTYPE, 2**40)):
        with pytest.raises(TooLargeError, match="expands past"):
            open_bytes(data)


def test_a_huge_tar_header_is_not_read(open_bytes):
    for kind in (tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE):
        with pytest.raises(InvalidInputError, match="impossible size"):
            open_bytes(tar_header(kind, 2**32))


def test_an_entry_that_understates_its_size_is_not_expanded(open_bytes):
    archive = with_stated_size(zipped({"cat/x.png": bytes(2**25)}), 100)
    tracemalloc.start()
    with pytest.raises(InvalidInputError, match="damaged"):
        open_bytes(archive)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**22


def test_the_number_of_entries_is_limited(open_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_ENTRIES", 5)
    for pack in (zipped, tarred):
        with pytest.raises(TooLargeError, match="more than 5 entries"):
            open_bytes(pack(PETS))
    with pytest.raises(TooLargeError, match="more than 5 entries"):
        open_dataset(write_folder(tmp_path / "pets", PETS))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not a folder, a zip or a tar"),
        (noise_png(), "not a folder, a zip or a tar"),
        (zipped(PETS)[:-30], "damaged or incomplete"),
        (tarred(class_folders({"cat": 20}, side=32))[:-9000], "damaged or incomplete"),
        (tarred(PETS, "")[: 4 * 1024 + 100], "damaged or incomplete"),
        (tarred(PETS, "")[: 4 * 1024], "damaged or incomplete"),
        (zipped(PETS, zipfile.ZIP_BZIP2), "Deflate"),
    ],
    ids=range(7),
)
def test_an_unreadable_archive_is_explained(open_bytes, data, cause):
    with pytest.raises(InvalidInputError, match=cause):
        open_bytes(data)


def test_names_from_a_mac_match_names_from_elsewhere(open_bytes):
    decomposed = "cafe\u0301".encode()
    archive = zipped(class_folders({"X" * len(decomposed): 3, "tea": 3}))
    assert open_bytes(archive.replace(b"X" * len(decomposed), decomposed)).classes[0] == "café"


@pytest.mark.parametrize("kind", ["zip", "", "gz", "xz", "csv"])
def test_fuzzed_archives_open_or_are_refused(open_bytes, kind):
    rng = random.Random(kind)
    table = ("file,label,split\n" + "".join(f"{p},{p[:3]},train\n" for p in PETS)).encode()
    whole = zipped(PETS) if kind in ("zip", "csv") else tarred(PETS, kind)
    refused = 0
    for _ in range(250):
        data = zipped(PETS | {"a.csv": mutate(table, rng)}) if kind == "csv" else mutate(whole, rng)
        try:
            assert len(open_bytes(data).everything.decoded(4)[:]) <= len(PETS)
        except WvpromptError:
            refused += 1
    assert refused
