"""What a file that is dropped on the page turns out to be."""

import io

from PIL import Image, UnidentifiedImageError

from reground.errors import InputError
from reground.formats.files import parse_json
from reground.formats.png import CHUNK, parse_record
from reground.formats.scenes import scene_json
from reground.spec import rasters
from reground.spec.boxes import in_pixels
from reground.spec.scene import Scene
from reground.studio.schemas import Opened
from reground.studio.submission import read_scene

# Some of Pillow's other readers start programs.
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "AVIF")


def open_upload(data: bytes, as_photo: bool) -> Opened:
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        if b"{" not in data[:64]:
            raise InputError("This is neither a picture nor a scene. Drop a PNG, JPEG, WebP or .json file.") from None
        return Opened(scene=editable(read_scene(parse_json(data))))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the picture: {error}") from None
    if CHUNK in image.info and not as_photo:
        record = parse_record(io.BytesIO(data))
        return Opened(scene=editable(record.scene), settings=record.settings.given_json())
    return Opened(photo=rasters.embed_photo(image))


def editable(scene: Scene) -> dict[str, object]:
    """With a box for every region, so that the page has something to show for a mask."""
    regions = [
        region.replace(box=region.box or in_pixels(box, scene.canvas or (1, 1)))
        for region, box in zip(scene.regions, scene.boxes, strict=True)
    ]
    return scene_json(scene.replace(regions=regions))
