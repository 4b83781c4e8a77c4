"""Images in requests, within limits. Pillow is imported when the first one comes."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from launcher.common.errors import PreheatError
from launcher.common.units import MIB

MAX_BYTES = 20 * MIB
MAX_PIXELS = 50_000_000
_MAX_ASPECT = 200
_KEPT_SIDE = 4096  # no projector looks at more
_DARK, _LIGHT = 64, 192  # levels of grey
_NOTABLE_SHARE = 0.02  # of the pixels that are not transparent
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")


def _too_large(what: str) -> PreheatError:
    return PreheatError(f"An image {what}. Scale it down or crop it.", "too-large")


@contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = None  # its own limit only warns
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            yield image
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise PreheatError(
            "An image is damaged, or not PNG, JPEG, WebP, GIF or BMP. Send one of those.",
            "bad-request",
        ) from error


def check(data: bytes) -> None:
    """Reads only its header."""
    if len(data) > MAX_BYTES:
        raise _too_large(f"is larger than {MAX_BYTES // MIB} MiB")
    with _opened(data) as image:
        width, height = image.size
    if width * height > MAX_PIXELS:
        raise _too_large(
            f"has {width:,} by {height:,} pixels, more than {MAX_PIXELS // 10**6} million"
        )
    if max(width, height) > _MAX_ASPECT * min(width, height):
        raise _too_large(f"is more than {_MAX_ASPECT} times as long as it is wide")


def _in_eight_bits(image: Any) -> Any:
    """Scales grey of 16 bits down, where Pillow's own conversion would clip it to white."""
    import numpy as np
    from PIL import Image

    values = np.asarray(image)
    # Scanners and cameras store 8 or 12 bits in such a file without scaling them up.
    white = next(most for most in (2**8 - 1, 2**12 - 1, 2**16 - 1) if values.max() <= most)
    grey = Image.fromarray((values.astype(np.uint32) * 255 // white).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _background(image: Any) -> str:
    """Chooses a colour against which the parts that are not transparent can be seen."""
    levels = image.convert("L").histogram(image.getchannel("A"))
    notable = sum(levels) * _NOTABLE_SHARE
    if sum(levels[_LIGHT:]) <= notable:
        return "white"
    return "black" if sum(levels[:_DARK]) <= notable else "grey"


def pixels(data: bytes) -> tuple[int, int, bytes]:
    """Returns the width, the height and the RGB bytes of the image as a person would see it."""
    from PIL import Image, ImageOps

    check(data)
    with _opened(data) as image:
        image.draft(None, (_KEPT_SIDE, _KEPT_SIDE))
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I"):
            upright = _in_eight_bits(upright)
        upright = upright.convert("RGBA")
    if not upright.getchannel("A").getbbox():  # its writer left the alpha channel unfilled
        upright.putalpha(255)
    upright.thumbnail((_KEPT_SIDE, _KEPT_SIDE))
    flat = Image.new("RGB", upright.size, _background(upright))
    flat.paste(upright, mask=upright)
    if min(flat.size) < 2:  # the engine takes no smaller side
        flat = flat.resize((2 * flat.width, 2 * flat.height))
    return flat.width, flat.height, flat.tobytes()
