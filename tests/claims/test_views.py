import numpy as np
import pytest
from PIL import Image

from wvprompt.claims.views import ORDINARY_VIEWS, VIEWS


def resize(pixels, side):
    return np.asarray(Image.fromarray(pixels).resize((side, side), Image.Resampling.BILINEAR))


@pytest.mark.parametrize("view", VIEWS, ids=lambda view: view.name)
@pytest.mark.parametrize(("side", "canvas"), [(32, 32), (128, 128), (64, 128), (128, 224)])
def test_each_view_hands_its_pirate_the_picture_that_the_owner_sees(view, side, canvas):
    noise = np.random.default_rng(0).integers(100, 156, (side, side, 3), np.uint8)
    seen = view.show(noise, canvas)
    if view.mirrored:
        seen = seen[:, ::-1]
    if view.padded:
        seen = resize(seen, 256)[16:240, 16:240]
    assert np.abs(resize(seen, canvas).astype(int) - resize(noise, canvas)).max() <= 1


def test_the_exact_views_are_the_8_flips_and_quarter_turns():
    noise = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    image = Image.fromarray(noise)
    expected = {noise.tobytes(), *(image.transpose(way).tobytes() for way in Image.Transpose)}
    assert {view.show(noise, 32).tobytes() for view in ORDINARY_VIEWS if view.is_exact} == expected


@pytest.mark.parametrize("view", [view for view in ORDINARY_VIEWS if not view.is_exact], ids=str)
def test_the_other_views_undo_their_crop_or_turn(view):
    smooth = resize(np.random.default_rng(0).integers(256, size=(6, 6, 3), dtype=np.uint8), 49)
    seen = Image.fromarray(view.show(smooth, 98)).rotate(-view.degrees, Image.Resampling.BILINEAR)
    top, left = (seen.width * (1 - view.kept) * share for share in view.place)
    box = left, top, left + seen.width * view.kept, top + seen.width * view.kept
    seen = seen.resize((98, 98), Image.Resampling.BILINEAR, box=box)
    assert np.abs(np.asarray(seen, int) - resize(smooth, 98))[12:-12, 12:-12].mean() < 2
