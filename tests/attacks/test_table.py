from dataclasses import replace

import numpy as np
import pytest

from wvprompt.attacks import copies, table
from wvprompt.attacks.catalogue import choose
from wvprompt.attacks.copies import colluders_copy, stolen_signs
from wvprompt.attacks.pirate import Pirate
from wvprompt.attacks.table import attack_table
from wvprompt.claims.draws import draw_signs
from wvprompt.errors import InvalidInputError


def rows(bundle, dataset, names, **options):
    return {row.attack: row for row, _ in attack_table(bundle, dataset, names, **options)}


def test_the_table_catches_evasive_pirates_and_owns_up_to_a_removal(protected, few):
    few = replace(few, train=few.train.take(slice(40)))
    found = rows(protected, few, ["mirror", "crop", "quantise-8", "distil"], baseline=0.1)
    distilled = found.pop("distil")
    for row in found.values():
        assert (row.verdict, row.named, row.matters) == ("copy", "guilty", False)
        assert row.code_p_value == row.p_value
    assert found["quantise-8"].within
    assert not distilled.within
    assert distilled.verdict != "copy"
    assert (distilled.named, distilled.matters, distilled.pirate_queries) == ("nobody", True, 40)


@pytest.mark.parametrize(("licensee", "named"), [("copy 2", "guilty"), ("copy 3", "innocent")])
def test_naming_a_licensee_whose_copy_was_not_used_shows(licensee, named, theft):
    outcome = table.Outcome.model_construct(licensee=licensee)
    licences = dict.fromkeys(["copy 1", "copy 2", "copy 3"])
    assert table.named(outcome, licences, replace(theft.pirate, copies=2)) == named


def test_what_is_made_from_a_rehearsal_copy_says_so(protected, few):
    licensed = protected.copy(draw_signs(protected.code.bits))
    for stolen, flag in ((None, "rehearsal"), (licensed, None)):
        [(row, pirate)] = attack_table(protected, few, ["noise-20"], stolen=stolen, baseline=None)
        assert (pirate.file.untraceable, row.from_nothing) == (flag, None)


def test_a_trained_marks_table_names_the_licensee_and_shares_its_passes(sealed, few):
    found, made = {}, []
    for row, pirate in attack_table(sealed, few, ["none", "none+none", "informed-blur"]):
        found[row.attack] = row
        made.append(pirate.passes.made)
    assert (found["none"].verdict, found["none"].named) == ("copy", "guilty")
    assert found["none"].code_p_value <= 1e-12
    assert made[0] == made[1]
    assert found["none"].flagged is None and 0 <= found["informed-blur"].flagged <= 1
    assert found["informed-blur"].named != "innocent"


def test_a_pirate_who_spoilt_the_copy_need_not_be_audited(sealed, few):
    row = rows(sealed, few, ["upside-down"], audit_spoilt=False)["upside-down"]
    assert (row.within, row.verdict, row.queries, row.matters) == (
        False,
        "not_audited",
        None,
        False,
    )


def test_a_colluders_copy_is_trained_once_and_its_signs_can_be_read(sealed, tmp_path, monkeypatch):
    rehearsed, bits = stolen_signs(sealed, Pirate(sealed.rehearsal_copy())), sealed.claim.code_bits
    licences = table.licence_signs(sealed.claim, rehearsed)[:20]
    assert licences[0] == sealed.marking.rehearsal_signs.tolist()
    assert len({tuple(signs[bits:]) for signs in licences}) == 1
    assert len({tuple(signs[:bits]) for signs in licences}) == 20
    colluder = Pirate(colluders_copy(sealed, licences[1], tmp_path))
    assert colluder.file.untraceable == "rehearsal"

    monkeypatch.setattr(copies, "CopyJob", None)
    again = colluders_copy(sealed, table.licence_signs(sealed.claim, rehearsed)[1], tmp_path)
    assert again.to_bytes() == colluder.file.to_bytes()
    assert stolen_signs(sealed, colluder, licences) == licences[1]
    assert np.mean(np.equal(stolen_signs(sealed, colluder), licences[1])) > 0.9
    with pytest.raises(InvalidInputError, match="not a copy"):
        stolen_signs(sealed, Pirate(sealed.prompt), licences)


def test_the_usual_attacks_suit_the_prompt(sealed, protected):
    trained, frame = (choose([], bundle=bundle) for bundle in (sealed, protected))
    assert set(trained) - set(frame) == {"cut-rank"}
    assert set(frame) - set(trained) == {"average-4", "average-8", "minority-3"}
    assert "average-8" in choose(["average"], bundle=sealed)
    assert "fresh-adapter" not in choose(["all"], bundle=protected)
    with pytest.raises(InvalidInputError, match="does not apply to the form frame"):
        choose(["none", "cut-rank"], bundle=protected)
