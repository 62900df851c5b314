import numpy as np
import pytest
from PIL import Image

from wvprompt.claims.views import VIEWS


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
