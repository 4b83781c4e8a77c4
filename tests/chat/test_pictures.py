"""The model sees the content of an image, however it is stored."""

import io

import numpy as np
import pytest
from PIL import Image

from launcher.chat import pictures

MARKED = np.zeros((32, 32), bool)
MARKED[8:24, 8:24] = True


def drawn(mark, paper, kind=np.uint8):
    where = MARKED[..., None] if isinstance(mark, tuple) else MARKED
    return Image.fromarray(np.where(where, mark, paper).astype(kind))


BLACK_ON_WHITE = drawn((0, 0, 0), (255, 255, 255))
IMAGES = {
    "16-bit grey": (drawn(9000, 60_000, np.uint16), "PNG", {}),
    "12 bits in 16": (drawn(300, 4000, np.uint16), "PNG", {}),
    "16 bits with a clear level": (drawn(65_535, 7, np.uint16), "PNG", {"transparency": 7}),
    "one bit": (BLACK_ON_WHITE.convert("1"), "PNG", {}),
    "palette": (BLACK_ON_WHITE.convert("P"), "GIF", {}),
    "cmyk": (BLACK_ON_WHITE.convert("CMYK"), "JPEG", {}),
    "black on clear": (drawn((0, 0, 0, 255), (0, 0, 0, 0)), "PNG", {}),
    "white on clear": (drawn((255, 255, 255, 255), (255, 255, 255, 0)), "WEBP", {}),
    "white on clear grey": (drawn((255, 255), (0, 0)), "PNG", {}),
    "an empty alpha channel": (drawn((0, 0, 0, 0), (255, 255, 255, 0)), "PNG", {}),
}


@pytest.mark.parametrize("name", IMAGES)
def test_a_mark_stands_out_from_its_background(name):
    image, kind, options = IMAGES[name]
    image.save(file := io.BytesIO(), kind, **options)
    width, height, data = pictures.pixels(file.getvalue())
    seen = np.frombuffer(data, np.uint8).reshape(height, width, 3)
    assert abs(seen[MARKED].mean() - seen[~MARKED].mean()) > 150
