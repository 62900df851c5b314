import base64
import hashlib
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy

import wvprompt
from tests.factories import random_prompt
from tests.tracing.copies import HEADS, KINDS, RELEASED, SAVERS, make_bundle, make_licences, traced
from wvprompt.claims.draws import draw_signs
from wvprompt.errors import ConflictError
from wvprompt.evidence import bounds
from wvprompt.evidence.tails import signs_tail
from wvprompt.formats.code import Code
from wvprompt.prompting.exporting import export_onnx
from wvprompt.tracing.containers import raw_tensors
from wvprompt.tracing.estimating import estimate

FIRST = SimpleNamespace(ordinal=1)  # What a trace reads of a verifier's claim.


@pytest.fixture(scope="module", params=KINDS)
def bundle(request):
    return make_bundle(request.param)


@pytest.fixture(scope="module")
def licences(bundle):
    return make_licences(bundle)


def named(found):
    return found.verdict, found.licensee


def test_our_own_file_is_traced_whoever_drew_its_signs(bundle, licences):
    data = bundle.copy(licences[7].signs).to_bytes()
    found = traced(bundle, data, licences)
    assert (*named(found), found.level) == ("copy", "licensee 7", "any_verifier")
    assert (found.sha256, found.size) == (hashlib.sha256(data).hexdigest(), len(data))
    assert found.test.counts["matches"] == bundle.code.bits
    assert 2.0**-bundle.code.bits * bundle.claim.licence_cap <= found.p_value <= 2.0**-100


@pytest.mark.parametrize("way", SAVERS)
def test_a_copy_that_was_saved_again_is_traced(bundle, licences, way):
    data = SAVERS[way](dict(bundle.copy(licences[7].signs).tensors))
    assert named(traced(bundle, data, licences)) == ("copy", "licensee 7")
    assert traced(bundle, data, licences[8:]).licensee is None


def test_averaged_copies_name_one_of_their_licensees(bundle, licences):
    copies = [bundle.copy(licence.signs).tensors for licence in licences[:2]]
    if bundle.code.bits > 200:
        copies += [bundle.copy(licence.signs).tensors for licence in licences[2:4]]
    mean = {name: np.mean([copy[name] for copy in copies], 0) for name in bundle.code.vectors}
    found = traced(bundle, safetensors.numpy.save(mean), licences)
    assert found.licensee in [licence.licensee for licence in licences[: len(copies)]]


@pytest.mark.parametrize("lost", ["pixels", "weight"])
@pytest.mark.parametrize("deviation", [0, 1e-6, 1, np.nan])
def test_one_parameter_is_enough_when_the_other_was_replaced(lost, deviation):
    bundle = make_bundle("pixels and rows")
    licences = make_licences(bundle)
    tensors = dict(bundle.copy(licences[7].signs).tensors)
    noise = np.random.default_rng(0).normal(size=tensors[lost].shape) * deviation
    data = safetensors.numpy.save(tensors | {lost: noise.astype(np.float32)})
    assert traced(bundle, data, licences).licensee == "licensee 7"


def test_files_that_no_licensee_had_name_nobody(bundle, licences, request):
    other = make_bundle(request.node.callspec.params["bundle"], seed=1)
    independent = other.copy(make_licences(other)[7].signs)
    zeros = {name: 0 * tensor for name, tensor in bundle.prompt.tensors.items()}
    for data in (
        independent.to_bytes(),
        safetensors.numpy.save(zeros),
        safetensors.numpy.save({"other": np.ones((5, 7), np.float32)}),
    ):
        found = traced(bundle, data, licences)
        assert (*named(found), found.level) == ("no_evidence", None, None)
        assert not found.your_prompt

    uncoded = traced(bundle, bundle.prompt.to_bytes(), licences)
    assert named(uncoded) == ("inconclusive", None)
    assert "uncoded" in uncoded.summary
    rehearsal = traced(bundle, bundle.rehearsal_copy().to_bytes(), licences)
    assert named(rehearsal) == ("inconclusive", None)


def test_an_innocent_licences_chance_is_no_smaller_than_it_says():
    """Whatever the file is: here a copy of another licence, noise, and a tensor with one spike."""
    bundle, chance = make_bundle("pixels"), np.random.default_rng(0)
    shape, draws = bundle.prompt.tensors["pixels"].shape, chance.choice([-1, 1], (20_000, 184))
    spike = np.eye(1, shape[0] * 3, 5).reshape(shape)
    for pixels in (
        bundle.copy(draws[0].tolist()).tensors["pixels"],
        chance.normal(size=shape),
        spike,
    ):
        signs = estimate(bundle, raw_tensors(safetensors.numpy.save({"a": pixels}))).signs
        scores = signs / signs.std()
        ranked = draws[1:][np.argsort(draws[1:] @ -scores)]
        for rank in (20, 200, 2000):
            stated = signs_tail(scores, np.zeros((184, 0)), ranked[rank]).chance
            assert stated >= rank / len(ranked)


