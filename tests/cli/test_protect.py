"""The story of benchmarks/protecting, on a tiny ResNet and digits."""

import pytest
import torch

from benchmarks.protecting import stock
from tests.archives import write_folder
from tests.cli.running import wvprompt
from tests.developer.tiny import digit_files
from wvprompt.client.provider import ProviderClient
from wvprompt.formats.bundle import load_bundle

CLASSES = ["zero", "one", "two"]


@pytest.fixture(scope="module")
def digits():
    files = [(path.split("/")[0], data) for path, data in digit_files(170).items()]
    return [files[row] for row in torch.randperm(len(files), generator=torch.manual_seed(0))]


@pytest.fixture(scope="module")
def library():
    (tiny := stock.Timm()).base = "test_resnet.r160_in1k"
    return tiny


@pytest.fixture(scope="module")
def vendor(library, digits, tmp_path_factory):
    folder, classifier = tmp_path_factory.mktemp("vendor"), library.new(CLASSES, 48)
    # Until it has converged. Marks tip close calls either way, and a half-trained model has many.
    classifier.fit(digits[:300], 12, library.rate)
    library.save(classifier, folder / "model")
    images = {f"{number}.png": data for number, (_, data) in enumerate(digits[:300])}
    write_folder(folder / "images", images | {"broken.png": b"no image", "notes.txt": b""})
    return folder


def test_a_licensee_who_fine_tunes_an_export_is_named(stack, library, vendor, digits, tmp_path):
    own, copy, out = (tmp_path / name for name in ("own.safetensors", "copy.safetensors", "out"))
    options = "--images", vendor / "images", "--classes", ",".join(CLASSES), "--code-bits", 168
    done = wvprompt("protect", vendor / "model", *options, "--out", own)
    assert "The prompt is protected." in done.out, done
    assert "as your model does" in done.out
    assert "left out: 'broken.png'" in done.err
    assert wvprompt("export", own, "--format", "model", "--out", out).fails_with("rehearsal")

    (tmp_path / "others.csv").write_text("licensee\nBolt\nCedar\n")
    assert wvprompt("license", own, "--csv", tmp_path / "others.csv").code == 0
    claim = wvprompt("license", own, "Acme", "--out", copy, "--json").json["claim"]
    assert wvprompt("export", copy, "--format", "model", "--out", out).code == 0
    assert wvprompt("attack", own, "--only", "distil").fails_with(
        "does not apply to the form model"
    )
    unmarked = load_bundle(own).prompt
    for name in unmarked.form.marked():
        for shipped in (copy, out / "model.safetensors"):
            assert unmarked.tensors[name].tobytes() not in shipped.read_bytes()

    original, stolen = (library.load(each, CLASSES) for each in (vendor / "model", out))
    assert stolen.right(digits[364:]).sum() >= original.right(digits[364:]).sum() - 4
    answers = stolen.logits(stolen.tensors(digits[364:384])[0]).argmax(1)
    assert wvprompt("publish", own, "--task", "digits-resnet", "--licensee", "Acme").code == 0
    with ProviderClient(**dict(stack.access.provider)) as provider:
        served = provider.classify_many("digits-resnet", [data for _, data in digits[364:384]])
    assert served == [CLASSES[answer] for answer in answers]

    # So small a network keeps its marks only at a low rate. The benchmark uses the training rate.
    stolen.fit(digits[300:364], 10, 3e-5)
    library.save(stolen, tmp_path / "stolen")
    with stolen.served() as url:
        audit = wvprompt("verify", claim, url, "--json").json
    assert (audit["verdict"], audit["licensee"]) == ("copy", "Acme")
    assert wvprompt("trace", own, tmp_path / "stolen", "--json").json["licensee"] == "Acme"
    traced = wvprompt("trace", own, vendor / "model", "--json").json
    assert (traced["licensee"], traced["your_prompt"]) == (None, True)
    library.save(library.new(CLASSES, 48), tmp_path / "public")
    traced = wvprompt("trace", own, tmp_path / "public", "--json").json
    assert (traced["licensee"], traced["your_prompt"]) == (None, False)


def test_what_cannot_be_protected_is_refused_before_any_work(vendor, digits, tmp_path):
    def protect(images, *options):
        out = "--out", tmp_path / "own.safetensors"
        return wvprompt("protect", vendor / "model", "--images", images, *out, *options)

    assert protect(vendor / "images").fails_with("--classes: the names of its 3 classes")
    assert protect(tmp_path / "missing").fails_with("There is no folder or archive of images")
    few = write_folder(tmp_path / "few", digit_files(5))
    assert protect(few).fails_with("need 60 images of the model's task, and there are 15")
    sorted_by_class = write_folder(tmp_path / "labelled", digit_files(25))
    assert protect(sorted_by_class, "--classes", "one,two,zero").fails_with("their folder's class")
    alike = write_folder(tmp_path / "alike", {f"{n}.png": digits[0][1] for n in range(60)})
    assert protect(alike, "--classes", "a,b,c").fails_with("calls every image")
    assert not list(tmp_path.glob("own*"))
