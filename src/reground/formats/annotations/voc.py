"""Pascal VOC's XML. Corners are taken as they are written, with no shift of one pixel."""

from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from reground.errors import InputError, blaming
from reground.formats.annotations.record import Annotated, LeftOut, image_size
from reground.formats.files import read_bytes

FLAGS = ("difficult", "truncated", "occluded")


def read_voc(path: Path, left_out: LeftOut) -> Annotated:
    data = read_bytes(path)
    with blaming(path):
        try:
            root = ElementTree.fromstring(data.lstrip())
        except (ParseError, DefusedXmlException) as error:
            raise InputError(f"The XML cannot be read: {error}. Mend it there.") from None
        except (LookupError, ValueError) as error:
            raise InputError(f'The XML cannot be read: {error}. Save it as UTF-8, with encoding="UTF-8".') from None
        if root.tag != "annotation":
            raise InputError(f"It holds <{root.tag}>, and Pascal VOC has <annotation>. Export it as VOC.")
        size = image_size(*(root.findtext(f"size/{side}", "").strip() for side in ("width", "height")))
    image = Annotated((root.findtext("filename") or path.stem).strip(), size, file=path)
    for position, thing in enumerate(root.findall("object"), 1):
        with image.reading(f"{path}, object {position}", "Pascal VOC", left_out):
            corners = [_text(thing, f"bndbox/{corner}") for corner in ("xmin", "ymin", "xmax", "ymax")]
            flags = {flag: True for flag in FLAGS if thing.findtext(flag, "").strip() == "1"}
            image.add(_text(thing, "name"), corners, {"attributes": flags} if flags else {})
    return image


def _text(element: Element, path: str) -> str:
    if (text := element.findtext(path)) is None:
        raise InputError(f"It lacks <{path}>, which Pascal VOC needs.")
    return text