def test_the_p_value_pays_for_the_cap_the_claims_place_and_each_registration():
    bundle = make_bundle("pixels")
    licences = make_licences(bundle, 3)
    data = bundle.copy(licences[0].signs).to_bytes()
    first = traced(bundle, data, licences, FIRST)
    assert first.p_value / bounds.chance(first.test) == pytest.approx(1024 * 2 * 2)
    later = traced(bundle, data, licences, SimpleNamespace(ordinal=9))
    assert later.p_value / first.p_value == pytest.approx(90 / 2)
    receipt = {"payload": base64.b64encode(b'{"ordinal": 9}').decode()}
    kept = [licence.model_copy(update={"receipt": receipt}) for licence in licences]
    assert traced(bundle, data, kept).p_value == later.p_value
    twice = traced(bundle, data, licences + make_licences(bundle, 1, "elsewhere"), FIRST)
    assert twice.p_value / first.p_value == pytest.approx(2)


def test_a_bundle_that_was_made_up_to_fit_an_innocent_file_is_refused(tmp_path):
    bundle, innocent = make_bundle("pixels"), make_bundle("pixels", seed=1).prompt
    (file := tmp_path / "innocent.safetensors").write_bytes(innocent.to_bytes())
    signs = np.array(make_licences(bundle)[7].signs, np.float32)
    gap = (innocent.tensors["pixels"] - bundle.prompt.tensors["pixels"]).ravel()
    vectors = bundle.code.tensors["pixels"]
    for forged in (
        replace(bundle, prompt=bundle.code.copy(innocent, (-signs).astype(int).tolist())),
        replace(bundle, code=Code({"pixels": vectors + np.outer(signs, gap) / 184})),
    ):
        assert traced(forged, innocent.to_bytes(), make_licences(bundle)).licensee == "licensee 7"
        with pytest.raises(ConflictError, match="not those that its claim fixed"):
            wvprompt.trace(forged, file)


def test_the_level_says_whom_the_result_trusts():
    bundle = make_bundle("pixels")
    # Signs that do not follow from their nonce could have been chosen to fit the file.
    chosen = [make_licences(bundle)[0].model_copy(update={"signs": draw_signs(184)})]
    data = bundle.copy(chosen[0].signs).to_bytes()
    assert traced(bundle, data, chosen, FIRST).level == "honest_verifier"
    unconfirmed = traced(bundle, data, chosen)
    assert unconfirmed.level == "honest_owner"
    assert "no verifier confirmed" in unconfirmed.caveats[0]

    old = replace(bundle, claim=bundle.claim.model_copy(update={"code_digest": None}))
    licences = make_licences(old)
    found = traced(old, old.copy(licences[0].signs).to_bytes(), licences, FIRST)
    assert (found.verdict, found.level) == ("copy", "honest_owner")
    assert "does not fix its bundle" in found.caveats[0]


def test_the_digest_of_a_code_never_changes():
    bundle = wvprompt.load_bundle(RELEASED / "digits.bundle")
    assert (
        bundle.code.digest(bundle.prompt)
        == "aa2bec96f941feedf2eb658a3705c2b89a1700953c47180620d991b9aec2b58e"
    )


@pytest.mark.slow
def test_our_onnx_export_is_traced():
    prompt = random_prompt(list("abcdefghij"), mapping="linear", canvas=64, frame=12)
    bundle = replace(make_bundle("pixels and rows"), prompt=prompt)
    licences = make_licences(bundle)
    found = traced(bundle, export_onnx(bundle.copy(licences[7].signs)), licences)
    assert named(found) == ("copy", "licensee 7")
    assert [match.tensor for match in found.tensors] == ["prompt.pixels", "prompt.weight"]


@pytest.mark.slow
def test_a_real_frames_claim_fixes_its_code_and_its_copies_are_traced(protected):
    bundle = wvprompt.Bundle.from_bytes(protected.to_bytes())
    assert bundle.claim.code_digest == bundle.code.digest(bundle.prompt)
    licences = make_licences(bundle)
    for way in ("no header", "bfloat16", "int8, with a scale for each class"):
        data = SAVERS[way](dict(bundle.copy(licences[7].signs).tensors))
        assert traced(bundle, data, licences).licensee == "licensee 7", way
    assert traced(bundle, bundle.rehearsal_copy().to_bytes(), licences).licensee is None


@pytest.fixture(scope="module")
def released():
    """A deep prompt with a spread code in its head."""
    return wvprompt.load_bundle(RELEASED.with_name("v2") / "digits.bundle")


@pytest.mark.parametrize("change", HEADS)
def test_a_changed_head_does_not_clear_an_older_copy(released, change):
    licences = make_licences(released)
    tensors = dict(released.copy(licences[7].signs).tensors)
    data = safetensors.numpy.save(tensors | {"weight": HEADS[change](tensors["weight"])})
    found = traced(released, data, licences)
    assert found.your_prompt
    if change == "a new head":
        assert named(found) == ("inconclusive", None) and "your prompt" in found.summary
    else:
        assert named(found) == ("copy", "licensee 7")
    assert traced(released, data, licences[8:]).licensee is None


@pytest.mark.parametrize("way", ["no header", "bfloat16", "int8, with a scale for each class"])
def test_only_the_same_values_are_called_your_prompt(released, way):
    own, chance = released.prompt.tensors, np.random.default_rng(0)
    for share, is_ours in ((0, True), (0.2, False)):
        form = {n: chance.normal(own[n], share * own[n].std()) for n in ("scale", "shift")}
        data = SAVERS[way]({name: values.astype(np.float32) for name, values in form.items()})
        assert traced(released, data, make_licences(released)).your_prompt == is_ours
