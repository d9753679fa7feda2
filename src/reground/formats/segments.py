"""One colour-coded image as several regions, by the rule of the DenseDiffusion data set."""

from collections.abc import Sequence

from reground.errors import InputError
from reground.spec.masks import main_colours, select_colour
from reground.spec.rasters import Source, embed_mask, read_picture
from reground.spec.scene import Region

BLANK = ((0, 0, 0), (255, 255, 255))


def read_segments(source: Source, phrases: Sequence[str]) -> list[Region]:
    """Pair `phrases` with the colours from the commonest down. Black or white is the background, and comes first.

    The background's phrase may be left out. A colour whose phrase is empty makes no region.
    """
    picture = read_picture(source).convert("RGB").convert("RGBA")
    colours = main_colours(picture)
    background = next((colour for colour in colours if colour in BLANK), None)
    colours.sort(key=lambda colour: colour != background)
    if background and len(colours) == len(phrases) + 1 and all(phrases[:1]):
        colours = colours[1:]
    if len(colours) != len(phrases):
        listed = ", ".join(f"#{bytes(colour).hex()}" for colour in colours[:10])
        raise InputError(
            f"The segment image has {len(colours)} colours ({listed}) for {len(phrases)} phrases. "
            "Give one phrase for each colour, and save the image as PNG."
        )
    pairs = zip(phrases, colours, strict=True)
    return [
        Region(phrase=phrase, mask=embed_mask(select_colour(picture, colour)))
        for phrase, colour in pairs
        if phrase.strip()
    ]
