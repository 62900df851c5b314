import pytest

from tests.archives import class_folders, labelled_paths, noise_png, write_folder, zipped
from wvprompt.errors import InvalidInputError
from wvprompt.prompting.datasets import open_dataset

IMAGES = {f"img/00{index}.png": noise_png() for index in range(4)}
EXPECTED = dict(zip(IMAGES, ["café", "dog, big", "café", "dog, big"], strict=True))
ROWS = '000.png,café\n001.png,"dog, big"\n002.png,café\n003.png,"dog, big"\n'
CLEAN = "file,label\n" + ROWS
SEMICOLONS = CLEAN.replace("file,", "file;").replace("png,", "png;").replace('"', "")

SAVED = {
    "clean": CLEAN.encode(),
    "no header": ROWS.encode(),
    "other headings": f"Bild,Art\n{ROWS}".encode(),
    "excel utf-8": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "excel in europe": f"sep=;\n{SEMICOLONS}".encode("cp1252"),
    "unicode text": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "title and total": f"Pets,\n,\n{CLEAN},\nTotal,4\n".encode(),
    "padding": CLEAN.replace("png,", "PNG , ").replace("\n", ",,\r").encode(),
    "names read as numbers": CLEAN.replace(".png", "").replace("\n00", "\n").encode(),
    "the author's paths": CLEAN.replace("\n00", "\nC:\\Users\\me\\img\\00").encode(),
    "pandas": ",ClassName,Label,Filename\n0,café,0,000.png\n2,café,0,002.png\n"
    '3,"dog, big",1,001.png\n1,"dog, big",1,003.png'.encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_csv_as_it_is_really_saved(open_bytes, form):
    dataset = open_bytes(zipped(IMAGES | {"labels.csv": SAVED[form]}))
    assert labelled_paths(dataset.everything) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "009.png,café\n", "009.png.*Line 6.*missing"),
        (CLEAN.replace("001.png", "typo"), "typo.*Line 3.*missing"),
        (CLEAN.replace("000.png", "009.png"), "Line 2.*missing"),
        (CLEAN + "000.png,owl\n", "line 6.*both 'café'.*and 'owl'"),
        (CLEAN.replace('"', ""), "line 3.*quotes"),
        (CLEAN.replace("2.png,café", "2.png,Café"), "differ only in case"),
        ("file,breed,colour\n000.png,a,b\n", "label_column 'breed'.*\n.*label_column 'colour'"),
        ("file,label,split\n000.png,a,spare\n", "'spare' is not train, val or test"),
        ("file,label\n", "No row of 'labels.csv'"),
    ],
)
def test_a_doubtful_csv_is_explained(open_bytes, text, cause):
    with pytest.raises(InvalidInputError, match=cause):
        open_bytes(zipped(IMAGES | {"labels.csv": text.encode()}))


def test_splits_come_from_a_column_or_from_the_names_of_the_csvs(open_bytes):
    files = {"train/1.png": noise_png(), "test/1.png": noise_png()}
    for tables in [
        {"train.csv": b"1.png,a", "test.csv": b"1.png,a", "sample_submission.csv": b"1.png,z"},
        {"all.csv": b"file,label\ntrain/1.png,a\ntest/1.png,a"},
        {"train.csv": b"file,label,Split\ntrain/1.png,a,Train\ntest/1.png,a,TEST"},
    ]:
        assert labelled_paths(open_bytes(zipped(files | tables)).test) == {"test/1.png": "a"}
    with pytest.raises(InvalidInputError, match="Give its folder"):
        open_bytes(zipped(files | {"all.csv": b"1.png,a"}))


@pytest.mark.parametrize("table", [b"year,sales\n2020,9", b"file,width,height\ncat/0.png,4,4"])
def test_a_csv_about_something_else_leaves_the_labels_to_the_folders(open_bytes, table):
    files = class_folders({"cat": 3, "dog": 3})
    assert open_bytes(zipped(files | {"notes.csv": table})).everything.counts() == [3, 3]


def test_the_source_may_be_the_csv_itself(tmp_path):
    write_folder(tmp_path, IMAGES | {"pets.csv": CLEAN.encode(), "old.csv": b"000.png,owl"})
    assert labelled_paths(open_dataset(tmp_path / "pets.csv").everything) == EXPECTED
