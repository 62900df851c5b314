import numpy as np
import pytest

from tests.factories import random_prompt
from wvprompt.attacks import editing
from wvprompt.attacks.catalogue import attacks
from wvprompt.attacks.pruning import prune
from wvprompt.attacks.table import attack_table, choose
from wvprompt.attacks.theft import Theft
from wvprompt.claims.draws import draw_signs
from wvprompt.errors import InvalidInputError
from wvprompt.formats.prompt_file import PromptFile


def test_pruning_by_block_spares_a_faint_block_and_pruning_all_does_not():
    file = random_prompt()
    top = file.form.blocks("pixels")[:, 0] == 0
    file = file.with_tensors(pixels=file.tensors["pixels"] * np.where(top, 1e-6, 1)[:, None])
    by_block, joint = (prune(file, 0.5, blocks=way).tensors["pixels"] for way in (True, False))
    assert np.mean(by_block == 0) == np.mean(joint == 0) == 0.5
    assert (np.mean(by_block[top] == 0), np.mean(joint[top] == 0)) == (0.5, 1)
    sizes = np.abs(file.tensors["pixels"])
    assert sizes[joint == 0].max() <= sizes[joint != 0].min()


def test_four_bits_leave_sixteen_levels():
    rounded = editing.quantise(random_prompt(mapping="linear"), 4)
    assert all(8 < len(np.unique(rounded.tensors[name])) <= 16 for name in ("pixels", "weight"))


@pytest.mark.parametrize("name", [name for name in attacks() if not name.startswith("prune")][1:])
def test_each_attack_changes_what_is_served_and_leaves_a_servable_file(name, protected, digits):
    copies = [protected.copy(draw_signs(protected.code.bits)) for _ in range(4)]
    recipe = protected.recipe.model_copy(update={"code_bits": 8})
    pirate = attacks()[name].mount(Theft(copies, digits.val.take(slice(20)), recipe))
    assert PromptFile.from_bytes(pirate.file.to_bytes()).header == copies[0].header
    assert pirate.front or pirate.file.to_bytes() != copies[0].to_bytes()


def test_the_table_catches_evasive_pirates_and_owns_up_to_a_removal(protected, digits):
    names = ["mirror", "crop", "quantise-8", "distil"]
    rows = {row.attack: row for row, _ in attack_table(protected, digits, names, baseline=0.1)}
    assert [rows[name].verdict for name in names[:3]] == ["copy"] * 3
    assert not rows["quantise-8"].matters
    assert rows["distil"].verdict != "copy"
    assert rows["distil"].matters


def test_what_is_made_from_a_rehearsal_copy_says_so(protected, digits):
    licensed = protected.copy(draw_signs(protected.code.bits))
    for stolen, flag in ((None, "rehearsal"), (licensed, None)):
        [(_, pirate)] = attack_table(protected, digits, ["noise-20"], stolen=stolen, baseline=0)
        assert pirate.file.untraceable == flag


def test_attacks_are_chosen_by_the_start_of_their_names():
    assert choose(["quantise", "blur"]) == ["quantise-8", "quantise-4", "blur"]
    assert choose([]) == list(attacks())
    with pytest.raises(InvalidInputError, match="No attack"):
        choose(["melt"])
