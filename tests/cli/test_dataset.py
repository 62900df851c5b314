from tests.archives import tree, write_folder
from tests.cli.running import BAREST, settings, wvprompt


def test_it_shows_classes_counts_splits_and_warnings(tmp_path):
    write_folder(tmp_path, tree("train/{cat,dog}*10", "eval/{cat,dog}*3", "later"))
    shown = wvprompt("dataset", tmp_path).out
    assert shown.splitlines()[2].split() == ["cat", "8", "2", "3"]
    result = wvprompt("dataset", tmp_path, "--json").json
    assert result["classes"] == ["cat", "dog"]
    assert result["counts"] == {"train": [8, 8], "val": [2, 2], "test": [3, 3]}
    assert "'later/'" in result["warnings"][-1]
    assert all(warning in shown for warning in result["warnings"])


def test_a_refusal_names_the_options_as_they_are_typed(tmp_path):
    files = tree("{a,b}")
    rows = "".join(f"{path},{'xy'[n % 2]}\n" for n, path in enumerate(files))
    write_folder(tmp_path, files | {"meta.csv": f"file,the kind\n{rows}".encode()})
    refused = wvprompt("dataset", tmp_path, "--json")
    assert refused.fails_with("With --layout class: 'a', 'b'.")
    assert refused.fails_with("With --label-column 'the kind': 'x', 'y'.")
    picked = wvprompt("dataset", tmp_path, "--label-column", "the kind", "--json")
    assert picked.json["classes"] == ["x", "y"]


def test_what_train_would_refuse_is_refused(tmp_path):
    assert wvprompt("dataset", write_folder(tmp_path, tree("cat"))).fails_with("two classes")


def test_later_commands_read_a_dataset_as_training_did(tmp_path):
    data, out = (
        write_folder(tmp_path / "data", tree("{a,b}/{cat,dog}*8")),
        tmp_path / "p.safetensors",
    )
    assert wvprompt("train", data, "--out", out).fails_with("--layout any/class")
    trained = wvprompt("train", data, "--out", out, "--layout", "any/class", *settings(BAREST))
    assert trained.code == 0
    assert ["cat", "12", "2", "2"] in map(str.split, trained.err.splitlines())
    assert wvprompt("evaluate", out, data, "--held-out", "--json").json["images"] == 4
    assert wvprompt("train", "--from", out, "--out", tmp_path / "again.safetensors").code == 0
