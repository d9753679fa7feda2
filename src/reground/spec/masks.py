"""Which pixels of an RGBA picture are inside a mask."""

from functools import reduce
from typing import cast

from PIL import Image, ImageChops

from reground.errors import InputError

DARK = 32  # a colour with no level above this is background


def mask_of(picture: Image.Image, colour: str | None) -> Image.Image:
    """Inside is the colour "rrggbb", if one is given; else what is opaque in a cut-out; else what is bright."""
    mask = select_colour(picture, tuple(bytes.fromhex(colour))) if colour else _foreground(picture)
    if mask.getbbox() is None:
        raise InputError(f"The mask is empty: its colours are {_listed(picture)}. Paint the region white on black.")
    return mask


def main_colours(picture: Image.Image) -> list[tuple[int, ...]]:
    """The colours that cover at least a thousandth of a picture, commonest first. Blended edges cover less."""
    pixels = picture.width * picture.height
    counts = cast(list[tuple[int, tuple[int, ...]]], picture.convert("RGB").getcolors(pixels))
    return [colour for count, colour in sorted(counts, reverse=True) if count >= pixels / 1000]


def select_colour(picture: Image.Image, colour: tuple[int, ...]) -> Image.Image:
    import numpy as np  # slow to import, and most scenes have no mask

    return Image.fromarray((np.asarray(picture) == (*colour, 255)).all(-1))


def _foreground(picture: Image.Image) -> Image.Image:
    if _is_cut_out(picture):
        levels = picture.getchannel("A")
    else:
        flat = on_black(picture)
        lit = [colour for colour in main_colours(flat) if max(colour) > DARK]
        if len(lit) > 1 and any(max(colour) - min(colour) > DARK for colour in lit):
            raise InputError(f'The mask has several colours: {_listed(picture)}. Choose one, as in "FILE#rrggbb".')
        levels = flat.convert("L")
    half = cast(int, levels.getextrema()[1]) / 2
    return levels.point(lambda level: 255 * (level > half), "1")


def _is_cut_out(picture: Image.Image) -> bool:
    """As opposed to a drawing on black that has some transparent pixels, as turning or erasing leaves them."""
    alpha = picture.getchannel("A")
    clear = alpha.histogram()[0] / (picture.width * picture.height)
    if clear < 1 / 1000:
        return False
    brightest = reduce(ImageChops.lighter, picture.split()[:3])
    counts = brightest.histogram(alpha.point(lambda level: 255 * (level == 255)))
    black, lit = counts[0], counts[DARK + 1 :]
    if not (black > sum(counts) / 20 and sum(lit) > sum(counts) / 1000 and max(lit) > sum(lit) / 2):
        return True
    if clear > 1 / 4:
        raise InputError(
            "The mask has transparent pixels, and also a colour on black, so its inside could be what is opaque or "
            'what is bright. Choose the colour, as in "FILE#ffffff", or fill the opaque part with one colour.'
        )
    return False


def on_black(picture: Image.Image) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", picture.size, "black"), picture).convert("RGB")


def _listed(picture: Image.Image) -> str:
    return ", ".join(f"#{bytes(colour).hex()}" for colour in main_colours(picture)[:10])
