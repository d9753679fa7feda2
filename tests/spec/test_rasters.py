"""Pictures and masks as cameras and editors save them."""

import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw
from PIL.PngImagePlugin import PngInfo

from reground import InputError
from reground.spec import rasters

LEVELS = np.arange(96 * 64).reshape(96, 64) % 251
SQUARE = (0.25, 0.25, 0.5, 0.5)


def greys(source):
    return np.asarray(rasters.read_picture(source).convert("L"))


def drawing(mode="RGBA", background="black", colour="white"):
    image = Image.new(mode, (64, 64), background)
    image.paste(colour, (16, 16, 32, 32))
    return image


def inside(mask):
    return rasters.bounds(rasters.embed_mask(mask))


@pytest.mark.parametrize("suffix", [".tif", ".png", ".webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_a_picture_and_its_size_are_upright(tmp_path, suffix, orientation, turns):
    exif, path = Image.Exif(), tmp_path / f"a{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(LEVELS, turns).astype("uint8")).save(path, exif=exif, lossless=True)
    assert np.array_equal(greys(path), LEVELS)
    assert rasters.upright_size(path) == (64, 96)


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("a.png", (LEVELS * 257).astype("uint16")),
        ("a.pgm", (LEVELS * 257).astype("uint16")),
        ("a.tif", (LEVELS * 257).astype(">u2")),
        ("a.tif", LEVELS.astype("int32")),
        ("a.tif", (LEVELS / 255).astype("float32")),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_deep_greys_keep_their_levels(tmp_path, name, levels):
    Image.fromarray(levels).save(tmp_path / name)
    assert np.array_equal(greys(tmp_path / name), LEVELS)


@pytest.mark.parametrize("level", [1, 255, 300, 65535])
def test_a_16_bit_mask_reads_like_an_8_bit_one(tmp_path, level):
    Image.fromarray(np.asarray(drawing("1", 0, 1), "uint16").clip(0, 1) * level).save(tmp_path / "a.png")
    assert inside(tmp_path / "a.png") == SQUARE


@pytest.mark.parametrize("colour", ["white", "blue"])
def test_a_few_transparent_pixels_do_not_make_a_mask_a_cut_out(colour):
    speckled = drawing(colour=colour)
    speckled.putpixel((0, 0), (0, 0, 0, 0))
    assert inside(speckled) == SQUARE
    assert inside(drawing(colour=colour).rotate(2, Image.Resampling.BICUBIC)) == pytest.approx(SQUARE, abs=0.02)


def test_a_cut_out_is_what_is_opaque_unless_it_could_be_a_drawing():
    cut_out = Image.new("RGBA", (64, 64))
    cut_out.paste(Image.linear_gradient("L").resize((16, 16)), (16, 16))
    assert inside(cut_out) == SQUARE
    ImageDraw.Draw(cut_out).rectangle((16, 16, 31, 31), fill="white", outline="black", width=3)
    with pytest.raises(InputError, match="what is opaque or what is bright"):
        inside(cut_out)


def test_a_picture_that_cannot_be_read_is_refused_with_its_cause(tmp_path, monkeypatch):
    chunks = PngInfo()
    chunks.add_itxt("XML:com.adobe.xmp", " " * 2**21, zip=True)
    drawing().save(tmp_path / "metadata.png", pnginfo=chunks)
    Image.new("1", (8000, 8000)).save(tmp_path / "large.png")
    drawing("RGB").save(tmp_path / "program.eps")
    drawing("RGB").save(tmp_path / "short.jpg")
    (tmp_path / "short.jpg").write_bytes((tmp_path / "short.jpg").read_bytes()[:-40])
    (tmp_path / "phone.heic").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    causes = {"metadata.png": "limit of 1 MB", "large.png": "Scale it down", "program.eps": "Give a PNG"}
    causes |= {"short.jpg": "truncated", "phone.heic": "Export it as JPEG", "absent.png": "Check the path"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            rasters.read_picture(tmp_path / name)


def test_heic_is_read_where_its_library_is_installed(tmp_path):
    pytest.importorskip("pillow_heif").from_pillow(drawing("RGB")).save(tmp_path / "a.heic", quality=90)
    assert inside(tmp_path / "a.heic") == SQUARE


def test_a_linked_photo_is_decoded_once_and_must_not_change(tmp_path, monkeypatch):
    drawing("RGB").save(tmp_path / "a.png")
    reads, read = [], rasters._read
    monkeypatch.setattr(rasters, "_read", lambda source: reads.append(source) or read(source))
    photo = rasters.link_photo(tmp_path / "a.png")
    assert (photo, rasters.size_of(photo), reads) == (str(tmp_path / "a.png"), (64, 64), [])
    rasters.decode(photo).paste("red", (0, 0, 64, 64))
    assert (rasters.decode(photo).tobytes(), reads) == (drawing("RGB").tobytes(), [photo])

    rasters._photo_pixels.cache_clear()
    drawing("L").save(tmp_path / "a.png")
    with pytest.raises(InputError, match="was changed"):
        rasters.decode(photo)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "I;16"])
def test_reading_as_rgb_drops_only_the_transparency(tmp_path, mode):
    Image.fromarray(LEVELS.astype("uint8")).convert(mode).save(path := tmp_path / "a.png")
    assert rasters.read_rgb(path).tobytes() == rasters.read_picture(path).convert("RGB").tobytes()


def test_a_photo_keeps_a_colour_that_stands_for_transparent(tmp_path):
    Image.new("RGB", (4, 4), "red").save(path := tmp_path / "a.png", transparency=(255, 0, 0))
    assert rasters.decode(rasters.link_photo(path)).getpixel((0, 0)) == (255, 0, 0, 0)
