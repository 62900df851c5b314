"""Folders, as people arrange them."""

import pytest

from tests.archives import labelled_paths, noise_png, tarred, tree, write_folder, zipped
from wvprompt.errors import InvalidInputError
from wvprompt.prompting.datasets import AmbiguousDatasetError, open_dataset

PETS = ["cat", "dog"]
# Folders, the classes, what marks the paths of the test split, and what marks those left out.
CLEAR = [
    (["train/{cat,dog}", "eval/{cat,dog}"], PETS, "eval/", None),
    (["train/{cat,dog}", "Prüfung/{cat,dog}*2"], PETS, "Prüfung/", None),
    (["学習/{cat,dog}", "test/{cat,dog}*2"], PETS, "test/", None),
    (["{train,val,later}/{cat,dog}"], PETS, "later/", None),
    (["{train,test,augmented}/{cat,dog}"], PETS, "test/", "augmented/"),
    (["{TrainSet,testset}/images/{cat,dog}"], PETS, "testset/", None),
    (["train/{cat,dog}", "test/cat/{a,b}"], PETS, "test/", None),
    (["{cat,dog}/{train,test}"], PETS, "/test/", None),
    (["{bus,train}/{train,test}"], ["bus", "train"], "/test/", None),
    (["{cat,dog}", "{cat,dog}/test"], PETS, "/test/", None),
    (["{cat,dog}", "test/{cat,dog}"], PETS, "test/", None),
    (["blood-test/{cat,dog}"], PETS, None, None),
    (["t/train/{cat,dog}/images", "t/val/images"], PETS, None, "t/val/images/"),
    (["seg_train/seg_train/{cat,dog}", "seg_pred/seg_pred"], PETS, None, "seg_pred/seg_pred/"),
    (["train/{cat,dog}", "test/{a,b}"], PETS, None, "test/"),
    (["{cat,dog}/images"], PETS, None, None),
    (["cat/{a,b,misc}", "dog/{c,d,misc}"], PETS, None, None),
    (["cat/{in,out}", "dog*8"], PETS, None, None),
    (["{bus,car,train}"], ["bus", "car", "train"], None, None),
    (["train/{steam,diesel}", "bus/{city,coach}"], ["bus", "train"], None, None),
    (["{beaker,test tube}"], ["beaker", "test tube"], None, None),
    (["{.22 LR,.NET,9mm}"], [".22 LR", ".NET", "9mm"], None, None),
    (["{cat,dog,.thumbnails}"], PETS, None, ".thumbnails/"),
]
# Folders, and the classes under each layout that the refusal must offer.
DOUBTFUL = [
    (["{fold_0,fold_1}/{cat,dog}"], {"class": ["fold_0", "fold_1"], "any/class": PETS}),
    (["{uno,dos}/{cat,dog}"], {"class": ["dos", "uno"], "split/class": PETS}),
    (["{cat,dog}/{uno,dos}"], {"class/split": PETS, "any/class": ["dos", "uno"]}),
    (["{train,bus}/{day,night}"], {"class": ["bus", "train"], "split/class": ["day", "night"]}),
    (["{a,b}/{train,test}/{cat,dog}"], {"class/split": ["a", "b"], "any/class": PETS}),
    (["{train,test}/{a,b}/{cat,dog}"], {"split/class": ["a", "b"], "any/class": PETS}),
    (["{blood-test,eye-test}/{cat,dog}"], {"class": ["blood-test", "eye-test"], "any/class": PETS}),
    (["{cat,dog,test}"], {"class": [*PETS, "test"], "class+split": PETS}),
    (["{cat,dog,val_images}"], {"class": [*PETS, "val_images"], "class+split": PETS}),
    (["photos/{cat,dog}", "docs*1"], {"class": ["docs", "photos"], "split/class": PETS}),
    (["train/{a,b}", "{bus,car}"], {"class": ["bus", "car", "train"], "split/class": ["a", "b"]}),
    (["{train,test1}"], {"class": ["test1", "train"]}),
    (["{train,predict}"], {"class": ["predict", "train"]}),
    (["train/train", "test/test"], {"class": ["test", "train"]}),
    (["{train,valid,test}/images"], {"class": ["test", "train", "valid"]}),
]


@pytest.mark.parametrize(("folders", "classes", "held", "left"), CLEAR, ids=str)
def test_a_structure_with_one_reading_opens(open_bytes, folders, classes, held, left):
    files = tree(*folders)
    dataset = open_bytes(zipped(files))
    labels = labelled_paths(dataset.everything)
    assert dataset.classes == classes
    assert all(label in path.split("/") for path, label in labels.items())
    assert labels.keys() == {path for path in files if not (left and path.startswith(left))}
    assert not left or left in dataset.warnings[-1]
    assert dataset.has_test == bool(held)
    assert not held or labelled_paths(dataset.test).keys() == {p for p in files if held in p}


@pytest.mark.parametrize(("folders", "readings"), DOUBTFUL, ids=str)
def test_a_structure_with_two_readings_shows_both_and_opens_as_told(open_bytes, folders, readings):
    archive = zipped(tree(*folders))
    with pytest.raises(AmbiguousDatasetError) as caught:
        open_bytes(archive)
    for layout, classes in readings.items():
        assert f"With layout {layout!r}: {repr(classes)[1:-1]}." in str(caught.value)
        assert open_bytes(archive, layout=layout).classes == classes


def test_of_splits_with_unknown_names_the_largest_is_trained_on(open_bytes):
    dataset = open_bytes(zipped(tree("a/{cat,dog}*2", "b/{cat,dog}*9")), layout="split/class")
    assert {path[0] for path in labelled_paths(dataset.test)} == {"a"}
    assert "'a' is taken for the test split." in dataset.warnings


def test_labels_in_file_names_are_offered(open_bytes):
    names = {f"train/{label}.{n}.jpg": label for label in PETS for n in range(3)}
    files = {path: noise_png() for path in [*names, "test1/1.jpg"]}
    archive = zipped(files | {"sampleSubmission.csv": b"id,label\n1,0"})
    with pytest.raises(AmbiguousDatasetError, match=r"give no labels(.|\n)*'file-name': 'cat'"):
        open_bytes(archive)
    assert labelled_paths(open_bytes(archive, layout="file-name").everything) == names


def test_whatever_is_passed_over_is_named(tmp_path, open_bytes):
    files = tree("{cat,dog}") | {"labels.xlsx": b"PK", "scans/1.pdf": b"%PDF", "README.md": b""}
    (write_folder(tmp_path / "pets", files) / "owl").mkdir()
    warnings = open_dataset(tmp_path / "pets").warnings
    assert warnings[-2].endswith("not used: 'labels.xlsx'.")
    assert warnings[-1] == "These folders hold no image: 'owl/', 'scans/'."
    assert open_bytes(zipped(files | {"owl/": b""})).warnings == warnings
    assert open_bytes(tarred(files | {"owl/README": b""})).warnings == warnings


def test_an_unknown_layout_lists_the_known_ones():
    with pytest.raises(InvalidInputError, match="split/class"):
        open_dataset("digits", layout="folders")
